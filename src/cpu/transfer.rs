//! Restrictions on their own.

use std::ops::Range;

use super::simd::Real;
use super::threads::Threads;
use crate::error::Result;
use crate::spec::{Motion, Rows, Transfer};

/// A transfer with its arrays. A copy of it cannot alias them, and so stays in registers.
#[derive(Clone, Copy)]
struct Arrays<T> {
    transfer: Transfer,
    nodes: *mut T,
    elements: *mut T,
}

// SAFETY: each target belongs to one element or row, and so to one thread.
unsafe impl<T> Sync for Arrays<T> {}

/// # Safety
/// As for [`Backend::transfer`](crate::backend::Backend::transfer).
pub(super) unsafe fn transfer<T: Real>(
    threads: &Threads,
    transfer: &Transfer,
    nodes: *mut u8,
    elements: *mut u8,
) -> Result<()> {
    let (&Transfer { motion, add, shape, .. }, nodes, elements) = (transfer, nodes.cast::<T>(), elements.cast());
    let arrays = &Arrays { transfer: *transfer, nodes, elements };
    let bytes = 2 * shape.elements * shape.size * shape.components * size_of::<T>();
    // SAFETY: the caller promises the arrays and the rows.
    unsafe {
        let Motion::Sum(rows) = motion else {
            let parts = threads.parts(shape.elements, bytes);
            return threads.split(shape.elements, parts, |_, range| arrays.by_elements(range, add));
        };
        let parts = threads.parts(rows.count, bytes);
        if parts > 2 {
            return threads.split(rows.count, parts, |_, range| arrays.by_rows(range));
        }
        // Element by element, one thread makes the same sums as fast as two would by rows.
        if !add {
            arrays.each_sum(&rows, 0..rows.count, |_, _, target| *target = T::zero());
        }
        arrays.by_elements(0..shape.elements, true);
    }
    Ok(())
}

/// Every method requires the promises of [`transfer`], and arguments within the shape.
impl<T: Real> Arrays<T> {
    #[inline(always)]
    fn on_element(&self, element: usize, component: usize, node: usize) -> *mut T {
        let strides = self.transfer.element_strides;
        self.elements.wrapping_add(element * strides.element + component * strides.component + node * strides.entry)
    }

    /// A row of the element's orientation, or a column, times the values that it meets.
    #[inline(always)]
    unsafe fn oriented(&self, element: usize, node: usize, transposed: bool, value: impl Fn(usize) -> T) -> T {
        let Transfer { orientation, shape, .. } = self.transfer;
        if orientation.is_null() {
            return value(node);
        }
        let term = |other: usize| {
            let (row, side) = if transposed { (other, node + 1 - other) } else { (node, other + 1 - node) };
            // SAFETY: there is a row for each node.
            let factor = unsafe { (*orientation.add(element * shape.size + row))[side] };
            if factor == 0 { T::zero() } else { T::narrow(f64::from(factor).into()) * value(other) }
        };
        (node.saturating_sub(1)..shape.size.min(node + 2)).map(term).fold(T::zero(), |sum, term| sum + term)
    }

    unsafe fn by_elements(self, elements: Range<usize>, adds: bool) {
        let Transfer { motion, offsets, orientation, .. } = self.transfer;
        let plain = Self { transfer: Transfer { orientation: std::ptr::null(), ..self.transfer }, ..self };
        // SAFETY: the requirements are this method's. The usual cases get loops that decide nothing.
        unsafe {
            match (orientation.is_null(), matches!(motion, Motion::Gather), adds, offsets.is_null()) {
                (true, true, false, false) => plain.move_values(elements, [true, false, false]),
                (true, true, false, true) => plain.move_values(elements, [true, false, true]),
                (true, false, true, false) => plain.move_values(elements, [false, true, false]),
                (true, false, true, true) => plain.move_values(elements, [false, true, true]),
                (true, false, false, true) => plain.move_values(elements, [false, false, true]),
                (_, gathers, _, is_strided) => self.move_values(elements, [gathers, adds, is_strided]),
            }
        }
    }

    #[inline(always)]
    unsafe fn move_values(self, elements: Range<usize>, [gathers, adds, is_strided]: [bool; 3]) {
        let Transfer { shape, offsets, node_strides: strides, .. } = self.transfer;
        for (element, component) in elements.flat_map(|element| (0..shape.components).map(move |own| (element, own))) {
            let own = |node: usize| self.on_element(element, component, node);
            // SAFETY: the offsets were checked, and both arrays hold what they and the strides reach.
            unsafe {
                let shared = |node: usize| {
                    let offset = match is_strided {
                        true => element * strides.element + node * strides.entry,
                        false => *offsets.add(element * shape.size + node) as usize,
                    };
                    self.nodes.add(offset + component * strides.component)
                };
                for node in 0..shape.size {
                    let (target, value) = match gathers {
                        true => (own(node), self.oriented(element, node, false, |node| *shared(node))),
                        false => (shared(node), self.oriented(element, node, true, |node| *own(node))),
                    };
                    *target = if adds { *target + value } else { value };
                }
            }
        }
    }

    /// Gives the row, the component and the entry of each sum.
    #[inline(always)]
    unsafe fn each_sum(self, rows: &Rows, range: Range<usize>, visit: impl Fn(usize, usize, *mut T)) {
        for row in range {
            // SAFETY: if the nodes are listed, each row has one.
            let offset = if rows.nodes.is_null() { row } else { unsafe { *rows.nodes.add(row) as usize } };
            for component in 0..self.transfer.shape.components {
                visit(
                    row,
                    component,
                    self.nodes.wrapping_add(offset + component * self.transfer.node_strides.component),
                );
            }
        }
    }

    unsafe fn by_rows(self, range: Range<usize>) {
        let Transfer { motion: Motion::Sum(rows), add, shape, .. } = self.transfer else { unreachable!("it sums") };
        // SAFETY: the rows list places among the elements.
        unsafe {
            self.each_sum(&rows, range, |row, component, target| {
                let term = |index: u32| {
                    let (place, size) = (*rows.places.add(index as usize), shape.size as u32);
                    let (element, node) = ((place / size) as usize, (place % size) as usize);
                    self.oriented(element, node, true, |node| *self.on_element(element, component, node))
                };
                let terms = (*rows.starts.add(row)..*rows.starts.add(row + 1)).map(term);
                *target = terms.fold(if add { *target } else { T::zero() }, |sum, term| sum + term);
            });
        }
    }
}
