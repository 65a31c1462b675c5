//! Moving elements between the caller's layout and the lanes of packs.

use super::simd::{Isa, MAX_LANES, Pack, Real, prefetch, vectorized};
use crate::spec::Strides;

/// Some components of consecutive elements in the caller's array, and room for each as `[pack][entry]`.
#[derive(Clone, Copy)]
pub(super) struct Staging<T> {
    pub(super) array: *mut T,
    pub(super) strides: Strides,
    pub(super) elements: usize,
    pub(super) entries: usize,
    pub(super) components: usize,
    pub(super) packs: *mut T,
    /// From one component's packs to the next's.
    pub(super) room: usize,
    /// If not zero, a gather of contiguous elements prefetches the values this much further on.
    pub(super) ahead: usize,
}

/// Safe to call if the instruction set is present, and the array and the packs are as described.
pub(super) type StageFn<T> = unsafe fn(&Staging<T>);

/// From the array to the packs. Spare lanes repeat the first element, on which a function cannot fail.
pub(super) const GATHER: u8 = 0;
/// From the packs to the array.
pub(super) const SCATTER: u8 = 1;
/// From the packs to the array, adding.
pub(super) const SCATTER_ADD: u8 = 2;

/// # Safety
/// See [`StageFn`].
pub(super) unsafe fn stage<S: Isa, T: Real, const MOVE: u8>(staging: &Staging<T>) {
    let own @ Staging { array, strides, elements, entries, components, packs, room, .. } = *staging;
    // SAFETY: `StageFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    // Each way is a function of its own, whose set-up the others do not pay for.
    macro_rules! each_pack {
        ($move:ident) => {
            vectorized(
                simd,
                #[inline(always)]
                move || {
                    let lanes = Pack::<S, T>::LANES;
                    for component in 0..components {
                        let pack = |first: usize, elements: usize| Staging {
                            array: array.wrapping_add(component * strides.component + first * strides.element),
                            packs: packs.wrapping_add(component * room + first * entries),
                            elements,
                            ..own
                        };
                        // SAFETY: each pack's part of the array and of the packs exists.
                        unsafe {
                            // Full packs have code of their own, which need not look for spare lanes.
                            for index in 0..elements / lanes {
                                $move::<S, T, MOVE>(simd, pack(index * lanes, lanes));
                            }
                            if let rest @ 1.. = elements % lanes {
                                $move::<S, T, MOVE>(simd, pack(elements - rest, rest));
                            }
                        }
                    }
                },
            )
        };
    }
    if Pack::<S, T>::LANES > 1 && strides.entry == 1 && strides.element != 1 {
        each_pack!(move_by_blocks)
    } else {
        each_pack!(move_pack)
    }
}

/// # Safety
/// As for [`StageFn`], with one component of one pack's elements or fewer.
#[inline(always)]
unsafe fn move_pack<S: Isa, T: Real, const MOVE: u8>(simd: S, pack: Staging<T>) {
    let (Staging { array, strides, entries, packs, .. }, lanes) = (pack, Pack::<S, T>::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        if lanes == 1 && strides.entry == 1 && MOVE != SCATTER_ADD {
            let (from, to) = if MOVE == GATHER { (array, packs) } else { (packs, array) };
            to.copy_from_nonoverlapping(from, entries);
        } else if pack.elements == lanes && strides.element == 1 {
            move_by_packs::<S, T, MOVE>(simd, pack);
        } else if MOVE == GATHER && strides.entry == 0 {
            move_by_values::<S, T, MOVE>(Staging { entries: 1, ..pack });
            let repeated = Pack::load(simd, packs);
            for entry in 1..entries {
                repeated.store(packs.add(entry * lanes));
            }
        } else {
            move_by_values::<S, T, MOVE>(pack);
        }
    }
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
/// As for [`move_pack`].
#[inline(always)]
unsafe fn move_by_values<S: Isa, T: Real, const MOVE: u8>(staging: Staging<T>) {
    let Staging { array, strides, elements, entries, packs, .. } = staging;
    let lanes = Pack::<S, T>::LANES;
    // SAFETY: every index is within the elements and entries that the caller promises.
    unsafe {
        for lane in 0..if MOVE == GATHER { lanes } else { elements } {
            for entry in 0..entries {
                let value = array.add(if lane < elements { lane * strides.element } else { 0 } + entry * strides.entry);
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
/// As for [`move_pack`], with elements that are each contiguous.
#[inline(always)]
unsafe fn move_by_blocks<S: Isa, T: Real, const MOVE: u8>(simd: S, staging: Staging<T>) {
    let Staging { array, strides, elements, entries, packs, ahead, .. } = staging;
    let (width, lanes) = (Pack::<S, T>::WIDTH, Pack::<S, T>::LANES);
    let mut rows = [array; MAX_LANES];
    for (lane, row) in rows[..lanes].iter_mut().enumerate() {
        *row = array.wrapping_add(if lane < elements { lane * strides.element } else { 0 });
    }
    macro_rules! block {
        ($first:expr, $count:expr) => {{
            let first = $first;
            if MOVE == GATHER && ahead > 0 {
                rows[..lanes].iter().for_each(|row| prefetch(row.wrapping_add(first + ahead).cast()));
            }
            let (row, pack) =
                (|lane: usize| rows[lane].wrapping_add(first), |entry| packs.wrapping_add((first + entry) * lanes));
            // SAFETY: each block lies within the entries.
            unsafe { move_block::<S, T, MOVE>(simd, row, elements, pack, $count) }
        }};
    }
    // Moving some entries twice is cheaper than masking.
    let is_masked = entries < width || MOVE == SCATTER_ADD;
    for index in 0..if is_masked { entries / width } else { entries.div_ceil(width) } {
        block!((index * width).min(entries - width), width);
    }
    if is_masked && entries % width > 0 {
        block!(entries - entries % width, entries % width);
    }
}

/// Moves a row of `count` values for each lane to or from `count` packs. Only the `used` lanes' rows are written.
///
/// # Safety
/// The rows and the packs exist, and a row fits one vector.
#[inline(always)]
pub(super) unsafe fn move_block<S: Isa, T: Real, const MOVE: u8>(
    simd: S,
    row: impl Fn(usize) -> *mut T,
    used: usize,
    pack: impl Fn(usize) -> *mut T,
    count: usize,
) {
    let width = Pack::<S, T>::WIDTH;
    for first in (0..S::VECTORS).map(|vector| vector * width) {
        let (row, column) = (|i: usize| row(first + i), |i: usize| pack(i).wrapping_add(first).cast::<T::Vector<S>>());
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
                    SCATTER if first + i < used => store_row(simd, row(i), count, values),
                    SCATTER_ADD if first + i < used => {
                        store_row(simd, row(i), count, T::sum(simd, values, load_row(simd, row(i), count)))
                    }
                    _ => {}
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
            false => simd.load_first(row.cast(), count * size_of::<T>()),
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
            false => simd.store_first(row.cast(), count * size_of::<T>(), values),
        }
    }
}
