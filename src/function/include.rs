//! Reading a function's source, with its includes expanded.
//!
//! The result is one text, so the kernel cache sees every included file, and each vendor's compiler the same ones.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error};
use crate::spec::DeviceFunction;

/// The largest source, with its includes.
const MAX_SOURCE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 200;

/// Headers whose part is played by the prelude of user code, in `ceed.cuh`.
const PROVIDED: &[&str] = &[
    "ceed.h",
    "ceed/types.h",
    "ceed/ceed.h",
    "ceed/backend.h",
    "ceed/ceed-f32.h",
    "ceed/ceed-f64.h",
    "sumfact.h",
    "assert.h",
    "float.h",
    "limits.h",
    "math.h",
    "stdbool.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
    "cmath",
    "cstddef",
    "cstdint",
];

/// Where a GPU finds a C or C++ function.
#[derive(Clone, Debug, Default)]
pub struct SourceFile {
    /// The file. A relative path is tried as it is, and then in each include folder.
    pub path: PathBuf,
    /// The function in it.
    pub name: String,
    /// Where includes are looked for, after the including file's own folder.
    pub include_folders: Vec<PathBuf>,
    /// Macros, each as `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// A C string literal. Only what could end it, or start an escape, is escaped.
fn quoted(text: &[u8]) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '?' => format!("\\{letter}"),
        _ if letter.is_ascii_control() => format!("\\{:03o}", letter as u8),
        _ => letter.to_string(),
    };
    format!("\"{}\"", String::from_utf8_lossy(text).chars().map(escape).collect::<String>())
}

/// A line without its comments, given whether it starts inside one.
fn code_of(line: &str, in_comment: &mut bool) -> String {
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
struct Line<'a> {
    text: &'a str,
    directive: Option<(String, String)>,
    /// Whether a comment is open before it, and after it.
    in_comment: [bool; 2],
    is_blank: bool,
}

fn scan(text: &str) -> Vec<Line<'_>> {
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
    fn is(&self, name: &str) -> Option<&str> {
        self.directive.as_ref().filter(|(found, _)| found == name).map(|(_, rest)| rest.as_str())
    }

    /// How the line changes the number of open conditionals.
    fn nesting(&self) -> isize {
        isize::from(["if", "ifdef", "ifndef"].iter().any(|name| self.is(name).is_some()))
            - isize::from(self.is("endif").is_some())
    }
}

/// Whether one `#ifndef` and its `#define` enclose the whole file.
fn is_guarded(lines: &[Line]) -> bool {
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

struct Expansion<'a> {
    folders: &'a [PathBuf],
    text: String,
    open: Vec<PathBuf>,
    /// Files that count once, and certainly have.
    done: HashSet<PathBuf>,
    /// A number for the guard of each file with `#pragma once`.
    numbers: HashMap<PathBuf, usize>,
}

