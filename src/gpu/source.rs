//! Writing a kernel's source: constants, templates, and an entry point that calls them.

use std::ffi::c_void;
use std::fmt::{Display, Write};
use std::marker::PhantomData;

use crate::scalar::ScalarType;

/// A kernel's parameters. [`arguments!`] derives the signature and the launch's values from one list.
pub(super) trait Arguments {
    const SIGNATURE: &'static [&'static str];

    /// A call with more blocks than the device launches at once takes several launches, each told where it starts.
    fn with_pointers<R>(&mut self, first_block: usize, launch: impl FnOnce(&mut [*mut c_void]) -> R) -> R;
}

macro_rules! arguments {
    (struct $name:ident { $($field:ident: $type:ty = $declaration:literal,)* }) => {
        struct $name {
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

/// A source with one kernel, which takes the arguments `A`.
pub(super) struct Source<A> {
    pub(super) entry: String,
    pub(super) threads: usize,
    pub(super) shared_bytes: usize,
    real: ScalarType,
    constants: String,
    templates: &'static str,
    body: String,
    arguments: PhantomData<fn(A)>,
}

impl<A: Arguments> Source<A> {
    pub(super) fn new(name: &str, scalar: ScalarType, threads: usize, templates: &'static str) -> Self {
        let (entry, real) = (format!("sumfact_{name}_{scalar}"), scalar.real());
        let keyword = if real == ScalarType::F32 { "float" } else { "double" };
        let constants = format!("#define SF_ENTRY {entry}\ntypedef {keyword} real;\n");
        let mut source = Self {
            entry,
            threads,
            shared_bytes: 0,
            real,
            constants,
            templates,
            body: String::new(),
            arguments: PhantomData,
        };
        source.constant("unsigned THREADS", threads);
        source
    }

    pub(super) fn constant(&mut self, declaration: &str, value: impl Display) {
        let _ = writeln!(self.constants, "constexpr {declaration} = {value};");
    }

    /// Declares an array of `real`, whose entries become literals where the index is constant.
    /// Rust prints the shortest digits that read back exactly.
    pub(super) fn table(&mut self, name: &str, values: &[f64]) {
        let literal = |&value: &f64| {
            if self.real == ScalarType::F32 { format!("{:e}f", value as f32) } else { format!("{value:e}") }
        };
        let values: Vec<String> = values.iter().map(literal).collect();
        let _ = writeln!(self.constants, "__device__ const real {name}[] = {{{}}};", values.join(", "));
    }

    pub(super) fn statement(&mut self, statement: impl Display) {
        let _ = writeln!(self.body, "  {statement};");
    }

    pub(super) fn text(&self, prelude: &str) -> String {
        let Self { constants, templates, body, .. } = self;
        let (common, parameters) = (include_str!("kernels/common.cuh"), A::SIGNATURE.join(", "));
        format!(
            "{prelude}\n{constants}\n{common}\n{templates}\n\
             extern \"C\" __global__ void __launch_bounds__(THREADS) SF_ENTRY({parameters}, size_type first_block) {{\n  \
             const size_type block = first_block + blockIdx.x;\n  await_predecessor();\n{body}}}\n"
        )
    }
}
