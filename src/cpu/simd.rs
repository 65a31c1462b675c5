//! Packs: one cache line of values, a lane for each element, on any instruction set.
//!
//! Everything here is inlined into a function that `pulp` compiles for the instruction set.

use std::ops::{Add, IndexMut, Mul, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::scalar::Scalar;

/// What `pulp` lacks.
pub(crate) trait Isa: Simd {
    /// An array of [`Isa::VECTORS`] values.
    type Line<V: Copy>: Copy + IndexMut<usize, Output = V>;
    /// The vectors in a pack.
    const VECTORS: usize;

    /// The proof that this CPU has the instructions.
    fn detect() -> Option<Self>;

    /// # Safety
    /// [`Isa::detect`] has succeeded.
    unsafe fn assume() -> Self;

    fn repeat<V: Copy>(vector: V) -> Self::Line<V>;

    /// Views both vectors as pairs of blocks of that many bytes, and swaps the odd blocks of `a` with the even
    /// blocks of `b`: one round of a transposition.
    fn exchange<V: Pod>(self, bytes: usize, a: V, b: V) -> (V, V);

    /// Stores past the caches where the CPU can. [`stream_fence`] must follow before the values are read.
    ///
    /// # Safety
    /// The target is writable, and aligned to the vector's size.
    #[inline(always)]
    unsafe fn stream<V: Pod>(self, target: *mut V, vector: V) {
        // SAFETY: the caller's promise.
        unsafe { target.write(vector) }
    }

    /// Loads a vector's first bytes, a multiple of four, and zeroes the rest. `pulp`'s own masks cost a call.
    ///
    /// # Safety
    /// The source holds that many bytes, which are no more than a vector's.
    #[inline(always)]
    unsafe fn load_first<V: Pod>(self, source: *const V, bytes: usize) -> V {
        let mut vector = V::zeroed();
        // SAFETY: the caller's promise.
        unsafe { copy_first(source, &mut vector, bytes) };
        vector
    }

    /// # Safety
    /// As for [`Isa::load_first`].
    #[inline(always)]
    unsafe fn store_first<V: Pod>(self, target: *mut V, bytes: usize, vector: V) {
        // SAFETY: the caller's promise.
        unsafe { copy_first(&vector, target, bytes) }
    }
}

/// # Safety
/// Both sides have that many bytes, which are a multiple of four and no more than a vector's.
#[inline(always)]
unsafe fn copy_first<V>(source: *const V, target: *mut V, bytes: usize) {
    // SAFETY: the caller's promise. A loop of fixed length spares a call to `memcpy`.
    unsafe {
        if bytes == size_of::<V>() {
            return target.write_unaligned(source.read_unaligned());
        }
        for word in (0..size_of::<V>() / 4).filter(|word| 4 * word < bytes) {
            target.cast::<u32>().add(word).write_unaligned(source.cast::<u32>().add(word).read_unaligned());
        }
    }
}

macro_rules! isa_shape {
    ($vectors:literal, $detect:expr, $assume:expr) => {
        type Line<V: Copy> = [V; $vectors];
        const VECTORS: usize = $vectors;

        fn detect() -> Option<Self> {
            $detect
        }

        #[inline(always)]
        unsafe fn assume() -> Self {
            #[allow(unused_unsafe)]
            // SAFETY: the caller has detected the instructions.
            unsafe {
                $assume
            }
        }

        #[inline(always)]
        fn repeat<V: Copy>(vector: V) -> [V; $vectors] {
            [vector; $vectors]
        }
    };
}

/// With no SIMD, a pack has a single lane.
impl Isa for pulp::Scalar {
    isa_shape!(1, Some(Self), Self);

    fn exchange<V: Pod>(self, _: usize, _: V, _: V) -> (V, V) {
        unreachable!("one lane needs no transposition")
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{Pod, cast};
    use pulp::x86::{V3, V4};

    impl super::Isa for V3 {
        isa_shape!(2, Self::try_new(), Self::new_unchecked());

        #[inline(always)]
        fn exchange<V: Pod>(self, bytes: usize, a: V, b: V) -> (V, V) {
            let avx = self.avx;
            if bytes == 4 {
                let (a, b) = (cast(a), cast(b));
                let low = avx._mm256_blend_ps::<0xaa>(a, avx._mm256_moveldup_ps(b));
                return (cast(low), cast(avx._mm256_blend_ps::<0xaa>(avx._mm256_movehdup_ps(a), b)));
            }
            let (a, b) = (cast(a), cast(b));
            match bytes {
                8 => (cast(avx._mm256_unpacklo_pd(a, b)), cast(avx._mm256_unpackhi_pd(a, b))),
                _ => (cast(avx._mm256_permute2f128_pd::<0x20>(a, b)), cast(avx._mm256_permute2f128_pd::<0x31>(a, b))),
            }
        }

        #[inline(always)]
        unsafe fn stream<V: Pod>(self, target: *mut V, vector: V) {
            // SAFETY: `self` proves AVX, and the caller the alignment.
            unsafe { _mm256_stream_pd(target.cast(), cast(vector)) }
        }

        #[inline(always)]
        unsafe fn load_first<V: Pod>(self, source: *const V, bytes: usize) -> V {
            let mask = self.avx2._mm256_cmpgt_epi32(cast([bytes as i32; 8]), cast([0, 4, 8, 12, 16, 20, 24, 28]));
            // SAFETY: `self` proves AVX, and the caller the bytes under the mask.
            cast(unsafe { _mm256_maskload_ps(source.cast(), mask) })
        }

        /// In pieces of 16, 8 and 4 bytes, since a masked store takes dozens of operations on AMD's CPUs up to Zen 3.
        #[inline(always)]
        unsafe fn store_first<V: Pod>(self, target: *mut V, bytes: usize, vector: V) {
            let [mut rest, high]: [__m128; 2] = cast(vector);
            // SAFETY: `self` proves AVX, and the pieces add up to the caller's bytes.
            unsafe {
                if bytes == size_of::<V>() {
                    return target.write_unaligned(vector);
                }
                if bytes & 16 != 0 {
                    _mm_storeu_ps(target.cast(), rest);
                    rest = high;
                }
                if bytes & 8 != 0 {
                    _mm_storeu_si64(target.byte_add(bytes & 16).cast(), cast(rest));
                    rest = _mm_movehl_ps(rest, rest);
                }
                if bytes & 4 != 0 {
                    _mm_storeu_si32(target.byte_add(bytes & 24).cast(), cast(rest));
                }
            }
        }
    }

    impl super::Isa for V4 {
        isa_shape!(1, Self::try_new(), Self::new_unchecked());

        #[inline(always)]
        fn exchange<V: Pod>(self, bytes: usize, a: V, b: V) -> (V, V) {
            let block = bytes as i32 / 4;
            let (mut low, mut high) = ([0; 16], [0; 16]);
            for word in 0..16 {
                low[word as usize] = if word & block == 0 { word } else { 16 + word - block };
                high[word as usize] = low[word as usize] + block;
            }
            let (avx512, a, b) = (self.avx512f, cast(a), cast(b));
            (
                cast(avx512._mm512_permutex2var_ps(a, cast(low), b)),
                cast(avx512._mm512_permutex2var_ps(a, cast(high), b)),
            )
        }

        #[inline(always)]
        unsafe fn stream<V: Pod>(self, target: *mut V, vector: V) {
            // SAFETY: `self` proves AVX-512, and the caller the alignment.
            unsafe { _mm512_stream_pd(target.cast(), cast(vector)) }
        }

        #[inline(always)]
        unsafe fn load_first<V: Pod>(self, source: *const V, bytes: usize) -> V {
            // SAFETY: `self` proves AVX-512, and the caller the bytes under the mask.
            cast(unsafe { _mm512_maskz_loadu_ps(((1u32 << (bytes / 4)) - 1) as u16, source.cast()) })
        }

        #[inline(always)]
        unsafe fn store_first<V: Pod>(self, target: *mut V, bytes: usize, vector: V) {
            // SAFETY: as for the load.
            unsafe { _mm512_mask_storeu_ps(target.cast(), ((1u32 << (bytes / 4)) - 1) as u16, cast(vector)) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {
    isa_shape!(4, Self::try_new(), Self::new_unchecked());

    #[inline(always)]
    fn exchange<V: Pod>(self, bytes: usize, a: V, b: V) -> (V, V) {
        use bytemuck::cast;
        use std::arch::aarch64::{vtrn1q_f32, vtrn1q_f64, vtrn2q_f32, vtrn2q_f64};
        // SAFETY: `self` proves NEON.
        unsafe {
            match bytes {
                4 => (cast(vtrn1q_f32(cast(a), cast(b))), cast(vtrn2q_f32(cast(a), cast(b)))),
                _ => (cast(vtrn1q_f64(cast(a), cast(b))), cast(vtrn2q_f64(cast(a), cast(b)))),
            }
        }
    }
}

/// Evaluates the expression with `$S` standing for the [`Isa`] of an instruction set, or gives `None` if the set
/// belongs to another architecture.
macro_rules! with_isa {
    ($set:expr, $S:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::spec::InstructionSet::Avx512 => {
                type $S = pulp::x86::V4;
                Some($body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::spec::InstructionSet::Avx2 => {
                type $S = pulp::x86::V3;
                Some($body)
            }
            #[cfg(target_arch = "aarch64")]
            $crate::spec::InstructionSet::Neon => {
                type $S = pulp::aarch64::Neon;
                Some($body)
            }
            $crate::spec::InstructionSet::Scalar => {
                type $S = pulp::Scalar;
                Some($body)
            }
            _ => None,
        }
    };
}

pub(crate) use with_isa;

/// Runs an `#[inline(always)]` closure with the instruction set enabled.
#[inline(always)]
pub(crate) fn vectorized<S: Isa, R>(simd: S, body: impl FnOnce() -> R) -> R {
    struct Body<F>(F);
    impl<R, F: FnOnce() -> R> pulp::WithSimd for Body<F> {
        type Output = R;

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) -> R {
            // With this in the frame, the compiler aligns the vectors that it spills, which else straddle cache lines.
            #[repr(align(64))]
            struct Aligned(#[expect(dead_code, reason = "it only takes room")] u8);
            let anchor = std::mem::MaybeUninit::<Aligned>::uninit();
            std::hint::black_box(&anchor);
            (self.0)()
        }
    }
    Simd::vectorize(simd, Body(body))
}

/// Orders streaming stores before later ones.
pub(crate) fn stream_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    }
}

/// Starts loading a cache line into the second-level cache.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
    let _ = address;
}

/// `f32` or `f64`, with its vector operations.
pub(crate) trait Real: Scalar + num_traits::Float + Default {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn sum<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn difference<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn product<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn fused<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, addend: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! real {
    ($type:ty, $vector:ident, $($name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $method:ident;)*) => {
        impl Real for $type {
            type Vector<S: Simd> = S::$vector;
            $(
                #[inline(always)]
                fn $name<S: Simd>(simd: S, $($argument: $kind),*) -> $result {
                    simd.$method($($argument),*)
                }
            )*
        }
    };
    ($type:ty, $v:ident: $splat:ident $add:ident $sub:ident $mul:ident $fused:ident) => {
        real!($type, $v,
            splat(value: Self) -> S::$v = $splat;
            sum(a: S::$v, b: S::$v) -> S::$v = $add;
            difference(a: S::$v, b: S::$v) -> S::$v = $sub;
            product(a: S::$v, b: S::$v) -> S::$v = $mul;
            fused(a: S::$v, b: S::$v, addend: S::$v) -> S::$v = $fused;
        );
    };
}

real!(f32, f32s: splat_f32s add_f32s sub_f32s mul_f32s mul_add_e_f32s);
real!(f64, f64s: splat_f64s add_f64s sub_f64s mul_f64s mul_add_e_f64s);

/// The most lanes that a pack has.
pub(crate) const MAX_LANES: usize = 16;

/// The same node or point of [`Pack::LANES`] elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pack<S: Isa, T: Real> {
    simd: S,
    vectors: S::Line<T::Vector<S>>,
}

impl<S: Isa, T: Real> Pack<S, T> {
    /// The lanes of one vector.
    pub(crate) const WIDTH: usize = size_of::<T::Vector<S>>() / size_of::<T>();
    pub(crate) const LANES: usize = Self::WIDTH * S::VECTORS;

    #[inline(always)]
    pub(crate) fn splat(simd: S, value: T) -> Self {
        Self { simd, vectors: S::repeat(T::splat(simd, value)) }
    }

    /// `self * factor + addend`
    #[inline(always)]
    pub(crate) fn mul_add(mut self, factor: Self, addend: Self) -> Self {
        for i in 0..S::VECTORS {
            self.vectors[i] = T::fused(self.simd, self.vectors[i], factor.vectors[i], addend.vectors[i]);
        }
        self
    }

    /// # Safety
    /// `source` holds a value for each lane.
    #[inline(always)]
    pub(crate) unsafe fn load(simd: S, source: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self { simd, vectors: unsafe { source.cast::<S::Line<T::Vector<S>>>().read_unaligned() } }
    }

    /// # Safety
    /// `target` has room for each lane.
    #[inline(always)]
    pub(crate) unsafe fn store(self, target: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { target.cast::<S::Line<T::Vector<S>>>().write_unaligned(self.vectors) }
    }

    /// # Safety
    /// `target` has room for each lane, and is aligned to the pack's size.
    #[inline(always)]
    pub(crate) unsafe fn stream(self, target: *mut T) {
        for i in 0..S::VECTORS {
            // SAFETY: the caller's promise.
            unsafe { self.simd.stream(target.cast::<T::Vector<S>>().add(i), self.vectors[i]) };
        }
    }
}

macro_rules! lanewise {
    ($trait:ident, $method:ident, $operation:ident) => {
        impl<S: Isa, T: Real> $trait for Pack<S, T> {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for i in 0..S::VECTORS {
                    self.vectors[i] = T::$operation(self.simd, self.vectors[i], other.vectors[i]);
                }
                self
            }
        }
    };
}

lanewise!(Add, add, sum);
lanewise!(Sub, sub, difference);
lanewise!(Mul, mul, product);
