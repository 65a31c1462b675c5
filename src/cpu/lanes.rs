//! Moving elements between the caller's layout and the lanes of packs.

use super::simd::{Isa, MAX_LANES, Pack, Real, prefetch, vectorized};
use crate::spec::Strides;

/// One field of consecutive elements in the caller's array, and room for it as `[pack][entry]`.
#[derive(Clone, Copy)]
pub(super) struct Staging<T> {
    pub(super) array: *mut T,
    pub(super) strides: Strides,
    pub(super) elements: usize,
    pub(super) entries: usize,
    pub(super) packs: *mut T,
    /// If not zero, a gather of contiguous elements prefetches the values this much further on.
    pub(super) ahead: usize,
}

/// Safe to call if the instruction set is present, and the array and the packs are as described.
pub(super) type StageFn<T> = unsafe fn(&Staging<T>);

/// From the array to the packs. Unused lanes become zero.
pub(super) const GATHER: u8 = 0;
/// From the packs to the array.
pub(super) const SCATTER: u8 = 1;
/// From the packs to the array, adding.
pub(super) const SCATTER_ADD: u8 = 2;

/// # Safety
/// See [`StageFn`].
pub(super) unsafe fn stage<S: Isa, T: Real, const MOVE: u8>(staging: &Staging<T>) {
    // SAFETY: `StageFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let Staging { array, strides, elements, entries, packs, .. } = *staging;
            let lanes = Pack::<S, T>::LANES;
            for first in (0..elements).step_by(lanes) {
                let (array, packs) = (array.wrapping_add(first * strides.element), packs.wrapping_add(first * entries));
                let pack = Staging { array, elements: lanes.min(elements - first), packs, ..*staging };
                // SAFETY: this pack's part of the array and of the packs exists.
                unsafe {
                    if pack.elements == lanes && strides.element == 1 {
                        move_by_packs::<S, T, MOVE>(simd, pack);
                    } else if MOVE == GATHER && strides.entry == 0 {
                        move_by_values::<S, T, MOVE>(simd, Staging { entries: 1, ..pack });
                        let repeated = Pack::load(simd, packs);
                        for entry in 1..entries {
                            repeated.store(packs.add(entry * lanes));
                        }
                    } else if pack.elements == lanes && strides.entry == 1 {
                        move_by_blocks::<S, T, MOVE>(simd, pack);
                    } else {
                        move_by_values::<S, T, MOVE>(simd, pack);
                    }
                }
            }
        },
    );
}

/// Copies that many entries from the first array to the second. Safe to call if the instruction set is present,
/// a pack is a cache line, and the arrays are disjoint.
pub(super) type StreamFn<T> = unsafe fn(*const T, *mut T, usize);

/// Copies with every whole cache line bypassing the caches.
///
/// # Safety
/// See [`StreamFn`].
pub(super) unsafe fn stream<S: Isa, T: Real>(source: *const T, target: *mut T, len: usize) {
    let lanes = Pack::<S, T>::LANES;
    let head = target.align_offset(size_of::<Pack<S, T>>()).min(len);
    let tail = len - (len - head) % lanes;
    // SAFETY: `StreamFn` requires the instruction set and the arrays, and the packs after the head are aligned.
    unsafe {
        let simd = S::assume();
        target.copy_from_nonoverlapping(source, head);
        vectorized(
            simd,
            #[inline(always)]
            move || {
                for index in (head..tail).step_by(lanes) {
                    Pack::load(simd, source.add(index)).stream(target.add(index));
                }
            },
        );
        target.add(tail).copy_from_nonoverlapping(source.add(tail), len - tail);
    }
}

/// # Safety
/// As for [`StageFn`], with one pack's elements or fewer.
#[inline(always)]
unsafe fn move_by_values<S: Isa, T: Real, const MOVE: u8>(simd: S, staging: Staging<T>) {
    let Staging { array, strides, elements, entries, packs, .. } = staging;
    let lanes = Pack::<S, T>::LANES;
    // SAFETY: every index is within the elements and entries that the caller promises.
    unsafe {
        if MOVE == GATHER {
            for entry in 0..entries {
                Pack::splat(simd, T::zero()).store(packs.add(entry * lanes));
            }
        }
        for lane in 0..elements {
            for entry in 0..entries {
                let value = array.add(lane * strides.element + entry * strides.entry);
                let slot = packs.add(entry * lanes + lane);
                match MOVE {
                    GATHER => *slot = *value,
                    SCATTER => *value = *slot,
                    _ => *value = *value + *slot,
                }
            }
        }
    }
}

