//! Launches that come again and again in one order, which a driver may start as one.

use std::sync::Arc;

use smallvec::SmallVec;

use super::runtime::{Loaded, Runtime};
use super::source::{Arguments, Words};
use super::{Driver, Launch, Queued};
use crate::backend::Memo;
use crate::error::Result;

/// One launch of a kernel.
pub(super) struct Call<D: Driver> {
    pub(super) function: Arc<Loaded<D>>,
    pub(super) launch: Launch,
    /// All but the first block.
    pub(super) words: Words,
    /// As [`Queued::after`].
    pub(super) after: Option<usize>,
}

/// The driver's memo, before the kernels that it may refer to.
struct Known<D: Driver> {
    memo: Memo,
    calls: Vec<(Arc<Loaded<D>>, Option<usize>)>,
}

impl<D: Driver> Known<D> {
    fn has(&self, calls: &[Call<D>]) -> bool {
        let given = calls.iter().map(|call| (Arc::as_ptr(&call.function), call.after));
        self.calls.iter().map(|(function, after)| (Arc::as_ptr(function), *after)).eq(given)
    }
}

/// Queues the calls, as [`Driver::launch_together`] does.
///
/// # Safety
/// Each kernel stays within valid memory, given its arguments and blocks.
pub(super) unsafe fn launch<D: Driver>(runtime: &Runtime<D>, calls: &mut [Call<D>], memo: &mut Memo) -> Result<()> {
    let (stream, driver) = (runtime.stream(), &runtime.driver);
    let is_capturing = runtime.is_recording(stream);
    let known = memo.as_mut().and_then(|memo| memo.downcast_mut::<Known<D>>());
    let Some(known) = known.filter(|known| !is_capturing && known.has(calls)) else {
        // Making a graph pays only for kernels that come again.
        if !is_capturing {
            let calls = calls.iter().map(|call| (call.function.clone(), call.after)).collect();
            *memo = Some(Box::new(Known { memo: None, calls }));
        }
        return calls.iter_mut().try_for_each(|Call { function, launch, words, .. }| {
            // SAFETY: the requirements are this function's, and the stream is alive.
            words.with_pointers(0, |pointers| unsafe { driver.launch(stream, function.get(), *launch, pointers) })
        });
    };
    calls.iter_mut().for_each(|call| call.words.0.push(0));
    let launches: SmallVec<_, 4> = (calls.iter())
        .map(|&Call { ref function, launch, ref words, after }| Queued {
            function: function.get(),
            launch,
            arguments: &words.0,
            after,
        })
        .collect();
    // SAFETY: the requirements are this function's, and the memo is for these kernels.
    unsafe { driver.launch_together(stream, &launches, &mut known.memo) }
}
