//! Writing the source of one pass.

use std::collections::BTreeSet;

use super::passes::{Access, Action, Digits, Home, Kind, Pass};
use super::radices::Block;
use super::tables::{Table, Tables, levels};
use crate::gpu::Capabilities;
use crate::gpu::source::{Source, arguments};
use crate::scalar::ScalarType;
use crate::spec::fft::root;

arguments! {
    struct Arguments {
        input: *mut u8 = "real *",
        output: *mut u8 = "real *",
        workspace: *mut u8 = "real *",
        multiplier: *mut u8 = "real *",
        between: *mut u8 = "real *",
        tables: *mut u8 = "scalar *",
        lines: usize = "size_type",
    }
}

impl Arguments {
    pub(super) fn new(
        [input, output, workspace, multiplier]: [*mut u8; 4],
        between: *mut u8,
        tables: *mut u8,
        lines: usize,
    ) -> Self {
        Self { input, output, workspace, multiplier, between, tables, lines }
    }
}

/// `Hold` in fft.cuh.
#[derive(Clone, Copy)]
struct Hold {
    radix: usize,
    has_columns: bool,
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Hold<{}, {}>", self.radix, self.has_columns)
    }
}

/// The gap after each group and the pitch of the lines that meet the fewest banks twice, within that many entries.
fn padding(block: &Block, [from, to]: [Hold; 2], span: usize, banks: usize, room: usize) -> [usize; 2] {
    let (&Block { size, crew, lines, .. }, group) = (block, span * from.radix);
    let conflicts = |&[gap, pitch]: &[usize; 2]| {
        let written = |butterfly: usize| butterfly / span * (group + gap) + butterfly % span;
        let read = |butterfly: usize| butterfly + butterfly / group * gap;
        let sides: [(Hold, &dyn Fn(usize) -> usize); 2] = [(from, &written), (to, &read)];
        let waves = sides
            .into_iter()
            .flat_map(|side| (0..(crew * lines).min(256)).step_by(banks).map(move |first| (side, first)));
        let worst = waves.map(|((hold, place), first)| {
            let mut hits = [0; 16];
            for thread in first..(first + banks).min(crew * lines) {
                let (line, butterfly) =
                    if hold.has_columns { (thread % lines, thread / lines) } else { (thread / crew, thread % crew) };
                hits[(line * pitch + place(butterfly)) % banks] += usize::from(butterfly < size / hold.radix);
            }
            hits.into_iter().max().unwrap_or(0)
        });
        (worst.sum::<usize>(), pitch)
    };
    let choices =
        (0..banks).flat_map(|gap| (0..banks).map(move |extra| [gap, size + (size / group - 1) * gap + extra]));
    let fits = |&[_, pitch]: &[usize; 2]| pitch * lines <= room && pitch <= size + size / 5 + banks;
    choices.filter(fits).min_by_key(conflicts).expect("no padding fits")
}

struct Emitter<'a> {
    pass: &'a Pass,
    /// The digits of a line's number, the fastest first.
    order: Vec<usize>,
    source: Source<Arguments>,
    tables: &'a mut Tables,
}

impl Emitter<'_> {
    /// A weighted sum of the digits of the thread's line. The slowest digit's extent stays out of the source.
    fn sum(&self, hold: Hold, weights: &Digits) -> String {
        let (mut terms, mut below) = (String::from("0"), 1);
        for (place, &digit) in self.order.iter().enumerate() {
            let (extent, is_slowest) = (self.pass.extents[digit], place + 1 == self.order.len());
            if weights[digit] > 0 {
                let modulo = if is_slowest { String::new() } else { format!(" % {extent}") };
                terms += &format!(" + line_of<{hold}>(block, lines) / {below}{modulo} * size_type({})", weights[digit]);
            }
            below *= extent;
        }
        terms
    }

    fn line(&mut self, hold: Hold, access: &Access) -> String {
        let (&Access { home, kind, ref base, ref index, stride, length, period }, Pass { extents, digit, block, .. }) =
            (access, self.pass);
        let start = match home {
            Home::Array(array) => ["input", "output", "workspace", "multiplier"][array as usize].to_owned(),
            Home::Between => "between".to_owned(),
            Home::Table(table) => format!("tables[{}].parts", self.tables.start(table)),
        };
        let is_filter = matches!(home, Home::Table(Table::Filter { size, .. }) if size == block.size && index.iter().sum::<usize>() == 1);
        let positions = if is_filter { block.size } else { extents[*digit] };
        let may_pass_end =
            extents.iter().zip(index).map(|(extent, weight)| (extent - 1) * weight).sum::<usize>() >= length;
        let (parts, step) = (if kind == Kind::Real { 1 } else { 2 }, index[*digit]);
        format!(
            "Line<{kind}, {positions}, {step}, {length}, {may_pass_end}, {stride}, {period}>{{{start} + {parts} * ({}), unsigned({})}}",
            self.sum(hold, base),
            self.sum(hold, index)
        )
    }

    fn act(&mut self, hold: Hold, action: &Action, is_adjoint: bool) {
        let statement = match *action {
            Action::Transform => format!("swap_parts<{hold}>(points)"),
            Action::Twiddle(order, ref weights) => {
                let ([bits, levels], start, weight) =
                    (levels(order), self.tables.start(Table::Levels { order }), self.sum(hold, weights));
                format!(
                    "large_twiddle<{hold}, {order}, {bits}, {levels}, {is_adjoint}>(points, tables + {start}, {weight})"
                )
            }
            Action::Multiply(ref access) => {
                format!("multiply<{hold}, {is_adjoint}>(points, {})", self.line(hold, access))
            }
            Action::Scale(factor) => format!("scale<{hold}>(points, {factor:e})"),
        };
        self.source.statement(statement);
    }
}

