//! Writing a fused kernel: the inputs' contractions, the function at each point, and the outputs' contractions.

use std::fmt::Write;

use super::plan::{MAX_UNROLLED_POINTS, Plan, Way};
use crate::gpu::barriers::{Barriers, Touch};
use crate::gpu::padding::{Order, Walk};
use crate::gpu::source::{Source, Words};
use crate::gpu::steps::{self, Steps, declare_cube};
use crate::scalar::ScalarType;
use crate::spec::schedule::Place;
use crate::spec::{OperatorSpec, Port};

/// The constant memory that matrices may take, of the 64 KiB that a GPU has.
const CONSTANT_BYTES: usize = 32 << 10;

/// What a kernel's parameter holds. Ports are numbered with the outputs after the inputs.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Fixed(usize),
    Context,
    Workspace,
    Order,
    Values(usize),
    Offsets(usize),
    Overwrites(usize),
}

pub(super) struct Emitter<'a> {
    spec: &'a OperatorSpec,
    plan: &'a Plan,
    source: Source<Words>,
    words: Vec<Word>,
    barriers: Barriers,
}

impl<'a> Emitter<'a> {
    /// The kernel's source, and what to pass it.
    pub(super) fn emit(
        spec: &'a OperatorSpec,
        plan: &'a Plan,
        is_reordered: bool,
        has_native_atomics: bool,
    ) -> (Source<Words>, Vec<Word>) {
        let p = spec.basis_shapes().map(|shape| shape.p).max().unwrap_or(1);
        let name = format!("operator_{}d_p{p}_q{}", plan.dim, plan.q);
        let templates = [steps::TEMPLATES, include_str!("../kernels/operator.cuh")].concat();
        let source = Source::new(&name, spec.function.scalar, plan.threads, &templates);
        let mut emitter = Self { spec, plan, source, words: Vec::new(), barriers: Barriers::default() };
        emitter.declare(is_reordered, has_native_atomics);
        emitter.load_early();
        emitter.contract(0);
        emitter.visit_points();
        emitter.contract(1);
        emitter.define_function();
        (emitter.source, emitter.words)
    }

    fn word(&mut self, word: Word) -> String {
        let name = format!("word{}", self.words.len());
        let is_pointer =
            matches!(word, Word::Context | Word::Workspace | Word::Order | Word::Values(_) | Word::Offsets(_));
        self.source.parameter(format!("{} {name}", if is_pointer { "void *" } else { "size_type" }));
        self.words.push(word);
        name
    }

