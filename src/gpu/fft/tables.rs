//! The constants of a plan's passes, in one array.

use std::collections::HashMap;

use num_complex::Complex64;
use rustfft::FftPlanner;

use crate::error::Result;
use crate::host_buffer::{HostBuffer, zeroed};
use crate::spec::fft::root;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Table {
    /// The first `span` roots of order span x radix, and then their fourth powers.
    Stage { span: usize, radix: usize },
    /// For each level, the roots of that order whose numbers have only that level's bits.
    Levels { order: usize },
    /// exp(-pi i j^2 / len)
    Chirp { len: usize },
    /// The transform of the conjugate chirp, wrapped round to that size and divided by it.
    Filter { len: usize, size: usize },
}

/// The bits of a level, and the levels.
pub(super) fn levels(order: usize) -> [usize; 2] {
    let bits = order.next_power_of_two().ilog2() as usize;
    let levels = bits.div_ceil(9).max(2);
    [bits.div_ceil(levels), levels]
}

#[derive(Default)]
pub(super) struct Tables {
    starts: HashMap<Table, usize>,
    len: usize,
}

impl Table {
    fn len(self) -> usize {
        match self {
            Self::Stage { span, .. } => 2 * span,
            Self::Levels { order } => levels(order)[1] << levels(order)[0],
            Self::Chirp { len } => len,
            Self::Filter { size, .. } => size,
        }
    }

    fn fill(self, values: &mut [Complex64]) -> Result<()> {
        let chirp = |j: usize, len: usize| root(j * j, 2 * len);
        for (index, value) in values.iter_mut().enumerate() {
            *value = match self {
                Self::Stage { span, radix } => root(index % span * if index < span { 1 } else { 4 }, span * radix),
                Self::Levels { order } => {
                    let bits = levels(order)[0];
                    root((index % (1 << bits)) << (bits * (index >> bits)), order)
                }
                Self::Chirp { len } => chirp(index, len),
                Self::Filter { len, size } if index.min(size - index) < len => {
                    chirp(index.min(size - index), len).conj() / size as f64
                }
                Self::Filter { .. } => Complex64::ZERO,
            };
        }
        if let Self::Filter { size, .. } = self {
            // The planner aborts where memory runs out, so as much as it could take is asked for first.
            HostBuffer::new(3 * size_of_val(values))?;
            FftPlanner::new().plan_fft_forward(size).process(values);
        }
        Ok(())
    }
}

impl Tables {
    /// Where a table starts.
    pub(super) fn start(&mut self, table: Table) -> usize {
        *self.starts.entry(table).or_insert_with(|| {
            self.len += table.len();
            self.len - table.len()
        })
    }

    /// There is at least one.
    pub(super) fn values(&self) -> Result<Vec<Complex64>> {
        let mut values = zeroed(self.len.max(1))?;
        self.starts.iter().try_for_each(|(table, &start)| table.fill(&mut values[start..start + table.len()]))?;
        Ok(values)
    }
}