pub(super) fn source(
    pass: &Pass,
    scalar: ScalarType,
    alignment: usize,
    device: &Capabilities,
    tables: &mut Tables,
) -> Source<Arguments> {
    let Pass { extents, digit, block, load, actions, store } = pass;
    let templates = concat!(include_str!("../kernels/number.cuh"), include_str!("../kernels/fft.cuh"));
    let mut source = Source::new(&format!("fft_{}", block.size), scalar, block.crew * block.lines, templates);
    source.numbers(scalar, alignment);
    for (name, value) in [("SIZE", block.size), ("LINES", block.lines), ("CREW", block.crew), ("POINTS", block.points)]
    {
        source.constant(&format!("unsigned {name}"), value);
    }
    source.alias("line_type", if u32::try_from(pass.lines()).is_ok() { "unsigned" } else { "unsigned long long" });
    let transforms = actions.iter().filter(|(action, _)| matches!(action, Action::Transform)).count();
    source.registers = match block.points * scalar.size() {
        ..=160 if transforms == 1 => Some(80),
        ..=256 => Some(128),
        _ => None,
    };
    for &radix in BTreeSet::from_iter(&block.radices) {
        let roots = (0..radix).flat_map(|k| [root(k, radix).re, root(k, radix).im]);
        source.table(&format!("roots{radix}"), &roots.collect::<Vec<_>>());
    }

    let has_columns = [load, store].map(|side| side.has_columns(extents, *digit));
    let mut order: Vec<usize> = (0..extents.len()).filter(|other| other != digit && extents[*other] > 1).collect();
    order.sort_by_key(|&other| if has_columns[0] { load } else { store }.step(other).wrapping_sub(1));
    // A transform starts with the radix that the last one ended with, so its points are where they belong.
    let mut stages: Vec<Hold> = Vec::new();
    for transform in 0..transforms {
        let holds = block.radices.iter().map(|&radix| Hold { radix, has_columns: has_columns[0] });
        if transform % 2 == 0 { stages.extend(holds) } else { stages.extend(holds.rev()) }
    }
    if block.radices.len() > 1 {
        stages.last_mut().expect("there is a stage").has_columns = has_columns[1];
    }

    let (mut emitter, mut hold, mut stages) =
        (Emitter { pass, order, source, tables }, stages[0], stages.chunks(block.radices.len()));
    let line = emitter.line(hold, load);
    emitter.source.statement(format!("Points points = {{}}; load<{hold}>(points, {line})"));
    for (action, is_adjoint) in actions {
        let swaps = usize::from(*is_adjoint);
        if !matches!(action, Action::Transform) {
            emitter.act(hold, action, *is_adjoint);
            continue;
        }
        (0..swaps).for_each(|_| emitter.act(hold, action, true));
        let mut span = 1;
        for (stage, &next) in stages.next().expect("each was counted").iter().enumerate() {
            let source = &mut emitter.source;
            if stage > 0 {
                let [gap, pitch] =
                    padding(block, [hold, next], span, 128 / scalar.size(), device.max_shared_bytes / scalar.size());
                let barrier = if source.shared_bytes > 0 { "__syncthreads(); " } else { "" };
                source.statement(format!("{barrier}exchange<{hold}, {next}, {span}, {gap}, {pitch}>(points)"));
                source.shared_bytes = source.shared_bytes.max(pitch * block.lines * scalar.size());
                (span, hold) = (span * hold.radix, next);
            }
            let start = if span > 1 { emitter.tables.start(Table::Stage { span, radix: hold.radix }) } else { 0 };
            source.statement(format!("butterflies<{hold}, {span}>(points, tables + {start}, roots{})", hold.radix));
        }
        (0..swaps).for_each(|_| emitter.act(hold, action, true));
    }
    let line = emitter.line(hold, store);
    emitter.source.statement(format!("store<{hold}>(points, {line}, block * LINES + {hold}::line() < lines)"));
    emitter.source
}
