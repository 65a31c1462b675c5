//! Restrictions on their own.

use std::hint::cold_path;
use std::ops::Range;

use super::simd::Real;
use super::threads::{BYTES_PER_THREAD, Threads};
use crate::error::Result;
use crate::spec::{Motion, Transfer};

/// Stands for choices that are known only at run time.
const UNUSUAL: u8 = u8::MAX;

/// The values that a plain gather moves at once.
const GROUP: usize = 4;

/// Each `i8` as a number, which is quicker to look up than to convert.
static FACTORS: [f64; 256] = {
    let (mut table, mut byte) = ([0.0; 256], 0);
    while byte < table.len() {
        table[byte] = byte as i8 as f64;
        byte += 1;
    }
    table
};

/// A transfer with its arrays. A copy of it cannot alias them, and so stays in registers.
#[derive(Clone, Copy)]
struct Arrays<T> {
    transfer: Transfer,
    nodes: *mut T,
    elements: *mut T,
}

// SAFETY: each target belongs to one element or row, and so to one thread.
unsafe impl<T> Sync for Arrays<T> {}

/// Element by element, one thread makes the same sums as fast as two would by rows. Each value is read and written.
pub(super) fn in_order_bytes(threads: &Threads) -> usize {
    if threads.count() > 2 { 3 * BYTES_PER_THREAD / 2 } else { usize::MAX }
}

/// # Safety
/// As for [`Backend::transfer`](crate::backend::Backend::transfer).
pub(super) unsafe fn transfer<T: Real>(
    threads: &Threads,
    transfer: &Transfer,
    nodes: *mut u8,
    elements: *mut u8,
) -> Result<()> {
    let (&Transfer { motion, shape, .. }, nodes, elements) = (transfer, nodes.cast::<T>(), elements.cast());
    let arrays = &Arrays { transfer: *transfer, nodes, elements };
    let bytes = 2 * shape.elements * shape.size * shape.components * size_of::<T>();
    let split = |items: usize, work: &(dyn Fn(Range<usize>) + Sync)| {
        threads.split(items, threads.parts(items, bytes), |_, range| work(range))
    };
    // SAFETY: the caller promises the arrays and the rows.
    unsafe {
        match motion {
            Motion::AddInOrder => threads.split(shape.elements, 1, |_, range| arrays.by_elements(range)),
            Motion::Gather | Motion::Scatter => split(shape.elements, &|range| arrays.by_elements(range)),
            Motion::Sum(rows) => split(rows.count, &|range| arrays.by_rows(range)),
        }
    }
}

/// Every method requires the promises of [`transfer`], and arguments within the shape.
impl<T: Real> Arrays<T> {
    #[inline(always)]
    fn on_element(&self, element: usize, component: usize, node: usize) -> *mut T {
        let strides = self.transfer.element_strides;
        self.elements.wrapping_add(element * strides.element + component * strides.component + node * strides.entry)
    }

    /// A row of the element's orientation, or a column, times the values before, at and after the node.
    #[inline(always)]
    unsafe fn oriented(&self, element: usize, node: usize, transposed: bool, values: [T; 3]) -> T {
        let size = self.transfer.shape.size;
        // SAFETY: there is a row for each node. Those at an element's ends are zero where they would leave it.
        let row = |node: usize| unsafe { *self.transfer.orientation.add(element * size + node) };
        let [before, own, after, _] = row(node);
        let factors = match transposed {
            false => [before, own, after],
            true => {
                [if node > 0 { row(node - 1)[2] } else { 0 }, own, if node + 1 < size { row(node + 1)[0] } else { 0 }]
            }
        };
        let factor = |side: usize| T::narrow(FACTORS[usize::from(factors[side].cast_unsigned())].into());
        let term = |side: usize| factor(side) * values[side];
        let sum = term(0) + term(1) + term(2);
        if !sum.is_nan() {
            return sum;
        }
        // A value whose factor is zero must not count, even if it is not finite.
        cold_path();
        (0..3).filter(|&side| factors[side] != 0).fold(T::zero(), |sum, side| sum + term(side))
    }

