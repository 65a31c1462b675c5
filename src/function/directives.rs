//! Finding the preprocessor's directives in a C source.

/// A line without its comments, given whether it starts inside one.
pub(super) fn code_of(line: &str, in_comment: &mut bool) -> String {
    let (mut code, mut quote, mut letters) = (String::new(), None, line.chars().peekable());
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('*', _) if *in_comment && letters.next_if_eq(&'/').is_some() => *in_comment = false,
            _ if *in_comment => {}
            ('/', None) if letters.next_if_eq(&'/').is_some() => break,
            ('/', None) if letters.next_if_eq(&'*').is_some() => {
                *in_comment = true;
                code.push(' ');
            }
            ('\\', Some(_)) => code.extend([letter].into_iter().chain(letters.next())),
            _ => {
                if matches!(letter, '"' | '\'') && quote.is_none_or(|open| open == letter) {
                    quote = quote.xor(Some(letter));
                }
                code.push(letter);
            }
        }
    }
    code
}

/// A line of a file, and its directive's name and rest if it is one.
pub(super) struct Line<'a> {
    pub(super) text: &'a str,
    directive: Option<(String, String)>,
    /// Whether a comment is open before it, and after it.
    pub(super) in_comment: [bool; 2],
    is_blank: bool,
}

pub(super) fn scan(text: &str) -> Vec<Line<'_>> {
    let (mut in_comment, mut is_continued) = (false, false);
    let scan_line = |text| {
        let before = in_comment;
        let code = code_of(text, &mut in_comment);
        let rest = code.trim().strip_prefix('#').filter(|_| !is_continued).map(str::trim_start);
        let directive = rest
            .map(|rest| rest.split_at(rest.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(rest.len())));
        is_continued = text.ends_with('\\');
        let directive = directive.map(|(name, rest)| (name.to_owned(), rest.trim().to_owned()));
        Line { text, directive, in_comment: [before, in_comment], is_blank: code.trim().is_empty() }
    };
    text.lines().map(scan_line).collect()
}

impl Line<'_> {
    pub(super) fn is(&self, name: &str) -> Option<&str> {
        self.directive.as_ref().filter(|(found, _)| found == name).map(|(_, rest)| rest.as_str())
    }

    /// How the line changes the number of open conditionals.
    pub(super) fn nesting(&self) -> isize {
        isize::from(["if", "ifdef", "ifndef"].iter().any(|name| self.is(name).is_some()))
            - isize::from(self.is("endif").is_some())
    }
}

/// Whether one `#ifndef` and its `#define` enclose the whole file.
pub(super) fn is_guarded(lines: &[Line]) -> bool {
    let code: Vec<&Line> = lines.iter().filter(|line| !line.is_blank).collect();
    let [first, second, inner @ .., _] = &code[..] else { return false };
    let mut depth = 1;
    first
        .is("ifndef")
        .is_some_and(|guard| second.is("define").and_then(|rest| rest.split_whitespace().next()) == Some(guard))
        && inner.iter().all(|line| {
            depth += line.nesting();
            depth > 1 || depth == 1 && line.is("else").or(line.is("elif")).is_none()
        })
}