impl Expansion<'_> {
    fn find(&self, name: &Path, first: Option<&Path>) -> Option<PathBuf> {
        first
            .into_iter()
            .chain(self.folders.iter().map(PathBuf::as_path))
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
    }

    /// `is_certain` says that no conditional can skip this inclusion.
    fn expand(&mut self, path: &Path, is_certain: bool) -> Result<()> {
        let failure = |cause| error!(System, "cannot read the source file {path:?}: {cause}");
        let identity = path.canonicalize().map_err(failure)?;
        if self.done.contains(&identity) || self.open.contains(&identity) {
            return Ok(());
        }
        let size = self.text.len().saturating_add(std::fs::metadata(path).map_err(failure)?.len() as usize);
        ensure!(
            size <= MAX_SOURCE_BYTES,
            SizeOverflow,
            "with {path:?}, the source is past the limit of {MAX_SOURCE_BYTES} bytes"
        );
        ensure!(self.open.len() < MAX_DEPTH, SizeOverflow, "{path:?} is included past the depth limit of {MAX_DEPTH}");
        let contents =
            String::from_utf8_lossy(&std::fs::read(path).map_err(failure)?).replace("\r\n", "\n").replace('\r', "\n");
        let lines = scan(contents.trim_start_matches('\u{feff}'));

        let (is_once, is_guarded) = (lines.iter().any(|line| line.is("pragma") == Some("once")), is_guarded(&lines));
        if is_certain && (is_once || is_guarded) {
            self.done.insert(identity.clone());
        }
        if is_once {
            let count = self.numbers.len();
            let number = self.numbers.entry(identity.clone()).or_insert(count);
            let _ = writeln!(self.text, "#ifndef SF_ONCE_{number}\n#define SF_ONCE_{number}");
        }
        self.open.push(identity);
        let (name, mut depth) = (quoted(path.as_os_str().as_encoded_bytes()), -isize::from(is_guarded));
        let _ = writeln!(self.text, "#line 1 {name}");
        // A skipped group hides the `#line` that ends an expansion in it, so each conditional is followed by one.
        let mut has_expanded = false;
        for (number, line) in (2..).zip(&lines) {
            depth += line.nesting();
            let target = line
                .is("include")
                .filter(|rest| rest.len() > 2 && rest.starts_with(['"', '<']) && rest.ends_with(['"', '>']));
            let is_replaced = target.is_some() || line.is("pragma") == Some("once");
            if is_replaced {
                self.text += if line.in_comment[0] { "*/" } else { "" };
                if let Some(target) = target {
                    self.include(target, path, is_certain && depth == 0)?;
                }
                has_expanded = true;
            } else {
                self.text += line.text;
            }
            let ends_group =
                ["else", "elif", "endif"].iter().any(|name| line.is(name).is_some()) && !line.text.ends_with('\\');
            if is_replaced || has_expanded && ends_group && !line.in_comment[1] {
                let _ = write!(self.text, "\n#line {number} {name}\n{}", if line.in_comment[1] { "/*" } else { "" });
            } else {
                self.text.push('\n');
            }
        }
        self.open.pop();
        // The blank line ends a last line that is continued.
        self.text += if is_once { "\n#endif\n" } else { "\n" };
        Ok(())
    }

    fn include(&mut self, target: &str, from: &Path, is_certain: bool) -> Result<()> {
        let name = &target[1..target.len() - 1];
        let found = self.find(Path::new(name), from.parent().filter(|_| target.starts_with('"')));
        // libCEED's own headers are found in its source root, but are not for a GPU.
        if PROVIDED.contains(&name) && (found.is_none() || name.starts_with("ceed") || name.starts_with("sumfact")) {
            return Ok(());
        }
        match found {
            Some(path) => {
                self.text.push('\n');
                self.expand(&path, is_certain)?;
            }
            // This is no error if a conditional skips it.
            None => _ = write!(self.text, "#error cannot find the include file {}", quoted(name.as_bytes())),
        }
        Ok(())
    }
}

impl SourceFile {
    pub(super) fn load(&self) -> Result<DeviceFunction> {
        ensure!(
            self.name.split("::").all(is_identifier),
            InvalidArgument,
            "the function's name is {:?}; expected an identifier",
            self.name
        );
        let mut text = String::new();
        for define in &self.defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            let mut opens_comment = false;
            code_of(define, &mut opens_comment);
            let is_one_line =
                !define.contains(['\n', '\r', '\0']) && !define.trim_end().ends_with('\\') && !opens_comment;
            let is_named = is_identifier(name.split('(').next().unwrap_or_default());
            ensure!(
                is_one_line && is_named,
                InvalidArgument,
                "the define {define:?} is not NAME or NAME=VALUE on one line"
            );
            let _ = writeln!(text, "#define {name} {value}");
        }
        let mut expansion = Expansion {
            folders: &self.include_folders,
            text,
            open: Vec::new(),
            done: HashSet::new(),
            numbers: HashMap::new(),
        };
        let path = expansion.find(&self.path, Some(Path::new(""))).ok_or_else(|| {
            error!(
                System,
                "the source file {:?} of {} was not found, as it is or in {:?}",
                self.path,
                self.name,
                self.include_folders
            )
        })?;
        expansion.expand(&path, true)?;
        Ok(DeviceFunction { text: expansion.text, name: self.name.clone() })
    }
}