    unsafe fn by_elements(self, elements: Range<usize>) {
        let Transfer { motion, add, offsets, orientation, element_strides, .. } = self.transfer;
        // SAFETY: the requirements are this method's. The usual cases get loops that decide nothing.
        unsafe {
            let choices = [matches!(motion, Motion::Gather), add, offsets.is_null(), !orientation.is_null()];
            macro_rules! usual {
                ($($bits:literal)*) => {
                    match choices.iter().fold(0, |bits, &choice| 2 * bits + u8::from(choice)) {
                        $($bits if element_strides.entry == 1 => self.move_values::<$bits>(elements, choices),)*
                        _ => self.move_values::<UNUSUAL>(elements, choices),
                    }
                };
            }
            usual!(0b1000 0b1010 0b1001 0b0100 0b0110 0b0101 0b0010)
        }
    }

    /// `BITS` holds the choices, if an element's nodes are neighbours.
    #[inline(never)]
    unsafe fn move_values<const BITS: u8>(self, elements: Range<usize>, choices: [bool; 4]) {
        let Transfer { shape, offsets, node_strides: strides, element_strides, .. } = self.transfer;
        let ([gathers, adds, is_strided, is_oriented], step) = match BITS {
            UNUSUAL => (choices, element_strides.entry),
            _ => ([BITS & 8 > 0, BITS & 4 > 0, BITS & 2 > 0, BITS & 1 > 0], 1),
        };
        for element in elements {
            for component in 0..shape.components {
                let own = self.on_element(element, component, 0);
                let first = self.nodes.wrapping_add(element * strides.element + component * strides.component);
                // SAFETY: the offsets were checked, and both arrays hold what they and the strides reach.
                unsafe {
                    let ends = |node: usize| {
                        let offset = if is_strided {
                            node * strides.entry
                        } else {
                            *offsets.add(element * shape.size + node) as usize
                        };
                        let (own, shared) = (own.add(node * step), first.add(offset));
                        if gathers { (shared, own) } else { (own, shared) }
                    };
                    let mut window = [if is_oriented { *ends(0).0 } else { T::zero() }; 3];
                    // Values that are all read before any is written can share a store.
                    let grouped = if BITS == 0b1000 { shape.size / GROUP * GROUP } else { 0 };
                    for node in (0..grouped / GROUP).map(|group| group * GROUP) {
                        *own.add(node).cast::<[T; GROUP]>() = std::array::from_fn(|index| *ends(node + index).0);
                    }
                    for node in grouped..shape.size {
                        let (source, target) = ends(node);
                        let value = if is_oriented {
                            window = [window[1], window[2], *ends((node + 1).min(shape.size - 1)).0];
                            self.oriented(element, node, !gathers, window)
                        } else {
                            *source
                        };
                        *target = if adds { *target + value } else { value };
                    }
                }
            }
        }
    }

    unsafe fn by_rows(self, range: Range<usize>) {
        let Transfer { motion: Motion::Sum(rows), add, shape, node_strides, .. } = self.transfer else {
            unreachable!("it sums")
        };
        // SAFETY: the rows list places among the elements, and if the nodes are listed, each row has one.
        unsafe {
            for row in range {
                let offset = if rows.nodes.is_null() { row } else { *rows.nodes.add(row) as usize };
                for component in 0..shape.components {
                    let term = |index: u32| {
                        let (place, size) = (*rows.places.add(index as usize), shape.size as u32);
                        let (element, node) = ((place / size) as usize, (place % size) as usize);
                        let value = |node: usize| *self.on_element(element, component, node.min(shape.size - 1));
                        match self.transfer.orientation.is_null() {
                            true => value(node),
                            false => {
                                self.oriented(element, node, true, [node.saturating_sub(1), node, node + 1].map(value))
                            }
                        }
                    };
                    let target = self.nodes.add(offset + component * node_strides.component);
                    let terms = (*rows.starts.add(row)..*rows.starts.add(row + 1)).map(term);
                    *target = terms.fold(if add { *target } else { T::zero() }, |sum, term| sum + term);
                }
            }
        }
    }
}
