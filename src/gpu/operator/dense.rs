//! Fused operators whose bases are whole matrices, as `dense.cuh` runs them.

use std::fmt::Write;

use super::block_sums;
use super::frame::{Block, Design, Frame, Word};
use crate::error;
use crate::gpu::Capabilities;
use crate::spec::{BasisSpec, OperatorSpec, Port};

const CREW: usize = 32;
const CREW_ELEMENTS: usize = 16;
/// The crews of a block, where each works alone.
const LONE_CREWS: usize = 4;
/// The most node values, of the inputs and outputs together, that a lone crew's threads each hold in registers.
const MAX_HELD_VALUES: usize = 32;
/// The most values at a point that go through bases.
const MAX_POINT_VALUES: usize = 96;
/// A tensor basis with more nodes than this is faster on its own, where it is factorised.
const MAX_EXPANDED_NODES: usize = 128;
/// Point data is loaded ahead of the products if it is no more values than this at a point.
const MAX_EARLY_VALUES: usize = 9;

/// The sizes of a port's matrix.
#[derive(Clone, Copy)]
struct Sizes {
    nodes: usize,
    fields: usize,
    components: usize,
    point_steps: usize,
    is_output: bool,
}

impl Sizes {
    fn of(spec: &OperatorSpec) -> impl Iterator<Item = (usize, &Port, &BasisSpec, Self)> {
        spec.ports().enumerate().filter_map(|(index, port)| {
            let (basis, is_output) = (port.basis.as_deref()?, index >= spec.inputs.len());
            let (nodes, fields, components) = (basis.shape().nodes(), port.stack().len(), port.components());
            Some((
                index,
                port,
                basis,
                Self { nodes, fields, components, point_steps: spec.points.div_ceil(4), is_output },
            ))
        })
    }

    /// The loops of its table, outermost first.
    fn tiles(self, team: usize) -> [usize; 3] {
        match self.is_output {
            false => [self.point_steps.div_ceil(2), self.nodes.div_ceil(4), self.fields],
            true => [self.point_steps, self.fields, self.nodes.div_ceil(8).next_multiple_of(team)],
        }
    }

    /// The time of a team's busiest crew, over that of an even share.
    fn waste(self, team: usize) -> f64 {
        let shared_out = self.tiles(1)[if self.is_output { 2 } else { 0 }];
        shared_out.next_multiple_of(team) as f64 / shared_out as f64
    }

    fn held_values(self) -> usize {
        self.components * if self.is_output { 4 * self.nodes.div_ceil(8) } else { 2 * self.nodes.div_ceil(4) }
    }

    /// The values that a team shares.
    fn shared_values(self) -> usize {
        2 * CREW
            * self.components
            * if self.is_output { self.point_steps * self.fields } else { self.nodes.div_ceil(4) }
    }
}

pub(super) struct Dense {
    block: Block,
    /// The crews that share the same elements.
    team: usize,
    /// The outputs that a block sums before it adds them.
    summed: Vec<usize>,
}

