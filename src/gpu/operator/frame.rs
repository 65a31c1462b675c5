//! What every fused kernel has, however it divides its work: its parameters, its ports and the function.

use crate::error::Result;
use crate::gpu::source::{Source, Words};
use crate::gpu::steps;
use crate::scalar::ScalarType;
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
    Table(usize),
    Values(usize),
    Offsets(usize),
    Orientation(usize),
    Overwrites(usize),
}

/// One block's share of the work.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) elements: usize,
    pub(super) threads: usize,
    /// The values that its threads share.
    pub(super) size: usize,
    /// If not, those are in global memory, where the second-level cache holds them.
    pub(super) fits_shared: bool,
}

/// A way to divide an operator's work.
pub(super) trait Design: Send + Sync {
    fn block(&self) -> Block;

    /// A few words for the log.
    fn method(&self) -> &'static str;

    /// What the kernel finds in each [`Word::Table`], given the order of the elements if it is not their own.
    fn tables(&self, _: &OperatorSpec, _: Option<&[u32]>) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    /// The dimension of the points' grid, and the points along an axis.
    fn grid(&self, spec: &OperatorSpec) -> (usize, usize) {
        (1, spec.points)
    }

    /// The kernel's name, and its own templates.
    fn identity(&self, spec: &OperatorSpec) -> (String, &'static str);

    /// Whether an input's values pass the caches once, in whole lines.
    fn streams(&self, _port: usize) -> bool {
        false
    }

    /// Writes the body, in which `tile`, `memory` and each `port{index}` are declared.
    fn write(&self, frame: &mut Frame);
}

pub(super) struct Frame<'a> {
    pub(super) spec: &'a OperatorSpec,
    pub(super) source: Source<Words>,
    words: Vec<Word>,
}

impl<'a> Frame<'a> {
    /// The kernel's source, and what to pass it.
    pub(super) fn emit(
        spec: &'a OperatorSpec,
        design: &dyn Design,
        is_reordered: bool,
        has_native_atomics: bool,
    ) -> (Source<Words>, Vec<Word>) {
        let ((name, own), (dim, q), block) = (design.identity(spec), design.grid(spec), design.block());
        let templates = [steps::TEMPLATES, include_str!("../kernels/ports.cuh"), own].concat();
        let mut source = Source::new(&name, spec.function.scalar, block.threads, &templates);
        for (name, value) in
            [("ELEMENTS", block.elements), ("DIM", dim), ("Q", q), ("LANES", spec.function.vector_length)]
        {
            source.constant(&format!("unsigned {name}"), value);
        }
        for (name, value) in
            [("ELEMENT_FASTEST", false), ("REORDERED", is_reordered), ("NATIVE_ATOMICS", has_native_atomics)]
        {
            source.constant(&format!("bool {name}"), value);
        }
        if spec.function.scalar == ScalarType::F64 {
            source.constant_bytes = CONSTANT_BYTES;
        }
        let mut frame = Self { spec, source, words: Vec::new() };
        frame.declare(block);
        let order = if is_reordered { frame.word(Word::Order) } else { "nullptr".to_owned() };
        for (index, port) in spec.ports().enumerate() {
            frame.declare_port(index, port, &order, spec.columns == 1 && design.streams(index));
        }
        design.write(&mut frame);
        frame.define_function();
        (frame.source, frame.words)
    }

    pub(super) fn word(&mut self, word: Word) -> String {
        let name = format!("word{}", self.words.len());
        let kind = match word {
            Word::Fixed(_) | Word::Overwrites(_) => "size_type ",
            Word::Workspace | Word::Values(_) => "real *",
            Word::Context | Word::Order | Word::Table(_) | Word::Offsets(_) | Word::Orientation(_) => "void *",
        };
        self.source.parameter(format!("{kind}{name}"));
        self.words.push(word);
        name
    }

    fn declare(&mut self, Block { size, fits_shared, .. }: Block) {
        let (count, context) = (self.word(Word::Fixed(self.spec.elements)), self.word(Word::Context));
        // A tile's columns run together, and so find its data in the cache.
        self.source.statement(format!("const Tile<{}> tile(block, {count})", self.spec.columns));
        self.source.statement(format!("void *context = {context}"));
        let memory = if fits_shared {
            self.source.shared_bytes = size * self.spec.function.scalar.size();
            "reinterpret_cast<real *>(shared_memory)".to_owned()
        } else {
            format!("{} + blockIdx.x * size_type({size})", self.word(Word::Workspace))
        };
        self.source.statement(format!("real *const memory = {memory}"));
    }

