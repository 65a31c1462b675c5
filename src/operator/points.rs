//! Arbitrary points, of which each element has its own number.
//!
//! A kernel wants elements of one size. Each element's points are therefore cut into batches, which take the place of
//! the elements. The last batch of an element repeats its last point, and an empty element has none.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Operand;
use crate::context::Context;
use crate::error::{Result, checked_size, ensure};
use crate::host_buffer::{collected, copied, reserved};
use crate::restriction::Restriction;
use crate::scalar::ScalarType;
use crate::spec::{RestrictionShape, RestrictionSpec};

/// Few sizes, so that points which move between elements seldom need a new kernel.
const BATCH_SIZES: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];
/// Moving a batch's nodes takes about as long as this many points do.
const BATCH_COST: usize = 3;

/// How many points each element has. An array of point values has a slot for each, an element after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Points {
    counts: Arc<Vec<usize>>,
    pitch: Option<usize>,
    slots: usize,
    pub(super) is_interlaced: bool,
}

impl Points {
    /// Any element may have none.
    pub fn new(counts: &[usize]) -> Result<Self> {
        let slots = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
        Self { counts: Arc::new(copied(counts)?), pitch: None, slots, is_interlaced: false }.checked()
    }

    /// The same points, with that many slots for every element. An element's points take its first slots.
    pub fn padded(self, pitch: usize) -> Result<Self> {
        ensure!(pitch >= self.most(), InvalidArgument, "the pitch is {pitch}; an element has {} points", self.most());
        Self { pitch: Some(pitch), slots: checked_size("the number of slots", &[self.elements(), pitch])?, ..self }
            .checked()
    }

    /// The same points, for which a basis alone takes `[slot][dimension]` and `[slot][component][field]`.
    pub fn interlaced(self) -> Self {
        Self { is_interlaced: true, ..self }
    }

    /// The elements.
    pub fn elements(&self) -> usize {
        self.counts.len()
    }

    /// The slots of all elements.
    pub fn slots(&self) -> usize {
        self.slots
    }

    fn most(&self) -> usize {
        self.counts.iter().copied().max().unwrap_or(0)
    }

    fn checked(self) -> Result<Self> {
        ensure!(
            self.slots <= i32::MAX as usize,
            SizeOverflow,
            "there are {} points; the limit is {}",
            self.slots,
            i32::MAX
        );
        Ok(self)
    }

    /// Whether a restriction has an element for each slot, rather than for each of ours.
    fn is_by_slot(&self, shape: RestrictionShape) -> bool {
        (shape.elements, shape.size) == (self.slots, 1)
    }

    /// Refuses a restriction that does not give a field's values at these points.
    pub(super) fn check_values(&self, spec: &RestrictionSpec) -> Result<()> {
        let shape @ RestrictionShape { elements, size, .. } = spec.shape();
        ensure!(spec.orientation().is_none(), Unsupported, "values at arbitrary points have no orientation");
        ensure!(
            self.is_by_slot(shape) || elements == self.elements() && size >= self.most(),
            Length,
            "the restriction has {elements} elements of size {size}; expected {} of size 1, or {} of size {} or more",
            self.slots,
            self.elements(),
            self.most()
        );
        Ok(())
    }
}

/// Some points of one element.
#[derive(Clone)]
struct Batch {
    element: usize,
    /// Its first point's number in the element, and that point's slot.
    first: [usize; 2],
    count: usize,
}

/// A restriction, whether its values are at the points, and its form for the batches.
type Batched = (Weak<RestrictionSpec>, bool, Restriction);

pub(super) struct Batches {
    pub(super) points: Points,
    pub(super) size: usize,
    list: Vec<Batch>,
    /// For a subset: its elements, which alone have batches.
    pub(super) subset: Option<Vec<usize>>,
    /// Whether every element and every slot has a batch.
    pub(super) reach_everything: bool,
    /// Shared by an operator and all that is derived from it.
    restrictions: Mutex<Vec<Batched>>,
}

