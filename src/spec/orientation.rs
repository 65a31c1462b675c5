//! How an element's own nodes are signed sums of the nodes that it shares.

use std::sync::Arc;

use super::RestrictionSpec;
use crate::error::{Result, ensure};
use crate::host_buffer::collected;

/// What the node before, the node itself and the node after add to one of an element's values, and then a zero.
pub type OrientationRow = [i8; 4];

/// A tridiagonal matrix for each element, which acts on each component of the gathered nodes.
#[derive(Debug, PartialEq, Eq)]
pub struct Orientation {
    /// As words, which a GPU loads whole.
    rows: Box<[u32]>,
    mixes: bool,
}

impl Orientation {
    fn new(rows: impl ExactSizeIterator<Item = OrientationRow>) -> Result<Self> {
        let rows: Box<[u32]> = collected(rows.map(bytemuck::cast))?.into();
        let is_sign = |&row: &u32| matches!(bytemuck::cast::<_, OrientationRow>(row), [0, 1 | -1, 0, _]);
        Ok(Self { mixes: !rows.iter().all(is_sign), rows })
    }

    /// `[element][node]`. No row reaches outside its element.
    pub fn rows(&self) -> &[OrientationRow] {
        bytemuck::cast_slice(&self.rows)
    }

    /// Whether it does more than change signs.
    pub fn mixes(&self) -> bool {
        self.mixes
    }

    pub(super) fn select(&self, elements: &[usize], size: usize) -> Result<Self> {
        Self::new((0..elements.len() * size).map(|row| self.rows()[elements[row / size] * size + row % size]))
    }
}

impl RestrictionSpec {
    /// The same nodes, negated where `flips`, which is `[element][node]`, says so.
    pub fn oriented(self, flips: &[bool]) -> Result<Self> {
        self.check_rows("flips", flips.len(), 1)?;
        self.with_rows(flips.iter().map(|&is_flipped| [0, if is_flipped { -1 } else { 1 }, 0, 0]))
    }

    /// The same nodes, times a tridiagonal matrix for each element, as H(curl) needs on triangular faces.
    ///
    /// `rows` is `[element][node][below, on, above the diagonal]`. The two entries outside a matrix are ignored.
    pub fn curl_oriented(self, rows: &[i8]) -> Result<Self> {
        self.check_rows("rows", rows.len(), 3)?;
        let size = self.shape().size;
        self.with_rows(rows.chunks(3).enumerate().map(|(index, row)| {
            [if index % size > 0 { row[0] } else { 0 }, row[1], if index % size + 1 < size { row[2] } else { 0 }, 0]
        }))
    }

    /// The same with the absolute value of each entry of the orientation.
    pub fn unsigned(&self) -> Result<Self> {
        let rows = self.orientation().map_or(&[][..], Orientation::rows);
        self.clone().with_rows(rows.iter().map(|row| row.map(i8::saturating_abs)))
    }

    /// The same with no orientation.
    pub fn unoriented(&self) -> Self {
        let mut plain = self.clone();
        plain.orientation = None;
        plain
    }

    /// The orientation, unless it changes nothing.
    pub fn orientation(&self) -> Option<&Orientation> {
        self.orientation.as_deref()
    }

    /// Whether the orientation does more than change signs.
    pub(crate) fn mixes_nodes(&self) -> bool {
        self.orientation().is_some_and(Orientation::mixes)
    }

    /// The same nodes with the orientation of a restriction that has as many.
    pub(crate) fn oriented_as(mut self, other: &Self) -> Self {
        self.orientation = other.orientation.clone();
        self
    }

    /// The terms of an element's values: `component * size + node`, the index in the vector, and a factor.
    pub(crate) fn terms(&self, element: usize) -> impl Iterator<Item = (usize, usize, i8)> {
        let size = self.shape().size;
        (0..self.shape().components * size).flat_map(move |own| {
            let row = self.orientation().map_or([0, 1, 0, 0], |all| all.rows()[element * size + own % size]);
            let nonzero = (0..3).filter(move |&side| row[side] != 0);
            nonzero.map(move |side| (own, self.index(element, own / size, own % size + side - 1), row[side]))
        })
    }

    fn check_rows(&self, name: &str, len: usize, each: usize) -> Result<()> {
        let expected = each * self.shape().offset_count()?;
        ensure!(len == expected, Length, "{name} has {len} entries; expected {expected}");
        Ok(())
    }

    fn with_rows(mut self, rows: impl ExactSizeIterator<Item = OrientationRow>) -> Result<Self> {
        let orientation = Orientation::new(rows)?;
        self.orientation = orientation.rows().iter().any(|row| *row != [0, 1, 0, 0]).then(|| Arc::new(orientation));
        Ok(self)
    }
}
