//! Writing a fused kernel: the inputs' contractions, the function at each point, and the outputs' contractions.

use std::fmt::Write;

use super::plan::{MAX_UNROLLED_POINTS, Plan, Way};
use crate::gpu::barriers::{Barriers, Touch};
use crate::gpu::operator::frame::{Block, Design, Frame};
use crate::gpu::padding::{Order, Walk};
use crate::gpu::steps::{Steps, declare_cube};
use crate::spec::schedule::Place;
use crate::spec::{OperatorSpec, Port};

impl Design for Plan {
    fn block(&self) -> Block {
        self.block
    }

    fn method(&self) -> &'static str {
        "contractions"
    }

    fn grid(&self, _: &OperatorSpec) -> (usize, usize) {
        (self.dim, self.q)
    }

    fn identity(&self, spec: &OperatorSpec) -> (String, &'static str) {
        let p = spec.basis_shapes().map(|shape| shape.p).max().unwrap_or(1);
        (format!("operator_{}d_p{p}_q{}", self.dim, self.q), include_str!("../../kernels/grid.cuh"))
    }

    fn streams(&self, port: usize) -> bool {
        matches!(self.ways[0].get(port), Some(Way::Direct))
    }

    fn write(&self, frame: &mut Frame) {
        let mut emitter = Emitter { spec: frame.spec, plan: self, frame, barriers: Barriers::default() };
        emitter.declare();
        emitter.load_early();
        emitter.contract(0);
        emitter.visit_points();
        emitter.contract(1);
    }
}

struct Emitter<'a, 'b> {
    spec: &'a OperatorSpec,
    plan: &'a Plan,
    frame: &'a mut Frame<'b>,
    barriers: Barriers,
}

