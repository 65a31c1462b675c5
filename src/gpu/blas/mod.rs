//! Matrix products: the vendor's library where it is fast, and our own kernels elsewhere.

mod job;
mod route;
mod vendor;

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use parking_lot::Mutex;

use self::job::{Arguments, DEPTH, Design, Job, Small, THREADS};
use self::route::{Route, squares, tiling};
pub use self::vendor::BlasLibrary;
pub(super) use self::vendor::Dialect;
use self::vendor::{Call, VendorBlas};
use super::Driver;
use super::runtime::{Kernel, Runtime, Scratch};
use crate::error::Result;
use crate::log::log;
use crate::scalar::ScalarType;
use crate::spec::{MatrixView, Products};

/// Partial sums and lists of addresses. It never moves, so graphs may record it.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Fewer small products do not repay compiling a kernel for their shape.
const LEAST_SMALL_BATCH: usize = 64;

pub(super) struct Blas<D: Driver> {
    /// Held while a call queues its work, since the workspace and the handle serve one at a time.
    state: Mutex<State<D>>,
}

struct State<D: Driver> {
    kernels: HashMap<(Design, ScalarType, usize), Kernel<D, Arguments>>,
    workspace: Option<Scratch<D>>,
    may_use_vendor: bool,
    vendor: Option<VendorBlas>,
    runtime: Arc<Runtime<D>>,
}

impl<D: Driver> Blas<D> {
    pub(super) fn new(runtime: Arc<Runtime<D>>) -> Self {
        Self {
            state: Mutex::new(State {
                kernels: HashMap::new(),
                workspace: None,
                may_use_vendor: true,
                vendor: None,
                runtime,
            }),
        }
    }

    pub(super) fn allow_vendor(&mut self, is_allowed: bool) {
        self.state.get_mut().may_use_vendor = is_allowed;
    }

    /// # Safety
    /// As for [`Backend::multiply`](crate::backend::Backend::multiply).
    pub(super) unsafe fn multiply(&self, products: &Products) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.state.lock().multiply(&products.by_columns()) }
    }
}

impl<D: Driver> Drop for State<D> {
    fn drop(&mut self) {
        if let Some(vendor) = self.vendor.take() {
            let _ = self.runtime.driver.enter(|| {
                vendor.destroy();
                Ok(())
            });
        }
    }
}

fn sets_of_sums(products: &Products) -> usize {
    WORKSPACE_BYTES / products.scalar.size() / products.count / products.m / products.n
}

/// # Safety
/// Each method's products are as [`Backend::multiply`](crate::backend::Backend::multiply) needs them.
impl<D: Driver> State<D> {
    unsafe fn multiply(&mut self, products: &Products) -> Result<()> {
        let &Products { scalar, m, n, k, count, update, .. } = products;
        let small = (count >= LEAST_SMALL_BATCH).then(|| Small::new([m, n, k], scalar)).flatten();
        // SAFETY: the caller's promise.
        unsafe {
            if k == 0 {
                return self.finish(products, 0, null_mut());
            } else if let Some(Small { group, .. }) = small {
                let (design, job) = (Design::Small([m, n, k]), Job::new(products));
                return self.launch(design, products, count.div_ceil(group), job, null_mut());
            }
            let route = Route::new(products, self.runtime.driver.capabilities());
            match Call::new(products).filter(|_| route != Route::Own && self.has_vendor()) {
                Some(_) if route == Route::Sums && self.room(products) > 0 => self.by_vendors_sums(products),
                Some(call) => self.by_vendor(products, &call),
                None if n == 1 && update.is_none() => self.columns(products),
                None => self.tiled(products),
            }
        }
    }

    fn has_vendor(&mut self) -> bool {
        let driver = &self.runtime.driver;
        if self.may_use_vendor && self.vendor.is_none() {
            // A missing library stays missing, but a handle may have failed for want of memory.
            let library = driver.blas_library().inspect_err(|_| self.may_use_vendor = false);
            let opened = library.and_then(|library| Ok((driver.enter(|| VendorBlas::new(library))?, &library.path)));
            match &opened {
                Ok((_, path)) => log!(Info, "large products go to {path:?}"),
                Err(cause) => log!(Info, "large products take our own kernels: {cause}"),
            }
            self.vendor = opened.ok().map(|(vendor, _)| vendor);
        }
        self.vendor.is_some()
    }

    fn workspace(&mut self) -> Result<*mut u8> {
        Ok(match &mut self.workspace {
            Some(workspace) => workspace.pointer,
            empty => empty.insert(self.runtime.scratch(WORKSPACE_BYTES)?).pointer,
        })
    }

    /// How many sets of partial sums the workspace holds: none, if the device has no memory left for it.
    fn room(&mut self, products: &Products) -> usize {
        if self.workspace().is_ok() { sets_of_sums(products) } else { 0 }
    }

    unsafe fn launch(
        &mut self,
        design: Design,
        products: &Products,
        blocks: usize,
        job: Job,
        partials: *mut u8,
    ) -> Result<()> {
        let &Products { scalar, alignment, m, n, k, count, .. } = products;
        log!(Debug, "{count} of {m} x {n} x {k} {scalar}: {} in {blocks} blocks", <&str>::from(design));
        let key = (design, scalar, alignment);
        if !self.kernels.contains_key(&key) {
            self.kernels.insert(key, self.runtime.build(&design.source(scalar, alignment))?);
        }
        // SAFETY: the kernel touches the products' entries, and the sets of partial sums that the job counts.
        unsafe { self.kernels[&key].launch(blocks, job.arguments(products, partials)) }
    }