impl Dense {
    pub(super) fn new(spec: &OperatorSpec, device: &Capabilities) -> Result<Self, String> {
        let sum = |count: fn(Sizes) -> usize| Sizes::of(spec).map(|(.., sizes)| count(sizes)).sum::<usize>();
        if Sizes::of(spec).any(|(_, _, basis, sizes)| !basis.is_dense() && sizes.nodes > MAX_EXPANDED_NODES) {
            return Err(format!(
                "its bases are of different kinds, and a tensor product has over {MAX_EXPANDED_NODES} nodes"
            ));
        }
        if sum(|sizes| sizes.fields * sizes.components) > MAX_POINT_VALUES {
            return Err(format!("its dense bases have over {MAX_POINT_VALUES} values at a point"));
        }
        // A team spares registers. Its crews should have equal shares of the points, and of the nodes.
        let busiest = |team: usize| {
            let share =
                |(.., sizes): (_, _, _, Sizes)| sizes.tiles(1).iter().product::<usize>() as f64 * sizes.waste(team);
            Sizes::of(spec).map(share).sum::<f64>() as usize
        };
        let candidates = match sum(Sizes::held_values) {
            held if held <= MAX_HELD_VALUES => 1..=1,
            held if held <= 4 * MAX_HELD_VALUES => 2..=4,
            _ => 4..=8,
        };
        let team = candidates.rev().min_by_key(|&team| busiest(team)).expect("there are candidates");
        let teams = if team == 1 { LONE_CREWS } else { 1 };
        let elements = teams * CREW_ELEMENTS;
        let can_sum = |port: &Port| team == 1 && block_sums::pays(&port.restriction);
        let summed: Vec<usize> = Sizes::of(spec)
            .filter(|(_, port, _, sizes)| sizes.is_output && can_sum(port))
            .map(|(index, ..)| index)
            .collect();
        let sums = |&index: &usize| {
            elements * block_sums::pitch(&spec.port(index).restriction) * spec.port(index).components()
        };
        let size = if team == 1 { summed.iter().map(sums).sum() } else { sum(Sizes::shared_values) };
        let fits_shared = size * spec.function.scalar.size() <= device.max_shared_bytes;
        Ok(Self { block: Block { elements, threads: teams * team * CREW, size, fits_shared }, team, summed })
    }
}

impl Dense {
    fn write_sums(&self, frame: &mut Frame) {
        let (mut start, mut additions) = (0, Vec::new());
        for (number, &index) in self.summed.iter().enumerate() {
            let (port, tables) =
                (frame.spec.port(index), [1, 2, 3].map(|table| frame.word(Word::Table(3 * number + table))).join(", "));
            let (pitch, components) = (block_sums::pitch(&port.restriction), port.components());
            frame
                .source
                .statement(format!("const Sums<{pitch}, {components}> sums{index}(memory + {start}, {tables})"));
            frame.source.statement(format!("basis{index}.scatter(worker, sums{index})"));
            additions.push(format!("sums{index}.add_to(port{index}, tile.first / ELEMENTS)"));
            start += self.block.elements * pitch * components;
        }
        frame.source.statement("__syncthreads()");
        additions.into_iter().for_each(|addition| frame.source.statement(addition));
    }
}

impl Design for Dense {
    fn block(&self) -> Block {
        self.block
    }

