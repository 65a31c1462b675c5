//! The arguments that every kernel of matrix products takes, and the source of each.

use num_complex::Complex64;

use crate::gpu::Capabilities;
use crate::gpu::source::{Source, arguments};
use crate::scalar::ScalarType;
use crate::spec::{Products, Triangle};

pub(super) const THREADS: usize = 256;
/// The terms that a tiled kernel copies at once.
pub(super) const DEPTH: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Steps {
    strides: [usize; 2],
    product: usize,
    is_conjugated: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Job {
    sizes: [usize; 4],
    steps: [Steps; 3],
    coefficients: [Complex64; 2],
    /// The factor of a product's sums before those of its mirror image are added.
    turn: Complex64,
    triangle: usize,
    is_hermitian: usize,
    adds_mirror: usize,
    /// The parts that k is cut into, and the terms in each.
    pub(super) splits: usize,
    pub(super) depth: usize,
    /// The threads that share a sum.
    pub(super) lanes: usize,
}

arguments! {
    struct Arguments {
        job: Job = "const Job",
        a: *mut u8 = "scalar *",
        b: *mut u8 = "scalar *",
        c: *mut u8 = "scalar *",
        a_offsets: *const usize = "const size_type *",
        b_offsets: *const usize = "const size_type *",
        c_offsets: *const usize = "const size_type *",
        alphas: *const u8 = "const scalar *",
        betas: *const u8 = "const scalar *",
        partials: *mut u8 = "scalar *",
    }
}

impl Job {
    pub(super) fn new(products: &Products) -> Self {
        let steps = products.matrices.map(|matrix| Steps {
            strides: matrix.strides,
            product: matrix.batch_stride,
            is_conjugated: matrix.is_conjugated.into(),
        });
        Self {
            sizes: [products.m, products.n, products.k, products.count],
            steps,
            coefficients: products.coefficients,
            turn: Complex64::ONE,
            triangle: products.update.map_or(0, |update| if update.triangle == Triangle::Lower { 1 } else { 2 }),
            is_hermitian: products.is_hermitian().into(),
            adds_mirror: products.adds_mirror().into(),
            splits: 1,
            depth: products.k,
            lanes: 1,
        }
    }

    /// For a kernel that sums a product and its mirror image together, and has one alpha for both.
    pub(super) fn with_one_alpha(mut self) -> Self {
        let alpha = &mut self.coefficients[0];
        if self.is_hermitian & self.adds_mirror == 1 {
            self.turn = alpha.unscale(alpha.re.abs().max(alpha.im.abs()));
            self.turn /= self.turn.conj();
            *alpha = alpha.conj();
        }
        self
    }

    pub(super) fn arguments(self, products: &Products, partials: *mut u8) -> Arguments {
        let [a, b, c] = products.matrices.map(|matrix| matrix.start);
        let [a_offsets, b_offsets, c_offsets] = products.matrices.map(|matrix| matrix.offsets);
        let [alphas, betas] = products.each;
        Arguments { job: self, a, b, c, a_offsets, b_offsets, c_offsets, alphas, betas, partials }
    }
}

/// How a tiled kernel's crews share a square.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    pub(super) side: usize,
    /// The tiles of 16 x 8 that a crew has down and across.
    crew: [usize; 2],
}

impl Tile {
    pub(super) const SMALL: Self = Self { side: 32, crew: [1, 2] };

    pub(super) fn large(scalar: ScalarType, device: &Capabilities) -> Self {
        match (scalar.is_complex(), device.has_many_registers()) {
            (true, true) | (false, false) => Self { side: 64, crew: [2, 4] },
            (false, true) => Self { side: 128, crew: [4, 4] },
            (true, false) => Self { side: 32, crew: [2, 2] },
        }
    }

    fn threads(self) -> usize {
        32 * self.side * self.side / (16 * self.crew[0] * 8 * self.crew[1])
    }

    /// The blocks that a multiprocessor runs at once, as far as its registers go.
    pub(super) fn resident(self) -> usize {
        if self == Self::SMALL { 4 } else { 256 / self.threads() }
    }
}

