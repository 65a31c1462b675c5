//! Writing a kernel's source: constants, templates, and an entry point that calls them.

use std::ffi::c_void;
use std::fmt::{Display, Write};
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::scalar::ScalarType;

/// The most threads of a block that fits whatever their registers.
const SMALL_BLOCK: usize = 256;

/// A kernel's parameters. [`arguments!`] derives the signature and the launch's values from one list.
pub(super) trait Arguments {
    const SIGNATURE: &'static [&'static str];

    /// A call with more blocks than the device launches at once takes several launches, each told where it starts.
    fn with_pointers<R>(&mut self, first_block: usize, launch: impl FnOnce(&mut [*mut c_void]) -> R) -> R;
}

macro_rules! arguments {
    (struct $name:ident { $($field:ident: $type:ty = $declaration:literal,)* }) => {
        pub(in $crate::gpu) struct $name {
            $($field: $type,)*
        }

        impl $crate::gpu::source::Arguments for $name {
            const SIGNATURE: &'static [&'static str] = &[$(concat!($declaration, " ", stringify!($field))),*];

            fn with_pointers<R>(&mut self, mut first_block: usize, launch: impl FnOnce(&mut [*mut std::ffi::c_void]) -> R) -> R {
                launch(&mut [$((&raw mut self.$field).cast(),)* (&raw mut first_block).cast()])
            }
        }
    };
}

pub(super) use arguments;

/// Parameters of 64 bits each, for a kernel whose source declares them one by one.
pub(super) struct Words(pub(super) SmallVec<usize, 64>);

impl Arguments for Words {
    const SIGNATURE: &'static [&'static str] = &[];

    fn with_pointers<R>(&mut self, mut first_block: usize, launch: impl FnOnce(&mut [*mut c_void]) -> R) -> R {
        let words = self.0.iter_mut().chain([&mut first_block]);
        launch(&mut words.map(|word| (&raw mut *word).cast()).collect::<SmallVec<*mut c_void, 64>>())
    }
}

/// A source with one kernel, which takes the arguments `A`.
pub(super) struct Source<A> {
    pub(super) entry: String,
    pub(super) threads: usize,
    pub(super) shared_bytes: usize,
    /// Each thread's budget, unless the compiler is to choose.
    pub(super) registers: Option<usize>,
    /// The room left in constant memory for matrices. The others become literals, which take two instructions in `f64`.
    pub(super) constant_bytes: usize,
    /// The user's code. It follows the kernel, outside our namespace.
    pub(super) epilogue: String,
    real: ScalarType,
    constants: String,
    lists: Vec<Vec<u16>>,
    templates: String,
    parameters: Vec<String>,
    body: String,
    arguments: PhantomData<fn(A)>,
}

impl<A> Source<A> {
    pub(super) fn new(name: &str, scalar: ScalarType, threads: usize, templates: &str) -> Self
    where
        A: Arguments,
    {
        let (entry, real) = (format!("sumfact_{name}_{scalar}"), scalar.real());
        let keyword = if real == ScalarType::F32 { "float" } else { "double" };
        let constants = format!("#define SF_ENTRY {entry}\ntypedef {keyword} real;\n");
        let mut source = Self {
            entry,
            threads,
            shared_bytes: 0,
            real,
            constants,
            lists: Vec::new(),
            templates: templates.to_owned(),
            parameters: A::SIGNATURE.iter().map(|&declaration| declaration.to_owned()).collect(),
            epilogue: String::new(),
            registers: None,
            constant_bytes: 0,
            body: String::new(),
            arguments: PhantomData,
        };
        source.constant("unsigned THREADS", threads);
        source
    }

    pub(super) fn constant(&mut self, declaration: &str, value: impl Display) {
        let _ = writeln!(self.constants, "constexpr {declaration} = {value};");
    }

    pub(super) fn alias(&mut self, name: &str, meaning: &str) {
        let _ = writeln!(self.constants, "typedef {meaning} {name};");
    }

    /// Declares what number.cuh needs. Callers' arrays are sure to be aligned only as a real number is.
    pub(super) fn numbers(&mut self, scalar: ScalarType, alignment: usize) {
        self.constant("bool IS_COMPLEX", scalar.is_complex());
        self.constant("unsigned ALIGNMENT", alignment);
    }

    /// Declares an array of `real`, whose entries become literals where the index is constant.
    pub(super) fn table(&mut self, name: &str, values: &[f64]) {
        self.array("__device__ const", name, values);
    }

    /// Declares an array of `real` that all threads read alike.
    pub(super) fn matrix(&mut self, name: &str, values: &[f64]) {
        let left = self.constant_bytes.checked_sub(size_of_val(values));
        self.constant_bytes = left.unwrap_or(self.constant_bytes);
        self.array(if left.is_some() { "__constant__" } else { "__device__ const" }, name, values);
    }

    /// Rust prints the shortest digits that read back exactly.
    fn array(&mut self, kind: &str, name: &str, values: &[f64]) {
        let literal = |&value: &f64| {
            if self.real == ScalarType::F32 { format!("{:e}f", value as f32) } else { format!("{value:e}") }
        };
        let values: Vec<String> = values.iter().map(literal).collect();
        let _ = writeln!(self.constants, "{kind} real {name}[] = {{{}}};", values.join(", "));
    }

    /// Declares a `Listed` order of lines, unless there is an equal one, and gives its name.
    pub(super) fn list(&mut self, values: &[u16]) -> String {
        let index = self.lists.iter().position(|other| other == values).unwrap_or_else(|| {
            let (index, text) = (self.lists.len(), values.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
            let _ = writeln!(self.constants, "__device__ const unsigned short starts{index}[] = {{{text}}};");
            self.statement(format!("const Listed list{index}{{starts{index}}}"));
            self.lists.push(values.to_vec());
            index
        });
        format!("list{index}")
    }

    pub(super) fn parameter(&mut self, declaration: String) {
        self.parameters.push(declaration);
    }

    pub(super) fn statement(&mut self, statement: impl Display) {
        let _ = writeln!(self.body, "  {statement};");
    }

    pub(super) fn text(&self, prelude: &str) -> String {
        let Self { constants, templates, body, epilogue, registers, .. } = self;
        let (common, parameters) = (include_str!("kernels/common.cuh"), self.parameters.join(", "));
        // Told the threads alone, NVIDIA's assembler cuts a kernel that needs far over 255 registers down to 32. In
        // CUDA 13.0 and 13.5 its spills then overwrite operands of the matrix instruction. A user's function can need any number.
        let bounds = match registers {
            Some(count) => format!("SF_BOUNDS_WITH_REGISTERS(THREADS, {count})"),
            None if epilogue.is_empty() => "__launch_bounds__(THREADS)".to_owned(),
            None if self.threads <= SMALL_BLOCK => "SF_BOUNDS_OF_A_SMALL_BLOCK(THREADS)".to_owned(),
            None => "SF_BOUNDS_WITH_REGISTERS(THREADS, 255)".to_owned(),
        };
        format!(
            "{prelude}\nextern __shared__ double shared_memory[];\nnamespace sumfact {{\n{constants}\n{common}\n{templates}\n\
             extern \"C\" __global__ void {bounds} SF_ENTRY({parameters}, size_type first_block) {{\n  \
             const size_type block = first_block + blockIdx.x;\n  await_predecessor();\n{body}}}\n}}\n{epilogue}"
        )
    }
}