    unsafe fn finish(&mut self, products: &Products, splits: usize, partials: *mut u8) -> Result<()> {
        let mut job = Job::new(products);
        (job.splits, job.lanes) = (splits, (splits / 8).next_power_of_two().min(THREADS / 8));
        let blocks = (products.count * products.m * products.n).div_ceil(THREADS / job.lanes);
        // SAFETY: the caller's promise.
        unsafe { self.launch(Design::Finish, products, blocks, job, partials) }
    }

    /// Launches `blocks` for each part of k, and adds the parts up if there are several.
    unsafe fn in_splits(
        &mut self,
        design: Design,
        products: &Products,
        blocks: impl Fn(usize) -> usize,
        splits: usize,
        lanes: usize,
    ) -> Result<()> {
        let splits = if splits > 1 { splits.min(self.room(products)) } else { 1 };
        let depth = products.k.div_ceil(splits.max(1)).next_multiple_of(DEPTH.max(lanes));
        let splits = products.k.div_ceil(depth);
        // With one product's sums at hand, its mirror image costs nothing.
        let summed = Products { update: products.update.filter(|update| !update.adds_mirror), ..*products };
        let mut job = if splits == 1 { Job::new(products).with_one_alpha() } else { Job::new(&summed) };
        (job.splits, job.depth, job.lanes) = (splits, depth, lanes);
        let partials = if splits == 1 { null_mut() } else { self.workspace()? };
        // SAFETY: the caller's promise, and the workspace has room for the splits.
        unsafe {
            self.launch(design, products, blocks(splits) * splits, job, partials)?;
            if splits == 1 { Ok(()) } else { self.finish(products, splits, partials) }
        }
    }

    unsafe fn columns(&mut self, products: &Products) -> Result<()> {
        let &Products { m, k, count, matrices: [a, ..], .. } = products;
        let (rows, wanted) = (m * count, 8 * self.runtime.driver.capabilities().multiprocessors);
        let most = (k / 8).next_power_of_two().min(THREADS);
        let lanes = match a.strides[1] < a.strides[0] || m == 1 {
            true => most.min((wanted * THREADS / rows).next_power_of_two().max(32)),
            false => {
                most.min((wanted * THREADS / rows).next_power_of_two()).min(THREADS / m.next_power_of_two().min(32))
            }
        };
        let blocks = rows.div_ceil(THREADS / lanes);
        // SAFETY: the caller's promise.
        unsafe { self.in_splits(Design::Columns, products, |_| blocks, (wanted / blocks).min(k / (32 * lanes)), lanes) }
    }

    unsafe fn tiled(&mut self, products: &Products) -> Result<()> {
        let (tile, splits) = tiling(products, self.runtime.driver.capabilities());
        // SAFETY: the caller's promise.
        unsafe { self.in_splits(Design::Tiled(tile), products, |splits| squares(products, tile, splits), splits, 1) }
    }

    /// A rank update from one whole product in the workspace, which has room for it.
    unsafe fn by_vendors_sums(&mut self, products: &Products) -> Result<()> {
        let ([a, b, _], c) = (products.matrices, MatrixView::new(self.workspace()?, [1, products.m], 0));
        let sums = Products { matrices: [a, b, c], coefficients: [1.0.into(), 0.0.into()], update: None, ..*products };
        // SAFETY: the caller's promise.
        unsafe {
            self.call_vendor(&sums, &Call::new(&sums).expect("a dense C suits any library"), null())?;
            self.finish(products, 1, c.start)
        }
    }

    unsafe fn by_vendor(&mut self, products: &Products, call: &Call) -> Result<()> {
        let &Products { count, matrices: [.., c], coefficients: [_, beta], .. } = products;
        // SAFETY: the caller's promise, and the lists of addresses fit the workspace.
        unsafe {
            if c.offsets.is_null() {
                // cuBLAS lets a NaN in the imaginary part of the diagonal into the result.
                self.make_diagonal_real(products, beta != 0.0.into())?;
                self.call_vendor(products, call, null())?;
                let is_real = self.vendor.as_ref().is_some_and(VendorBlas::keeps_diagonal_real);
                return self.make_diagonal_real(products, !is_real);
            }
            let (list, most) = (self.workspace()?, WORKSPACE_BYTES / size_of::<[usize; 3]>());
            (0..count).step_by(most).try_for_each(|first| {
                let matrices =
                    products.matrices.map(|matrix| MatrixView { offsets: matrix.offsets.add(first), ..matrix });
                let part = &Products { count: most.min(count - first), matrices, ..*products };
                self.launch(Design::Addresses, part, part.count.div_ceil(THREADS), Job::new(part), list)?;
                self.call_vendor(part, &Call::new(part).expect("the whole batch suits"), list.cast())
            })
        }
    }

    unsafe fn make_diagonal_real(&mut self, products: &Products, is_needed: bool) -> Result<()> {
        let (c, mut diagonal) = (products.matrices[2], Products { m: 1, n: 1, count: products.n, ..*products });
        diagonal.matrices[2].batch_stride = c.strides[0] + c.strides[1];
        diagonal.coefficients = [0.0.into(), 1.0.into()];
        // SAFETY: each product is an entry of the diagonal.
        if is_needed && products.is_hermitian() { unsafe { self.finish(&diagonal, 0, null_mut()) } } else { Ok(()) }
    }

    unsafe fn call_vendor(
        &mut self,
        products: &Products,
        call: &Call,
        addresses: *const *const std::ffi::c_void,
    ) -> Result<()> {
        let &Products { scalar, m, n, k, count, .. } = products;
        log!(Debug, "{count} of {m} x {n} x {k} {scalar}: the vendor's");
        let (vendor, stream) = (self.vendor.as_mut().expect("it was asked for first"), self.runtime.stream());
        // SAFETY: the caller's promise, and the stream is alive.
        self.runtime.driver.enter(|| unsafe { vendor.multiply(stream, products, call, addresses) })
    }
}