/// How the kernel for small products of one shape shares out its work.
pub(super) struct Small {
    /// The products of a block.
    pub(super) group: usize,
    constants: [(&'static str, usize); 8],
    shared_bytes: usize,
}

impl Small {
    const MAX_SIDE: usize = 32;
    /// Enough for each thread to have a few loads in flight, and for many blocks to be resident.
    const GROUP_BYTES: usize = 24 << 10;

    pub(super) fn new([m, n, k]: [usize; 3], scalar: ScalarType) -> Option<Self> {
        if m.max(n) > Self::MAX_SIDE || (m + n + 1).saturating_mul(k + 1) > (40 << 10) / scalar.size() {
            return None;
        }
        let (rows, columns) = (m.div_ceil(16), n.div_ceil(n.div_ceil(if m * n > 16 { 4 } else { 1 })));
        let crew = m.div_ceil(rows) * n.div_ceil(columns);
        // Odd pitches spread either direction over the banks.
        let (a_pitch, b_pitch) = (m | usize::from(m > 2), k | usize::from(k > 2));
        let pitch = (k * a_pitch + n * b_pitch) | 1;
        let wanted = (Self::GROUP_BYTES / (m * k + k * n + m * n) / scalar.size()).max(1);
        let rounds = (wanted * crew / THREADS).clamp(1, 8usize.div_ceil(rows * columns));
        let group = (rounds * THREADS / crew).min(2 * wanted).min((48 << 10) / (pitch * scalar.size())).max(1);
        let constants = [
            ("M", m),
            ("N", n),
            ("K", k),
            ("ROWS", rows),
            ("COLUMNS", columns),
            ("A_PITCH", a_pitch),
            ("B_PITCH", b_pitch),
            ("PRODUCT_PITCH", pitch),
        ];
        Some(Self { group, constants, shared_bytes: group * pitch * scalar.size() })
    }
}

/// A kernel, but for its scalar type.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Design {
    Columns,
    Finish,
    Addresses,
    Small([usize; 3]),
    Tiled(Tile),
}

impl Design {
    pub(super) fn source(self, scalar: ScalarType, alignment: usize) -> Source<Arguments> {
        let (threads, own, constants, shared_bytes) = match self {
            Self::Small(sizes) => {
                let Small { group, constants, shared_bytes } = Small::new(sizes, scalar).expect("the sizes were tried");
                let constants = [&constants[..], &[("GROUP", group)]].concat();
                (THREADS, include_str!("../kernels/small.cuh"), constants, shared_bytes)
            }
            Self::Tiled(tile @ Tile { side, crew: [tall, wide] }) => {
                let pitch = side + 32 / scalar.size();
                let constants =
                    vec![("SIDE", side), ("DEPTH", DEPTH), ("TALL", tall), ("WIDE", wide), ("PITCH", pitch)];
                (
                    tile.threads(),
                    concat!(include_str!("../kernels/tiles.cuh"), include_str!("../kernels/tiled.cuh")),
                    constants,
                    4 * DEPTH * (pitch + 1) * scalar.size(),
                )
            }
            _ => (THREADS, "", Vec::new(), THREADS * scalar.size()),
        };
        let name: &str = self.into();
        let templates = [include_str!("../kernels/number.cuh"), include_str!("../kernels/products.cuh"), own].concat();
        let mut source = Source::new(&format!("gemm_{name}"), scalar, threads, &templates);
        source.numbers(scalar, alignment);
        constants.iter().for_each(|(name, value)| source.constant(&format!("unsigned {name}"), value));
        source.shared_bytes = shared_bytes;
        if let Self::Tiled(tile) = self {
            source.registers = Some((64 << 10) / tile.resident() / threads);
        }
        source.statement(format!(
            "{name}(block, {{job, {{a, a_offsets, job.a}}, {{b, b_offsets, job.b}}, {{c, c_offsets, job.c}}, alphas, betas, partials}})"
        ));
        source
    }
}
