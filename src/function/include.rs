//! Reading a function's source, with its includes expanded.
//!
//! The result is one text, so the kernel cache sees every included file, and each vendor's compiler the same ones.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::directives::{code_of, is_guarded, scan};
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

/// What an `#include` stands for.
enum Target {
    File(PathBuf),
    Provided,
    /// Why there is none. This is no error if a conditional skips it.
    Missing(String),
}

struct Expansion<'a> {
    folders: &'a [PathBuf],
    text: String,
    open: Vec<PathBuf>,
    /// Files that count once, and certainly have if the current line is compiled.
    done: Vec<PathBuf>,
    /// The file that each macro names, unless it has been defined in several ways.
    macros: HashMap<String, Option<String>>,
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

    fn define(&mut self, name: &str, value: &str) {
        let known = self.macros.entry(name.to_owned()).or_insert_with(|| Some(value.to_owned()));
        known.take_if(|known| known != value);
    }

    fn resolve(&self, operand: &str, from: &Path) -> Target {
        let operand = self.macros.get(operand).and_then(Option::as_deref).unwrap_or(operand);
        let (is_quoted, Some(name)) =
            (operand.starts_with('"'), operand.strip_prefix(['"', '<']).and_then(|rest| rest.strip_suffix(['"', '>'])))
        else {
            return Target::Missing(format!("cannot tell which file the macro {} names", quoted(operand.as_bytes())));
        };
        match self.find(Path::new(name), from.parent().filter(|_| is_quoted)) {
            // The host's own headers may be in an include folder, but are not for a GPU.
            found
                if PROVIDED.contains(&name)
                    && (found.is_none() || !is_quoted || name.starts_with("ceed") || name.starts_with("sumfact")) =>
            {
                Target::Provided
            }
            Some(path) => Target::File(path),
            None => Target::Missing(format!("cannot find the include file {}", quoted(name.as_bytes()))),
        }
    }

    /// Answers each `__has_include`, since the compiler sees none of the files.
    fn answer_queries(&self, mut line: &str, from: &Path) -> String {
        let mut answered = String::new();
        while let Some((before, rest)) = line.split_once("__has_include")
            && let Some((operand, after)) =
                rest.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')')).or(Some(("", rest)))
        {
            answered += before;
            answered += match self.resolve(operand.trim(), from) {
                _ if operand.is_empty() => "__has_include",
                Target::Missing(_) => " 0 ",
                _ => " 1 ",
            };
            line = after;
        }
        answered + line
    }

    fn expand(&mut self, path: &Path) -> Result<()> {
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
        if is_once || is_guarded {
            self.done.push(identity.clone());
        }
        if is_once {
            let count = self.numbers.len();
            let number = self.numbers.entry(identity.clone()).or_insert(count);
            let _ = writeln!(self.text, "#ifndef SF_ONCE_{number}\n#define SF_ONCE_{number}");
        }
        self.open.push(identity);
        // For each open conditional, how many files were done before it.
        let (name, mut marks) = (quoted(path.as_os_str().as_encoded_bytes()), Vec::new());
        let _ = writeln!(self.text, "#line 1 {name}");
        // A skipped group hides the `#line` that ends an expansion in it, so each conditional is followed by one.
        let mut has_expanded = false;
        for (number, line) in (2..).zip(&lines) {
            let ends_group = ["else", "elif", "endif"].iter().any(|name| line.is(name).is_some());
            if let Some(&mark) = marks.last().filter(|_| ends_group && marks.len() > usize::from(is_guarded)) {
                self.done.truncate(mark);
            }
            marks.resize(marks.len().saturating_add_signed(line.nesting()), self.done.len());
            if let Some((name, value)) = line.is("define").and_then(|rest| rest.split_once(char::is_whitespace)) {
                self.define(name, value.trim());
            }
            let is_replaced = line.is("include").is_some() || line.is("pragma") == Some("once");
            if is_replaced {
                self.text += if line.in_comment[0] { "*/" } else { "" };
                match line.is("include").map(|operand| self.resolve(operand, path)) {
                    Some(Target::File(included)) => {
                        self.text.push('\n');
                        self.expand(&included)?;
                    }
                    Some(Target::Missing(reason)) => _ = write!(self.text, "#error {reason}"),
                    Some(Target::Provided) | None => {}
                }
                has_expanded = true;
            } else {
                self.text += &self.answer_queries(line.text, path);
            }
            let ends_group = ends_group && !line.text.ends_with('\\');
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
            done: Vec::new(),
            macros: self
                .defines
                .iter()
                .filter_map(|define| define.split_once('='))
                .map(|(name, value)| (name.to_owned(), Some(value.to_owned())))
                .collect(),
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
        expansion.expand(&path)?;
        Ok(DeviceFunction { text: expansion.text, name: self.name.clone() })
    }
}