impl<'a> Emitter<'a, '_> {
    fn ports(&self, direction: usize) -> impl Iterator<Item = (usize, &'a Port, &'a Way)> + use<'a> {
        let (ports, first) =
            if direction == 0 { (&self.spec.inputs, 0) } else { (&self.spec.outputs, self.spec.inputs.len()) };
        ports
            .iter()
            .zip(&self.plan.ways[direction])
            .enumerate()
            .map(move |(index, (port, way))| (first + index, port, way))
    }

    fn declare(&mut self) {
        self.frame.source.constant("unsigned SPLIT", self.plan.split);
        self.frame.source.constant("unsigned UNROLL", if self.plan.is_unrolled { MAX_UNROLLED_POINTS } else { 1 });
        self.frame.source.registers = self.plan.registers;
        for (index, &(layout, offset)) in self.plan.cubes.iter().enumerate() {
            declare_cube(&mut self.frame.source, index, layout, "memory", offset);
        }
        for (index, port, way) in self.ports(0).chain(self.ports(1)) {
            if let Way::Contracted { schedule, .. } = way {
                for line in 0..schedule.lines {
                    self.frame.source.statement(format!(
                        "Registers<{}, {}> port{index}_line{line}",
                        schedule.cube_extents[2],
                        port.components()
                    ));
                }
            }
        }
    }

    /// Starts the loads of point data, so that they overlap the contractions.
    fn load_early(&mut self) {
        for (index, port, _) in self.ports(0).filter(|(.., way)| self.plan.loads_early && matches!(way, Way::Direct)) {
            let components = port.components();
            self.frame.source.statement(format!("real early{index}[LINE_ROUNDS][STEPS][{components} * LANES]"));
            self.frame.source.statement(format!(
                "each_line(tile.elements, [&](unsigned round, Position line) {{ each_point(line, [&](unsigned step, Position p) {{ \
                 read_point<{components}>(port{index}, p, early{index}[round][step], 0); }}); }})"
            ));
        }
    }

    fn contract(&mut self, direction: usize) {
        for (index, port, way) in self.ports(direction) {
            let (name, components) = (format!("port{index}"), port.components());
            match *way {
                Way::Direct => {}
                Way::Trilinear { cube, slope, .. } => {
                    // Nothing has touched the cube yet.
                    self.barriers.before(Touch {
                        reads: Vec::new(),
                        writes: vec![cube],
                        lines: None,
                        is_asynchronous: false,
                    });
                    self.frame.source.statement(format!(
                        "load_monomials<{components}>(tile.elements, {name}, cube{cube}, {slope:e})"
                    ));
                }
                Way::Contracted { ref schedule, class, first_cube, .. } => {
                    let (cubes, layout) = self.plan.classes[class];
                    let steps = Steps {
                        schedule,
                        name: &name,
                        cubes,
                        layout,
                        first_cube,
                        adds: false,
                        field: &|_| name.clone(),
                    };
                    steps.write(&mut self.frame.source, &mut self.barriers);
                }
            }
        }
    }

    fn visit_points(&mut self) {
        let (signature, &Plan { dim, q, split, .. }) = (&self.spec.function.signature, self.plan);
        let (mut on_line, mut accesses, mut cubes) =
            (String::new(), [String::new(), String::new()], [Vec::new(), Vec::new()]);
        let mut elsewhere = Vec::new();
        // Where the function's lines are the contractions' own, no barrier need part them.
        let lines = (split == 1 && dim == 3).then_some((2, Walk(Order::Whole, [q, q, 1])));
        for (direction, (index, port, way)) in
            (0..2).flat_map(|direction| self.ports(direction).map(move |port| (direction, port))).collect::<Vec<_>>()
        {
            let (components, first_field) = (port.components(), direction * signature.inputs.len());
            if let Way::Trilinear { cube, places, .. } = way {
                self.frame.source.table(&format!("port{index}_places"), places);
                let _ = writeln!(
                    on_line,
                    "    const Trilinear<{components}> trilinear{index}(cube{cube}, line, port{index}_places);"
                );
                cubes[0].push(*cube);
            }
            for (stacked, (field, first)) in port.stack().into_iter().enumerate() {
                let view = match *way {
                    Way::Direct if direction == 0 && self.plan.loads_early => {
                        elsewhere.push((field, format!("early{index}[round][step]")));
                        continue;
                    }
                    Way::Trilinear { .. } => {
                        let kind = stacked + usize::from(port.values.is_none());
                        let _ = writeln!(accesses[0], "      trilinear{index}.read<{kind}>(p, field{field}, {first});");
                        continue;
                    }
                    Way::Contracted { ref fields, first_cube, .. } => match fields[stacked] {
                        Place::Cube(cube) => {
                            cubes[direction].push(first_cube + cube);
                            format!("cube{}", first_cube + cube)
                        }
                        Place::Line(line) => format!("port{index}_line{line}.view()"),
                        Place::Input(_) | Place::Output(_) => format!("port{index}"),
                    },
                    Way::Direct => format!("port{index}"),
                };
                let access = ["read_point", "write_point"][direction];
                let _ = writeln!(
                    accesses[direction],
                    "      {access}<{components}>({view}, p, field{}, {first});",
                    first_field + field
                );
            }
        }
        for (field, basis) in &self.spec.weights {
            self.frame.source.table(&format!("weights{field}"), basis.weights());
            let _ = writeln!(accesses[0], "      set(field{field}, 0, weight_at(weights{field}, p));");
        }

        let ([reads, writes], [loads, stores]) = (cubes, accesses);
        self.barriers
            .before(Touch { reads, writes, lines, is_asynchronous: false })
            .iter()
            .for_each(|wait| self.frame.source.statement(wait));
        let (locals, call) = (self.frame.locals(), self.frame.call(&elsewhere));
        self.frame.source.statement(format!(
            "each_line(tile.elements, [&](unsigned round, Position line) {{\n{on_line}    each_point(line, [&](unsigned step, Position p) {{\n\
             {locals}{loads}{call}{stores}    }});\n  }})"
        ));
    }
}