/// # Safety
/// As for [`StageFn`], with exactly one pack's elements, side by side.
#[inline(always)]
unsafe fn move_by_packs<S: Isa, T: Real, const MOVE: u8>(simd: S, staging: Staging<T>) {
    for entry in 0..staging.entries {
        // SAFETY: the entry exists for each lane.
        unsafe {
            let (values, pack) =
                (staging.array.add(entry * staging.strides.entry), staging.packs.add(entry * Pack::<S, T>::LANES));
            match MOVE {
                GATHER => Pack::load(simd, values).store(pack),
                SCATTER => Pack::load(simd, pack).store(values),
                _ => (Pack::load(simd, values) + Pack::load(simd, pack)).store(values),
            }
        }
    }
}

/// Transposes square blocks in registers.
///
/// # Safety
/// As for [`StageFn`], with exactly one pack's elements, each contiguous.
#[inline(always)]
unsafe fn move_by_blocks<S: Isa, T: Real, const MOVE: u8>(simd: S, staging: Staging<T>) {
    let (width, entries) = (Pack::<S, T>::WIDTH, staging.entries);
    let (whole, rest) = (entries - entries % width, entries % width);
    // SAFETY: each block lies within the entries.
    unsafe {
        for block in 0..entries / width {
            move_block::<S, T, MOVE>(simd, staging, block * width, width);
        }
        if rest > 0 && whole > 0 && MOVE != SCATTER_ADD {
            // Moving some entries twice is cheaper than masking.
            move_block::<S, T, MOVE>(simd, staging, entries - width, width);
        } else if rest > 0 {
            move_block::<S, T, MOVE>(simd, staging, whole, rest);
        }
    }
}

/// # Safety
/// As for [`move_by_blocks`]; the `count` entries from `first` exist, and fit one vector.
#[inline(always)]
unsafe fn move_block<S: Isa, T: Real, const MOVE: u8>(simd: S, staging: Staging<T>, first: usize, count: usize) {
    let (width, lanes) = (Pack::<S, T>::WIDTH, Pack::<S, T>::LANES);
    for vector in 0..S::VECTORS {
        let row = |i: usize| staging.array.wrapping_add((vector * width + i) * staging.strides.element + first);
        let column = |i: usize| staging.packs.wrapping_add((first + i) * lanes + vector * width).cast::<T::Vector<S>>();
        if MOVE == GATHER && staging.ahead > 0 {
            (0..width).for_each(|i| prefetch(row(i).wrapping_add(staging.ahead).cast()));
        }
        let mut block = [T::splat(simd, T::zero()); MAX_LANES];
        // SAFETY: there are `width` rows of `count` entries, and `count` columns of `width` lanes.
        unsafe {
            for (i, slot) in block[..width].iter_mut().enumerate() {
                if MOVE == GATHER {
                    *slot = load_row(simd, row(i), count);
                } else if i < count {
                    *slot = column(i).read_unaligned();
                }
            }
            transpose::<S, T>(simd, &mut block);
            for (i, &values) in block[..width].iter().enumerate() {
                match MOVE {
                    GATHER if i < count => column(i).write_unaligned(values),
                    GATHER => {}
                    SCATTER => store_row(simd, row(i), count, values),
                    _ => store_row(simd, row(i), count, T::sum(simd, values, load_row(simd, row(i), count))),
                }
            }
        }
    }
}

#[inline(always)]
fn transpose<S: Isa, T: Real>(simd: S, block: &mut [T::Vector<S>; MAX_LANES]) {
    let width = Pack::<S, T>::WIDTH;
    macro_rules! rounds {
        ($($distance:literal)*) => {$(
            if $distance < width {
                for pair in 0..width / 2 {
                    let i = pair + pair / $distance * $distance;
                    (block[i], block[i + $distance]) = simd.exchange($distance * size_of::<T>(), block[i], block[i + $distance]);
                }
            }
        )*};
    }
    rounds!(1 2 4 8);
}

/// # Safety
/// `row` has `count` entries.
#[inline(always)]
unsafe fn load_row<S: Isa, T: Real>(simd: S, row: *const T, count: usize) -> T::Vector<S> {
    // SAFETY: both read `count` entries.
    unsafe {
        match count == Pack::<S, T>::WIDTH {
            true => row.cast::<T::Vector<S>>().read_unaligned(),
            false => T::load_part(simd, std::slice::from_raw_parts(row, count)),
        }
    }
}

/// # Safety
/// `row` has `count` entries, which no other thread touches.
#[inline(always)]
unsafe fn store_row<S: Isa, T: Real>(simd: S, row: *mut T, count: usize, values: T::Vector<S>) {
    // SAFETY: both write `count` entries.
    unsafe {
        match count == Pack::<S, T>::WIDTH {
            true => row.cast::<T::Vector<S>>().write_unaligned(values),
            false => T::store_part(simd, std::slice::from_raw_parts_mut(row, count), values),
        }
    }
}