    fn ports(&self, direction: usize) -> impl Iterator<Item = (usize, &'a Port, &'a Way)> + use<'a> {
        let (ports, first) =
            if direction == 0 { (&self.spec.inputs, 0) } else { (&self.spec.outputs, self.spec.inputs.len()) };
        ports
            .iter()
            .zip(&self.plan.ways[direction])
            .enumerate()
            .map(move |(index, (port, way))| (first + index, port, way))
    }

    fn declare(&mut self, is_reordered: bool, has_native_atomics: bool) {
        let Plan { dim, q, split, elements, size, fits_shared, .. } = *self.plan;
        let unroll = if self.plan.is_unrolled { MAX_UNROLLED_POINTS } else { 1 };
        let lanes = self.spec.function.vector_length;
        for (name, value) in
            [("ELEMENTS", elements), ("DIM", dim), ("Q", q), ("SPLIT", split), ("UNROLL", unroll), ("LANES", lanes)]
        {
            self.source.constant(&format!("unsigned {name}"), value);
        }
        for (name, value) in
            [("ELEMENT_FASTEST", false), ("REORDERED", is_reordered), ("NATIVE_ATOMICS", has_native_atomics)]
        {
            self.source.constant(&format!("bool {name}"), value);
        }
        self.source.registers = self.plan.registers;
        if self.spec.function.scalar == ScalarType::F64 {
            self.source.constant_bytes = CONSTANT_BYTES;
        }
        let (count, context) = (self.word(Word::Fixed(self.spec.elements)), self.word(Word::Context));
        self.source.statement(format!("const Tile<1> tile(block, {count})"));
        self.source.statement(format!("void *context = {context}"));
        let order = if is_reordered { self.word(Word::Order) } else { "nullptr".to_owned() };
        let memory = if fits_shared {
            self.source.shared_bytes = size * self.spec.function.scalar.size();
            "reinterpret_cast<real *>(shared_memory)".to_owned()
        } else {
            format!("static_cast<real *>({}) + blockIdx.x * size_type({size})", self.word(Word::Workspace))
        };
        for (index, &(layout, offset)) in self.plan.cubes.iter().enumerate() {
            declare_cube(&mut self.source, index, layout, &memory, offset);
        }

        for (index, port, way) in self.ports(0).chain(self.ports(1)) {
            let (shape, strides, is_indexed) =
                (port.restriction.shape(), port.restriction.strides(), port.restriction.node_offsets().is_some());
            let access = match index < self.spec.inputs.len() {
                true if matches!(way, Way::Direct) && !is_indexed && port.restriction.is_injective() => "READ_ONCE",
                true => "READ",
                false if port.is_exclusive => "EXCLUSIVE",
                false => "ATOMIC",
            };
            // A larger stride depends on the mesh, for which the kernel is not compiled anew.
            let strides = [strides.entry, strides.component, strides.element].map(|stride| {
                if stride <= shape.size * shape.components {
                    stride.to_string()
                } else {
                    self.word(Word::Fixed(stride))
                }
            });
            let (values, offsets) = (
                self.word(Word::Values(index)),
                if is_indexed { self.word(Word::Offsets(index)) } else { "nullptr".to_owned() },
            );
            let overwrites =
                if access == "EXCLUSIVE" { self.word(Word::Overwrites(index)) } else { "false".to_owned() };
            self.source.statement(format!(
                "const Restricted<{access}, {is_indexed}> port{index}(tile.first, {order}, {}, {values}, {offsets}, {}, {overwrites})",
                shape.size,
                strides.join(", ")
            ));
            if let Way::Contracted { schedule, .. } = way {
                for line in 0..schedule.lines {
                    self.source.statement(format!(
                        "Registers<{}, {}> port{index}_line{line}",
                        schedule.cube_extents[2], shape.components
                    ));
                }
            }
        }
    }

    /// Starts the loads of point data, so that they overlap the contractions.
    fn load_early(&mut self) {
        for (index, port, _) in self.ports(0).filter(|(.., way)| self.plan.loads_early && matches!(way, Way::Direct)) {
            let components = port.components();
            self.source.statement(format!("real early{index}[LINE_ROUNDS][STEPS][{components} * LANES]"));
            self.source.statement(format!(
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
                    self.source.statement(format!(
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
                    steps.write(&mut self.source, &mut self.barriers);
                }
            }
        }
    }

    fn visit_points(&mut self) {
        let (signature, &Plan { dim, q, split, .. }) = (&self.spec.function.signature, self.plan);
        let (mut on_line, mut accesses, mut cubes) =
            (String::new(), [String::new(), String::new()], [Vec::new(), Vec::new()]);
        let mut arrays: Vec<String> = (0..signature.fields().count()).map(|field| format!("field{field}")).collect();
        // Where the function's lines are the contractions' own, no barrier need part them.
        let lines = (split == 1 && dim == 3).then_some((2, Walk(Order::Whole, [q, q, 1])));
        for (direction, (index, port, way)) in
            (0..2).flat_map(|direction| self.ports(direction).map(move |port| (direction, port))).collect::<Vec<_>>()
        {
            let (components, first_field) = (port.components(), direction * signature.inputs.len());
            if let Way::Trilinear { cube, places, .. } = way {
                self.source.table(&format!("port{index}_places"), places);
                let _ = writeln!(
                    on_line,
                    "    const Trilinear<{components}> trilinear{index}(cube{cube}, line, port{index}_places);"
                );
                cubes[0].push(*cube);
            }
            for (stacked, (field, first)) in port.stack().into_iter().enumerate() {
                let view = match *way {
                    Way::Direct if direction == 0 && self.plan.loads_early => {
                        arrays[field] = format!("early{index}[round][step]");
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
            self.source.table(&format!("weights{field}"), basis.weights());
            let _ = writeln!(accesses[0], "      set(field{field}, 0, weight_at(weights{field}, p));");
        }

        let ([reads, writes], [loads, stores]) = (cubes, accesses);
        self.barriers
            .before(Touch { reads, writes, lines, is_asynchronous: false })
            .iter()
            .for_each(|wait| self.source.statement(wait));
        // A function may leave an output unset, or add to it.
        let locals: String = signature
            .fields()
            .enumerate()
            .map(|(field, own)| format!("      real field{field}[{} * LANES] = {{}};\n", own.size))
            .collect();
        let (inputs, outputs) = arrays.split_at(signature.inputs.len());
        let [inputs, outputs] =
            [inputs, outputs].map(|names| names.iter().map(|name| format!("{name}, ")).collect::<String>());
        self.source.statement(format!(
            "each_line(tile.elements, [&](unsigned round, Position line) {{\n{on_line}    each_point(line, [&](unsigned step, Position p) {{\n\
             {locals}{loads}      const real *inputs[] = {{{inputs}nullptr}};\n      real *outputs[] = {{{outputs}nullptr}};\n      \
             sf_pointwise(context, inputs, outputs);\n{stores}    }});\n  }})"
        ));
    }

    fn define_function(&mut self) {
        let function = self.spec.function.device.as_ref().expect("checked at creation");
        let (ceed, text, name) = (include_str!("../kernels/ceed.cuh"), &function.text, &function.name);
        let lanes = self.spec.function.vector_length;
        self.source.epilogue = format!(
            "#define CEED_Q_VLA {lanes}\n{ceed}\n{text}\nSF_END_DEVICE_CODE\n#line 1 \"the call of {name}\"\n\
             SF_INLINE void sumfact::sf_pointwise(void *sf_context, const CeedScalar *const *sf_in, CeedScalar *const *sf_out) {{\n  \
             ::{name}(sf_context, {lanes}, sf_in, sf_out);\n}}\n"
        );
    }
}