impl Batches {
    pub(super) fn new(points: &Points) -> Result<Self> {
        let cost =
            |size: &usize| points.counts.iter().map(|count| count.div_ceil(*size) * (size + BATCH_COST)).sum::<usize>();
        let size = BATCH_SIZES.into_iter().min_by_key(cost).expect("there are sizes");
        let (mut list, mut slot) = (reserved(points.counts.iter().map(|count| count.div_ceil(size)).sum())?, 0);
        for (element, &count) in points.counts.iter().enumerate() {
            let batch = |first: usize| Batch { element, first: [first, slot + first], count: size.min(count - first) };
            list.extend((0..count).step_by(size).map(batch));
            slot += points.pitch.unwrap_or(count);
        }
        let reach_everything = !points.counts.contains(&0) && points.counts.iter().sum::<usize>() == points.slots;
        Ok(Self { points: points.clone(), size, list, subset: None, reach_everything, restrictions: Mutex::default() })
    }

    /// The batches of some elements alone.
    pub(super) fn of_elements(&self, elements: &[usize]) -> Result<Self> {
        let elements = collected(elements.iter().map(|&own| self.subset.as_ref().map_or(own, |all| all[own])))?;
        let own = |&element: &usize| {
            let first = self.list.partition_point(|batch| batch.element < element);
            self.list[first..].iter().take_while(move |batch| batch.element == element).cloned()
        };
        let mut list: Vec<Batch> = reserved(elements.iter().flat_map(own).count())?;
        list.extend(elements.iter().flat_map(own));
        list.sort_unstable_by_key(|batch| (batch.element, batch.first));
        let reach_everything = self.reach_everything && list.len() == self.len();
        Ok(Self {
            points: self.points.clone(),
            size: self.size,
            list,
            subset: Some(elements),
            reach_everything,
            restrictions: Mutex::default(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    /// The field that tells a kernel how many of each batch's points count. It is in the batches' form already.
    pub(super) fn counts(&self, context: &Context, scalar: ScalarType) -> Result<Operand> {
        let shape = RestrictionShape { elements: self.len(), size: self.size, components: 1, len: self.len() };
        let vector = context.vector_of_reals(scalar, self.list.iter().map(|batch| batch.count as f64))?;
        Ok(Operand::passive(&context.restriction(RestrictionSpec::strided(shape, [0, 0, 1])?)?, &Arc::new(vector)))
    }

    /// The restriction that gives each batch its element's nodes, or else its points' values.
    pub(super) fn restriction(&self, own: &Restriction, is_at_points: bool) -> Result<Restriction> {
        let (spec, mut known) = (own.spec(), self.restrictions.lock());
        known.retain(|(source, ..)| source.strong_count() > 0);
        if let Some((.., found)) =
            known.iter().find(|(source, kind, _)| (source.as_ptr(), *kind) == (Arc::as_ptr(spec), is_at_points))
        {
            return Ok(found.clone());
        }
        let batched = if is_at_points {
            self.values(spec)
        } else if self.list.iter().map(|batch| batch.element).eq(0..self.points.elements()) {
            return Ok(own.clone());
        } else {
            spec.select(&collected(self.list.iter().map(|batch| batch.element))?)
        };
        let batched = batched.map_err(|cause| cause.about("an operator at points is too large"))?;
        known.push((Arc::downgrade(spec), is_at_points, own.context().restriction(batched)?));
        Ok(known[known.len() - 1].2.clone())
    }

    fn values(&self, spec: &RestrictionSpec) -> Result<RestrictionSpec> {
        let is_by_slot = self.points.is_by_slot(spec.shape());
        let offset = |batch: usize, point: usize| {
            let Batch { element, first, count } = self.list[batch];
            let [number, slot] = first.map(|first| first + point.min(count - 1));
            if is_by_slot { spec.index(slot, 0, 0) } else { spec.index(element, 0, number) }
        };
        let shape = RestrictionShape { elements: self.len(), size: self.size, ..spec.shape() };
        RestrictionSpec::from_fn(shape, spec.strides().component, offset)
    }
}