    fn method(&self) -> &'static str {
        "matrix products"
    }

    fn tables(&self, spec: &OperatorSpec, order: Option<&[u32]>) -> error::Result<Vec<Vec<u8>>> {
        let mut tables = Vec::new();
        for (_, port, basis, sizes) in Sizes::of(spec) {
            let (first, [outer, middle, inner]) = (basis.stacked(port.task(false).modes).start, sizes.tiles(self.team));
            tables.extend((0..outer * middle * inner * CREW).map(|index| {
                let (tile, row, column) = (index / CREW, index % 4, index % CREW / 4);
                let [a, b, c] = [tile / inner / middle, tile / inner % middle, tile % inner];
                // A thread's two columns are neighbours, and belong to two steps.
                let column = column % 2 * 4 + column / 2;
                let [field, point, node] =
                    if sizes.is_output { [b, 4 * a + row, 8 * c + column] } else { [c, 8 * a + column, 4 * b + row] };
                if point < spec.points && node < sizes.nodes { basis.entry(first + field, point, node) } else { 0.0 }
            }));
        }
        // No table may be empty.
        let mut tables = vec![spec.function.scalar.encode(tables.into_iter().chain([0.0]))];
        for &index in &self.summed {
            tables.extend(block_sums::tables(&spec.port(index).restriction, self.block.elements, order)?);
        }
        Ok(tables)
    }

    fn identity(&self, spec: &OperatorSpec) -> (String, &'static str) {
        let nodes = spec.basis_shapes().map(|shape| shape.nodes()).max().unwrap_or(1);
        (format!("dense_p{nodes}_q{}", spec.points), include_str!("../kernels/dense.cuh"))
    }

    fn write(&self, frame: &mut Frame) {
        let (spec, tables) = (frame.spec, format!("static_cast<const real *>({})", frame.word(Word::Table(0))));
        frame.source.constant("unsigned TEAM", self.team);
        frame.source.statement("const Worker worker(tile.elements)");
        let (mut table, mut memory, mut tile_start, mut tile_end, mut scatters) =
            (0, 0, String::new(), String::new(), Vec::new());
        for (index, _, _, sizes @ Sizes { nodes, fields, components, is_output, .. }) in Sizes::of(spec) {
            let (kind, port) =
                if is_output { ("Integrated", String::new()) } else { ("Evaluated", format!(", port{index}")) };
            frame.source.statement(format!(
                "{kind}<{nodes}, {fields}, {components}> basis{index}(worker, {tables} + {table}, memory + {memory}{port})"
            ));
            table += sizes.tiles(self.team).iter().product::<usize>() * CREW;
            memory += if self.team > 1 { sizes.shared_values() } else { 0 };
            let _ = writeln!(tile_start, "    AtTile<{fields}, {components}> values{index};");
            if is_output {
                let _ = writeln!(tile_end, "    basis{index}.take(worker, points, values{index});");
                scatters.push(format!("basis{index}.finish(worker)"));
                if !self.summed.contains(&index) {
                    scatters.push(format!("basis{index}.scatter(worker, port{index})"));
                }
            } else {
                let _ = writeln!(tile_start, "    basis{index}.evaluate(worker, points, values{index});");
            }
        }

        let each_result = "#pragma unroll\n    for (unsigned result = 0; result < 4; result++)";
        let direct = spec.inputs.iter().filter(|port| port.basis.is_none()).map(Port::components).sum::<usize>();
        let loads_early = direct * spec.function.vector_length <= MAX_EARLY_VALUES;
        let (mut early, mut elsewhere, mut accesses) = (String::new(), Vec::new(), [String::new(), String::new()]);
        for (direction, [direct, through_basis]) in
            [["read_point", "read"], ["write_point", "write"]].into_iter().enumerate()
        {
            for (index, port, stack) in frame.ports(direction) {
                let components = port.components();
                for (stacked, (field, first)) in stack.into_iter().enumerate() {
                    let _ = if port.basis.is_some() {
                        writeln!(
                            accesses[direction],
                            "      values{index}.{through_basis}({stacked}, result, field{field}, {first});"
                        )
                    } else if direction == 0 && loads_early {
                        elsewhere.push((field, format!("early{index}[result]")));
                        writeln!(
                            early,
                            "    real early{index}[4][{components} * LANES];\n{each_result} \
                             read_point<{components}>(port{index}, worker.point(points, result), early{index}[result], 0);"
                        )
                    } else {
                        writeln!(
                            accesses[direction],
                            "      {direct}<{components}>(port{index}, p, field{field}, {first});"
                        )
                    };
                }
            }
        }
        for (field, basis) in &spec.weights {
            let weights: Vec<f64> = (0..spec.points).map(|point| basis.weight(point)).collect();
            frame.source.table(&format!("weights{field}"), &weights);
            let _ = writeln!(accesses[0], "      set(field{field}, 0, weights{field}[p.x]);");
        }

        let (locals, call, [loads, stores]) = (frame.locals(), frame.call(&elsewhere), accesses);
        let barrier = if self.team > 1 { "__syncthreads()" } else { "" };
        frame.source.statement(barrier);
        frame.source.statement(format!(
            "each_tile(worker, [&](unsigned points) {{\n{early}{tile_start}{each_result} {{\n      \
             if (!worker.has_point(points, result)) continue;\n      const Position p = worker.point(points, result);\n\
             {locals}{loads}{call}{stores}    }}\n{tile_end}  }})"
        ));
        frame.source.statement(barrier);
        scatters.into_iter().for_each(|scatter| frame.source.statement(scatter));
        if !self.summed.is_empty() {
            self.write_sums(frame);
        }
    }
}
