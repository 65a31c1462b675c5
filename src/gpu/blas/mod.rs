//! Matrix products: the vendor's library where it is fast, and our own kernels elsewhere.

mod job;
mod vendor;

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use parking_lot::Mutex;

use self::job::{Arguments, DEPTH, Design, Job, Small, THREADS, Tile};
pub use self::vendor::BlasLibrary;
pub(super) use self::vendor::Dialect;
use self::vendor::{Call, VendorBlas};
use super::Driver;
use super::runtime::{Kernel, Runtime, Scratch};
use crate::error::Result;
use crate::log::log;
use crate::scalar::ScalarType;
use crate::spec::{MatrixView, Products, RankUpdate};

/// Partial sums and lists of addresses. It never moves, so graphs may record it.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Fewer small products do not repay compiling a kernel for their shape.
const LEAST_SMALL_BATCH: usize = 64;
/// Up to this many multiplications, a call takes little more than its launch, and ours is the quicker.
const LAUNCH_BOUND: f64 = 4e6;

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

/// The same products with another C: a dense one for each, which takes their plain sums.
fn into_sums(products: &Products, sums: *mut u8) -> Products {
    let [a, b, _] = products.matrices;
    let c = MatrixView::new(sums, [1, products.m], products.m * products.n);
    Products { matrices: [a, b, c], coefficients: [1.0.into(), 0.0.into()], update: None, ..*products }
}

/// # Safety
/// Each method's products are as [`Backend::multiply`](crate::backend::Backend::multiply) needs them.
impl<D: Driver> State<D> {
    unsafe fn multiply(&mut self, products: &Products) -> Result<()> {
        let &Products { scalar, m, n, k, count, update, .. } = products;
        let small = Small::new([m, n, k], scalar).filter(|_| count >= LEAST_SMALL_BATCH);
        // SAFETY: the caller's promise.
        unsafe {
            if k == 0 {
                return self.finish(products, 0, null_mut());
            } else if let Some(small) = small {
                return self.launch(
                    Design::Small([m, n, k]),
                    products,
                    count.div_ceil(small.group),
                    Job::new(products),
                    null_mut(),
                );
            } else if n == 1 && update.is_none() {
                return self.columns(products);
            }
            match Call::new(products).filter(|_| self.suits_vendor(products) && self.has_vendor()) {
                Some(call) => self.by_vendor(products, &call),
                None => self.tiled(products),
            }
        }
    }

    fn suits_vendor(&self, products: &Products) -> bool {
        products.multiplications() * products.count as f64 > LAUNCH_BOUND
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

    /// How many sets of partial sums the workspace holds.
    fn room(products: &Products) -> usize {
        WORKSPACE_BYTES / products.scalar.size() / products.count / products.m / products.n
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
        blocks: usize,
        splits: usize,
        lanes: usize,
    ) -> Result<()> {
        let depth = products.k.div_ceil(splits.min(Self::room(products)).max(1)).next_multiple_of(DEPTH.max(lanes));
        let splits = products.k.div_ceil(depth);
        // With one product's sums at hand, its mirror image costs nothing.
        let summed = Products { update: products.update.filter(|update| !update.adds_mirror), ..*products };
        let mut job = if splits == 1 { Job::new(products).with_one_alpha() } else { Job::new(&summed) };
        (job.splits, job.depth, job.lanes) = (splits, depth, lanes);
        let partials = if splits == 1 { null_mut() } else { self.workspace()? };
        // SAFETY: the caller's promise, and the workspace has room for the splits.
        unsafe {
            self.launch(design, products, blocks * splits, job, partials)?;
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
        unsafe { self.in_splits(Design::Columns, products, blocks, (wanted / blocks).min(k / (32 * lanes)), lanes) }
    }

    unsafe fn tiled(&mut self, products: &Products) -> Result<()> {
        let (&Products { scalar, m, n, k, count, update, .. }, device) = (products, self.runtime.driver.capabilities());
        let squares = |tile: Tile, is_split: bool| match update {
            Some(RankUpdate { adds_mirror, .. }) if !(adds_mirror && is_split) => {
                crate::spec::tensor::pairs(n.div_ceil(tile.side))
            }
            _ => count * m.div_ceil(tile.side) * n.div_ceil(tile.side),
        };
        // In multiplications of one multiprocessor.
        let cost = |tile: Tile, splits: usize| {
            let terms =
                k.div_ceil(splits).next_multiple_of(DEPTH) * if products.adds_mirror() && splits == 1 { 2 } else { 1 };
            let blocks = (squares(tile, splits > 1) * splits).div_ceil(device.multiprocessors);
            let idle = if blocks < tile.resident() { 1.15 } else { 1.0 };
            let parts = if scalar.is_complex() { 4.0 } else { 1.0 };
            let block = (tile.side * tile.side) as f64 * (terms + 2 * DEPTH) as f64 * (parts + 32.0 / tile.side as f64);
            let finish = if splits > 1 { 6e5 + (splits * count * m * n * scalar.size()) as f64 * 0.06 } else { 0.0 };
            blocks as f64 * block * idle + finish
        };
        let choices = [Tile::large(scalar, device), Tile::SMALL].into_iter().flat_map(|tile| {
            let filling = (1..=8).map(move |blocks| blocks * device.multiprocessors / squares(tile, true));
            filling.chain([1]).map(move |splits| (tile, splits.min(Self::room(products)).min(k / DEPTH).max(1)))
        });
        let (tile, splits) =
            choices.min_by(|a, b| cost(a.0, a.1).total_cmp(&cost(b.0, b.1))).expect("there are choices");
        // SAFETY: the caller's promise.
        unsafe { self.in_splits(Design::Tiled(tile), products, squares(tile, splits > 1), splits, 1) }
    }

    unsafe fn by_vendor(&mut self, products: &Products, call: &Call) -> Result<()> {
        let &Products { scalar, m, n, k, count, matrices: [.., c], .. } = products;
        log!(Debug, "{count} of {m} x {n} x {k} {scalar}: the vendor's");
        // SAFETY: the caller's promise. What is put in the workspace has been found to fit.
        unsafe {
            if products.adds_mirror() && Self::room(products) > 0 {
                let sums = into_sums(products, self.workspace()?);
                self.call_vendor(&sums, &Call::new(&sums).expect("a dense C suits any library"), null())?;
                self.finish(products, 1, sums.matrices[2].start)
            } else if !c.offsets.is_null() {
                let (list, most) = (self.workspace()?, WORKSPACE_BYTES / size_of::<[usize; 3]>());
                (0..count).step_by(most).try_for_each(|first| {
                    let matrices =
                        products.matrices.map(|matrix| MatrixView { offsets: matrix.offsets.add(first), ..matrix });
                    let part = &Products { count: most.min(count - first), matrices, ..*products };
                    self.launch(Design::Addresses, part, part.count.div_ceil(THREADS), Job::new(part), list)?;
                    self.call_vendor(part, &Call::new(part).expect("the whole batch suits"), list.cast())
                })
            } else {
                // rocBLAS has left an imaginary part on the diagonal, and no library promises to ignore a NaN there.
                let reads_c = products.coefficients[1] != 0.0.into();
                self.make_diagonal_real(products, reads_c)?;
                self.call_vendor(products, call, null())?;
                self.make_diagonal_real(products, true)
            }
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
        let (vendor, stream) = (self.vendor.as_mut().expect("it was asked for first"), self.runtime.stream());
        // SAFETY: the caller's promise, and the stream is alive.
        self.runtime.driver.enter(|| unsafe { vendor.multiply(stream, products, call, addresses) })
    }
}
