//! Kernels that depend on a call's sizes.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::Context;
use crate::error::Result;

/// The latest values by their keys, the oldest first, each with whether a graph may replay it.
///
/// `KEPT` does not count those that a graph has recorded.
pub(crate) struct Recent<K, V, const KEPT: usize = 4>(Mutex<Vec<(K, Arc<V>, bool)>>);

impl<K, V, const KEPT: usize> Default for Recent<K, V, KEPT> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V, const KEPT: usize> Recent<K, V, KEPT> {
    pub(crate) fn get(&self, context: &Context, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<Arc<V>> {
        let mut all = self.0.lock();
        let (key, value, is_recorded) = match all.iter().position(|(other, ..)| *other == key) {
            Some(index) => all.remove(index),
            None => make(&key).map(|value| (key, Arc::new(value), false))?,
        };
        let is_recorded = is_recorded || context.is_capturing();
        all.push((key, value.clone(), is_recorded));
        let mut unrecorded = (0..all.len()).rev().filter(|&index| !all[index].2);
        if let Some(oldest) = unrecorded.nth(KEPT) {
            all.remove(oldest);
        }
        Ok(value)
    }
}
