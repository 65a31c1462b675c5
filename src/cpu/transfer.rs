//! Restrictions on their own.

use super::simd::Real;
use super::threads::{Shared, Threads};
use crate::error::Result;
use crate::spec::{Motion, OrientationRow, Transfer};

/// # Safety
/// As for [`Backend::transfer`](crate::backend::Backend::transfer).
pub(super) unsafe fn transfer<T: Real>(
    threads: &Threads,
    transfer: &Transfer,
    nodes: *mut u8,
    elements: *mut u8,
) -> Result<()> {
    let Transfer { motion, add, shape, node_strides, element_strides, .. } = *transfer;
    let (nodes, elements, offsets) =
        (Shared::<T>::new(nodes), Shared::<T>::new(elements), Shared::<u32>::new(transfer.offsets.cast()));
    let on_element = |element, component, node| {
        elements.at(element * element_strides.element
            + component * element_strides.component
            + node * element_strides.entry)
    };
    // SAFETY: each target is within its array, and belongs to one element or row, and so to one thread.
    let store = |target: *mut T, value: T| unsafe { *target = if add { *target + value } else { value } };
    let orientation = Shared::<OrientationRow>::new(transfer.orientation.cast());
    // A row of the element's matrix, or a column, times the values that it meets.
    let oriented = |element: usize, node: usize, transposed: bool, value: &dyn Fn(usize) -> T| {
        let term = |other: usize| {
            let (row, side) = if transposed { (other, node + 1 - other) } else { (node, other + 1 - node) };
            // SAFETY: the caller promises a row for each node.
            let factor = unsafe { (*orientation.at(element * shape.size + row))[side] };
            if factor == 0 { T::zero() } else { T::narrow(f64::from(factor).into()) * value(other) }
        };
        (node.saturating_sub(1)..shape.size.min(node + 2)).map(term).fold(T::zero(), |sum, term| sum + term)
    };
    let is_oriented = !transfer.orientation.is_null();
    let scattered = |element: usize, component: usize, node: usize| {
        // SAFETY: the caller promises the elements' values.
        let own = |node: usize| unsafe { *on_element(element, component, node) };
        if is_oriented { oriented(element, node, true, &own) } else { own(node) }
    };
    let bytes = 2 * shape.elements * shape.size * shape.components * size_of::<T>();

    let Motion::Sum(rows) = motion else {
        let gathers = matches!(motion, Motion::Gather);
        return threads.split(shape.elements, threads.parts(shape.elements, bytes), |_, range| {
            for (element, component) in
                range.flat_map(|element| (0..shape.components).map(move |component| (element, component)))
            {
                let shared = |node: usize| {
                    let offset = match offsets.at(0).is_null() {
                        true => element * node_strides.element + node * node_strides.entry,
                        // SAFETY: the caller promises the offsets.
                        false => unsafe { *offsets.at(element * shape.size + node) as usize },
                    };
                    nodes.at(offset + component * node_strides.component)
                };
                // SAFETY: the caller promises the node vector.
                let value = |node: usize| unsafe { *shared(node) };
                for node in 0..shape.size {
                    match (gathers, is_oriented) {
                        (true, true) => {
                            store(on_element(element, component, node), oriented(element, node, false, &value))
                        }
                        (true, false) => store(on_element(element, component, node), value(node)),
                        (false, _) => store(shared(node), scattered(element, component, node)),
                    }
                }
            }
        });
    };
    let [offsets, starts, places] =
        [rows.nodes, rows.starts, rows.places].map(|array| Shared::<u32>::new(array.cast()));
    threads.split(rows.count, threads.parts(rows.count, bytes), |_, range| {
        for (row, component) in range.flat_map(|row| (0..shape.components).map(move |component| (row, component))) {
            // SAFETY: the caller promises the rows and both arrays.
            unsafe {
                let offset = if offsets.at(0).is_null() { row } else { *offsets.at(row) as usize };
                let (places, size) =
                    ((*starts.at(row)..*starts.at(row + 1)).map(|index| *places.at(index as usize)), shape.size as u32);
                let sum = places.fold(T::zero(), |sum, place| {
                    sum + scattered((place / size) as usize, component, (place % size) as usize)
                });
                store(nodes.at(offset + component * node_strides.component), sum);
            }
        }
    })
}
