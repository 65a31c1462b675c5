//! Choosing radices, block shapes and the factors of long transforms, by a rough model of their time on an H100.

use std::collections::HashMap;

use crate::gpu::Capabilities;
use crate::spec::fft::{largest_prime_factor, least_factor};

/// The largest prime that has a butterfly. Lengths with a larger one take Bluestein's method.
const MAX_PRIME: usize = 31;
/// The most points that a thread holds, unless a prime radix has more.
const MAX_POINTS: usize = 24;
/// A row this short may need a stage of radix 1 at either end, which only loads or stores it in longer runs.
const SHORT: usize = 128;
/// A block's threads times the size of an entry, which leaves each registers for its points.
const MAX_WIDTH: usize = 8 << 10;
/// The most bytes of a block's lines.
const MAX_BLOCK_BYTES: usize = 160 << 10;
/// A block with no more than this shares its multiprocessor, and computes while another waits for memory.
const SHARING_BYTES: usize = 80 << 10;
/// Costs count arithmetic instructions for each point. This many take as long as reading and writing it.
const MEMORY: f64 = 220.0;
const EXCHANGE: f64 = 20.0;

/// How a block transforms its lines.
#[derive(Clone, Debug)]
pub(super) struct Block {
    /// The points of a line, which are more than its length in Bluestein's method.
    pub(super) size: usize,
    pub(super) radices: Vec<usize>,
    /// The threads of a line, and the most points that one holds.
    pub(super) crew: usize,
    pub(super) points: usize,
    pub(super) lines: usize,
    cost: f64,
}

/// How a transform is cut into passes.
#[derive(Clone, Debug)]
pub(super) struct Split {
    /// A pass for each. Their product is the length, or else the size of Bluestein's convolution.
    pub(super) factors: Vec<usize>,
    cost: f64,
}

pub(super) struct Chooser {
    entry_bytes: usize,
    /// Less what padding may add.
    block_bytes: usize,
    max_threads: usize,
    blocks: HashMap<(usize, bool), Option<Block>>,
}

/// The products of 2, 3, 5 and 7 from a number to a third more, which always include one.
fn smooth_from(least: usize) -> Vec<usize> {
    let most = least + least / 3 + 1;
    let times = |numbers: Vec<usize>, prime: usize| -> Vec<usize> {
        numbers
            .into_iter()
            .flat_map(|own| {
                std::iter::successors(Some(own), move |own| Some(own * prime)).take_while(move |&own| own <= most)
            })
            .collect()
    };
    [2, 3, 5, 7].into_iter().fold(vec![1], times).into_iter().filter(|&size| size >= least).collect()
}

fn butterfly_cost(radix: usize) -> f64 {
    match (radix, least_factor(radix)) {
        (1 | 2 | 4, _) => 2.0 * f64::from(radix.ilog2()),
        (_, prime) if prime == radix => radix as f64 + 1.0,
        (_, 2) if radix.is_multiple_of(4) => 4.0 + butterfly_cost(radix / 4) + 1.5,
        (_, prime) => butterfly_cost(prime) + butterfly_cost(radix / prime) + 2.0,
    }
}

/// Each way to write a number as a product of radices that never grow, in few stages.
fn radix_lists(size: usize, largest: usize, stages: usize) -> Vec<Vec<usize>> {
    if size == 1 {
        return vec![Vec::new()];
    }
    let is_radix = |&radix: &usize| size.is_multiple_of(radix) && (radix <= MAX_POINTS || least_factor(radix) == radix);
    let firsts =
        (2..=largest.min(size)).filter(|radix| stages > 0 && radix.pow(stages as u32) >= size).filter(is_radix);
    firsts
        .flat_map(|first| {
            radix_lists(size / first, first, stages - 1).into_iter().map(move |rest| [&[first], &rest[..]].concat())
        })
        .collect()
}

fn cheapest<T>(choices: impl Iterator<Item = T>, cost: impl Fn(&T) -> f64) -> Option<T> {
    choices.min_by(|a, b| cost(a).total_cmp(&cost(b)))
}

impl Chooser {
    pub(super) fn new(entry_bytes: usize, device: &Capabilities) -> Self {
        let block_bytes = (device.max_shared_bytes * 4 / 5).min(MAX_BLOCK_BYTES);
        Self {
            entry_bytes,
            block_bytes,
            max_threads: device.max_threads.min(MAX_WIDTH / entry_bytes),
            blocks: HashMap::new(),
        }
    }

    /// The block for lines of that length, if they fit one. Columns need several lines side by side.
    pub(super) fn block(&mut self, len: usize, has_columns: bool) -> Option<Block> {
        if len * self.entry_bytes > self.block_bytes {
            return None;
        } else if let Some(known) = self.blocks.get(&(len, has_columns)) {
            return known.clone();
        }
        let block = match largest_prime_factor(len) <= MAX_PRIME {
            true => self.stockham(len, has_columns, 1.0),
            false => {
                let sizes = smooth_from(2 * len - 1).into_iter();
                cheapest(
                    sizes.filter_map(|size| self.stockham(size, has_columns, 2.2 * size as f64 / len as f64)),
                    |block| block.cost,
                )
            }
        };
        self.blocks.entry((len, has_columns)).or_insert(block).clone()
    }

