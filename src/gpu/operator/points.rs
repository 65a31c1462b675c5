//! Fused operators at arbitrary points, as `points.cuh` runs them.

use std::fmt::Write;
use std::sync::Arc;

use super::frame::{Block, Design, Frame};
use crate::gpu::Capabilities;
use crate::spec::{BasisSpec, OperatorSpec};

/// The points that a block aims for, and the shared memory that it would rather not pass.
const BLOCK_POINTS: usize = 128;
const BLOCK_BYTES: usize = 40 << 10;

/// 1D functions that ports share, and whether any of those needs derivatives.
type Tabulated = (Arc<BasisSpec>, bool);

pub(super) struct AtPoints {
    block: Block,
    functions: Vec<Tabulated>,
    /// Where each of those starts in the block's memory, and then each port's part.
    starts: Vec<usize>,
    pitch: usize,
    row: usize,
}

fn has_functions_of(a: &BasisSpec, b: &BasisSpec) -> bool {
    (a.shape().p, a.interp(), a.grad()) == (b.shape().p, b.interp(), b.grad())
}

impl AtPoints {
    pub(super) fn new(spec: &OperatorSpec, device: &Capabilities) -> Self {
        let mut functions: Vec<Tabulated> = Vec::new();
        for (basis, has_derivatives) in
            spec.ports().filter_map(|port| Some((port.basis.as_ref()?, port.derivatives.is_some())))
        {
            match functions.iter_mut().find(|(other, _)| has_functions_of(other, basis)) {
                Some((_, known)) => *known |= has_derivatives,
                None => functions.push((basis.clone(), has_derivatives)),
            }
        }
        // The lines of two elements, and those along y of one, then read different banks.
        let pitch = spec.points + if spec.points.is_multiple_of(8) { 4 } else { 0 };
        let layout = |elements: usize| {
            let row = (elements * pitch) | 1;
            let tables =
                functions.iter().map(|(basis, both)| (1 + usize::from(*both)) * basis.dim() * basis.shape().p * row);
            let parts = spec.ports().enumerate().map(|(index, port)| match &port.basis {
                Some(basis) if index < spec.inputs.len() => elements * port.components() * (basis.shape().nodes() | 1),
                Some(_) => port.stack().len() * port.components() * row,
                None => 0,
            });
            let mut starts = vec![0];
            tables.chain(parts).for_each(|len| starts.push(starts[starts.len() - 1] + len));
            (row, starts)
        };
        let bytes = |elements: usize| layout(elements).1.last().map_or(0, |size| size * spec.function.scalar.size());
        let elements =
            (1..=BLOCK_POINTS / spec.points).rev().find(|&elements| bytes(elements) <= BLOCK_BYTES).unwrap_or(1);
        let ((row, starts), fits_shared) = (layout(elements), bytes(elements) <= device.max_shared_bytes);
        let threads = (elements * spec.points).max(BLOCK_POINTS / 2).next_multiple_of(device.wave_width);
        Self {
            block: Block { elements, threads, size: starts[starts.len() - 1], fits_shared },
            functions,
            starts,
            pitch,
            row,
        }
    }
}

impl Design for AtPoints {
    fn block(&self) -> Block {
        self.block
    }

    fn method(&self) -> &'static str {
        "a thread for each point"
    }

    fn identity(&self, spec: &OperatorSpec) -> (String, &'static str) {
        let p = spec.basis_shapes().map(|shape| shape.p).max().unwrap_or(1);
        (format!("points_p{p}_by{}", spec.points), include_str!("../kernels/points.cuh"))
    }

    fn write(&self, frame: &mut Frame) {
        let (spec, [coordinates, counts]) = (frame.spec, frame.spec.site_fields().expect("the operator is at points"));
        let axes = spec.function.signature.inputs[coordinates].size;
        for (name, value) in [("AXES", axes), ("PITCH", self.pitch), ("ROW", self.row)] {
            frame.source.constant(&format!("unsigned {name}"), value);
        }
        let [mut loads, mut tabulations, mut evaluations, mut stores, mut keeps]: [String; 5] = Default::default();
        for (index, (basis, has_derivatives)) in self.functions.iter().enumerate() {
            let (shape, start) = (basis.shape(), self.starts[index]);
            frame.source.matrix(&format!("series{index}"), &[basis.interp(), basis.grad()].concat());
            frame.source.statement(format!(
                "const Functions<{}, {has_derivatives}> functions{index}{{memory + {start}}}",
                shape.p
            ));
            let _ = writeln!(
                tabulations,
                "      functions{index}.tabulate<{}>(series{index}, field{coordinates}, site.column);",
                shape.q
            );
        }
        let mut integrations = Vec::new();
        for (index, port, stack) in frame.ports(0).chain(frame.ports(1)) {
            let (components, is_input) = (port.components(), index < spec.inputs.len());
            let Some(basis) = &port.basis else {
                let (text, access) = if is_input { (&mut loads, "read_point") } else { (&mut stores, "write_point") };
                let _ = writeln!(text, "      {access}<{components}>(port{index}, p, field{}, 0);", stack[0].0);
                continue;
            };
            let functions =
                self.functions.iter().position(|(other, _)| has_functions_of(other, basis)).expect("it was listed");
            let (own, has_values) =
                (format!("memory + {}", self.starts[self.functions.len() + index]), port.values.is_some());
            if is_input {
                frame.source.statement(format!(
                    "gather_nodes<{}, {components}>(tile.elements, port{index}, {own})",
                    basis.shape().nodes()
                ));
                let _ = writeln!(
                    evaluations,
                    "      const AtSite<{components}> values{index}(functions{functions}, site, {own});"
                );
            } else {
                let has_derivatives = port.derivatives.is_some();
                integrations.push(format!(
                    "integrate<{components}, {has_values}, {has_derivatives}>(tile.elements, functions{functions}, {own}, port{index})"
                ));
            }
            for (stacked, (field, first)) in stack.into_iter().enumerate() {
                let _ = match is_input {
                    true => writeln!(
                        evaluations,
                        "      values{index}.read({}, field{field}, {first});",
                        stacked + usize::from(!has_values)
                    ),
                    false => {
                        writeln!(keeps, "      keep<{components}>({own}, {stacked}, site, field{field}, {first});")
                    }
                };
            }
        }
        for (field, _) in &spec.weights {
            let _ = writeln!(loads, "      set(field{field}, 0, 1);");
        }
        // A slot that only pads stores its zeros too, since the buffer of an ordered sum starts out unwritten.
        let (locals, call) = (frame.locals(), frame.call(&[]));
        frame.source.statement(format!(
            "const Site site;\n  const Position p{{site.element, site.point, 0, 0}};\n{locals}  \
             if (site.element < tile.elements) {{\n{loads}{tabulations}  }}\n  __syncthreads();\n  \
             if (site.element < tile.elements) {{\n    if (site.point < field{counts}[0]) {{\n{evaluations}{call}    }}\n{stores}{keeps}  }}\n  \
             __syncthreads()"
        ));
        integrations.into_iter().for_each(|integration| frame.source.statement(integration));
    }
}