    fn declare_port(&mut self, index: usize, port: &Port, order: &str, streams: bool) {
        let (shape, strides, is_indexed) =
            (port.restriction.shape(), port.restriction.strides(), port.restriction.node_offsets().is_some());
        let access = match index < self.spec.inputs.len() {
            true if streams && !is_indexed && port.restriction.stores_once() => "READ_ONCE",
            true => "READ",
            false if port.is_exclusive => "EXCLUSIVE",
            false => "ATOMIC",
        };
        let orientation =
            port.restriction.orientation().map_or("UNORIENTED", |own| if own.mixes() { "MIXED" } else { "SIGNED" });
        let step = if self.spec.columns > 1 { port.step } else { 0 };
        // A larger stride depends on the mesh or the number of points, for which the kernel is not compiled anew.
        let largest_fixed =
            if self.spec.is_at_points && port.basis.is_none() { 1 } else { shape.size * shape.components };
        let mut stride = |stride: usize| match stride <= largest_fixed {
            true => stride.to_string(),
            false => self.word(Word::Fixed(stride)),
        };
        let strides = [strides.entry, strides.component, strides.element].map(&mut stride).join(", ");
        let shift = match step {
            0 => String::new(),
            step => format!(
                " {} size_type(tile.component) * {}",
                if step < 0 { '-' } else { '+' },
                stride(step.unsigned_abs())
            ),
        };
        let values = self.word(Word::Values(index));
        let mut optional = |is_needed: bool, word: Word, otherwise: &str| {
            if is_needed { self.word(word) } else { otherwise.to_owned() }
        };
        let offsets = optional(is_indexed, Word::Offsets(index), "nullptr");
        let rows = optional(port.restriction.orientation().is_some(), Word::Orientation(index), "nullptr");
        let overwrites = optional(access == "EXCLUSIVE", Word::Overwrites(index), "false");
        self.source.statement(format!(
            "const Restricted<{access}, {is_indexed}, {orientation}> port{index}(tile.first, {order}, {}, {values}{shift}, {offsets}, {rows}, \
             {strides}, {overwrites})",
            shape.size,
        ));
    }

    /// Each port's number and itself, and each of its stacked fields as the function's array and the first place there.
    pub(super) fn ports(
        &self,
        direction: usize,
    ) -> impl Iterator<Item = (usize, &'a Port, Vec<(usize, usize)>)> + use<'a> {
        let (spec, first_field) = (self.spec, direction * self.spec.function.signature.inputs.len());
        let stack =
            move |port: &Port| port.stack().into_iter().map(|(field, first)| (first_field + field, first)).collect();
        let own =
            spec.ports().enumerate().filter(move |(index, _)| usize::from(*index >= spec.inputs.len()) == direction);
        own.map(move |(index, port)| (index, port, stack(port)))
    }

    /// Declares the function's arrays, `field{index}`. They are zero, since it may leave an output unset or add to it.
    pub(super) fn locals(&self) -> String {
        let declare = |(field, own): (usize, &crate::spec::Field)| {
            format!("      real field{field}[{} * LANES] = {{}};\n", own.size)
        };
        self.spec.function.signature.fields().enumerate().map(declare).collect()
    }

    /// Calls the function on its arrays, but for those inputs that are elsewhere.
    pub(super) fn call(&self, elsewhere: &[(usize, String)]) -> String {
        let signature = &self.spec.function.signature;
        let array = |field: usize| match elsewhere.iter().find(|(other, _)| *other == field) {
            Some((_, name)) => format!("{name}, "),
            None => format!("field{field}, "),
        };
        let [inputs, outputs] = [0..signature.inputs.len(), signature.inputs.len()..signature.fields().count()]
            .map(|fields| fields.map(array).collect::<String>());
        format!(
            "      const real *inputs[] = {{{inputs}nullptr}};\n      real *outputs[] = {{{outputs}nullptr}};\n      \
             sf_pointwise(context, inputs, outputs);\n"
        )
    }

    fn define_function(&mut self) {
        let function = self.spec.function.device.as_ref().expect("checked at creation");
        let (ceed, text, name) = (include_str!("../kernels/ceed.cuh"), &function.text, &function.name);
        let (lanes, bits) = (self.spec.function.vector_length, 8 * self.spec.function.scalar.size());
        self.source.epilogue = format!(
            "#define CEED_Q_VLA {lanes}\n#define CEED_SCALAR_IS_FP{bits}\n{ceed}\n{text}\nSF_END_DEVICE_CODE\n#line 1 \"the call of {name}\"\n\
             SF_INLINE void sumfact::sf_pointwise(void *sf_context, const CeedScalar *const *sf_in, CeedScalar *const *sf_out) {{\n  \
             ::{name}(sf_context, {lanes}, sf_in, sf_out);\n}}\n"
        );
    }
}