    /// `work` is how many transforms of this size there are for each of the line's own.
    fn stockham(&self, size: usize, has_columns: bool, work: f64) -> Option<Block> {
        let line_bytes = Some(size * self.entry_bytes).filter(|&bytes| bytes <= self.block_bytes)?;
        let mut lists = if size == 1 { vec![vec![1]] } else { radix_lists(size, MAX_PRIME, 5) };
        if !has_columns && size <= SHORT {
            let staged = |own: &Vec<usize>| [[&[1], &own[..]].concat(), [&[1], &own[..], &[1]].concat()];
            lists.extend(lists.iter().flat_map(staged).collect::<Vec<_>>());
        }
        let blocks = lists.iter().flat_map(|radices| {
            let crews = radices
                .iter()
                .flat_map(|radix| (1..=(20 / radix).max(1)).map(move |rounds| (size / radix).div_ceil(rounds)));
            // Rows need only fill a block. Columns are taken up to 256 bytes across.
            let shapes = crews.flat_map(move |crew| {
                let (few, most) = ((128 / crew).max(1), (self.max_threads / crew).min(self.block_bytes / line_bytes));
                let across = (0..8)
                    .map(|bits| 1 << bits)
                    .filter(move |&lines| has_columns && lines <= few.max(256 / self.entry_bytes));
                let counts = across.chain((!has_columns).then_some(few.min(most)));
                counts.filter(move |lines| (1..=most).contains(lines)).map(move |lines| (crew, lines))
            });
            shapes.filter_map(move |(crew, lines)| {
                let held = radices.iter().map(|radix| (size / radix).div_ceil(crew) * radix);
                let points = held
                    .clone()
                    .max()
                    .filter(|&points| points <= radices.iter().copied().fold(MAX_POINTS, usize::max))?;
                let used = (crew * lines) as f64 / (crew * lines).next_multiple_of(32) as f64;
                let stages = radices.iter().zip(held).map(|(&radix, held)| {
                    (held * crew) as f64 / size as f64 * (butterfly_cost(radix) + 7.0 + EXCHANGE)
                });
                // Past 16 points in double precision, too few threads are resident to hide the latencies.
                let registers = (points * self.entry_bytes / 16) as f64;
                let crowding = 1.0 + 0.08 * (registers - 16.0).max(0.0);
                let computing = work * crowding * (stages.sum::<f64>() - 7.0 - EXCHANGE) / used;
                let run = self.entry_bytes
                    * if has_columns { lines } else { crew.min(size / radices[0].max(radices[radices.len() - 1])) };
                let moving = MEMORY
                    * match run {
                        128.. => 1.0,
                        64 if !has_columns => 1.01,
                        64.. => 1.15,
                        32.. => 1.4,
                        _ => 1.4 * (32.0 / run as f64).powf(0.75),
                    };
                // With less than this for each thread, too few loads are in flight.
                let moving = moving * (16.0 * crew as f64 / line_bytes as f64).max(1.0);
                let overlapped = if lines * line_bytes <= SHARING_BYTES { 0.9 } else { 0.6 };
                // Among equals, fewer registers and more lines are better.
                let ties = 0.2 * registers + if has_columns { 1.0 / lines as f64 } else { 0.0 };
                let cost = computing + moving - overlapped * computing.min(moving) + ties;
                Some(Block { size, radices: radices.clone(), crew, points, lines, cost })
            })
        });
        cheapest(blocks, |block| block.cost)
    }

    /// At most that many passes over columns, whose lengths never grow.
    fn passes(&mut self, len: usize, largest: usize, passes: u32) -> Option<Split> {
        let is_factor = |&factor: &usize| len.is_multiple_of(factor) && factor.saturating_pow(passes) >= len;
        let splits = (2..=largest.min(len)).filter(is_factor).filter_map(|factor| {
            let cost = self.block(factor, true)?.cost;
            let rest = if factor == len {
                Split { factors: Vec::new(), cost: 0.0 }
            } else {
                self.passes(len / factor, factor, passes - 1)?
            };
            Some(Split { factors: [&[factor], &rest.factors[..]].concat(), cost: cost + rest.cost })
        });
        cheapest(splits, |split| split.cost)
    }

    fn long(&mut self, len: usize) -> Option<Split> {
        let longest = self.block_bytes / self.entry_bytes;
        let most = if len < longest.pow(2) / 256 {
            2
        } else if len < longest.pow(3) / 4096 {
            3
        } else {
            4
        };
        self.passes(len, longest.min(len - 1), most).or_else(|| self.passes(len, longest.min(len - 1), 5))
    }

    pub(super) fn split(&mut self, len: usize, has_columns: bool) -> Split {
        let whole = self.block(len, has_columns).map(|block| Split { factors: vec![len], cost: block.cost });
        // Two passes take longer than this, and those of a short line would be too narrow.
        if let Some(whole) = whole.clone().filter(|whole| len <= SHORT || whole.cost < 2.0 * MEMORY) {
            return whole;
        }
        let direct = cheapest(whole.into_iter().chain(self.long(len)), |split| split.cost);
        if let Some(direct) = direct.clone().filter(|direct| direct.cost < 6.0 * MEMORY) {
            return direct;
        }
        // Sizes with many twos keep the columns aligned, and are few.
        let sizes = smooth_from(2 * len - 1).into_iter().filter(|size| size.trailing_zeros() >= len.ilog2() / 2);
        let convolutions = sizes.filter_map(|size| {
            let Split { factors, cost } = self.long(size)?;
            let passes = factors.len() as f64;
            Some(Split { factors, cost: cost * (2.0 - 1.0 / passes) * size as f64 / len as f64 })
        });
        cheapest(direct.into_iter().chain(convolutions), |split| split.cost).expect("some smooth size has passes")
    }
}
