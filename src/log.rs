//! Diagnostics on standard error, written only when `SUMFACT_LOG` asks for them.

use std::io::Write;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Level {
    Off,
    /// Once for each context, kernel or cache event.
    Info,
    /// Once for each call.
    Debug,
}

pub(crate) static LEVEL: LazyLock<Level> =
    LazyLock::new(|| match std::env::var("SUMFACT_LOG").unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "0" | "off" => Level::Off,
        "info" => Level::Info,
        _ => Level::Debug,
    });

#[cold]
pub(crate) fn write(message: std::fmt::Arguments) {
    // One write keeps the lines of ranks apart. A closed stderr is not the host's problem.
    let _ = std::io::stderr().write_all(format!("sumfact: {message}\n").as_bytes());
}

macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        if *$crate::log::LEVEL >= $crate::log::Level::$level {
            $crate::log::write(format_args!($($message)+));
        }
    };
}

pub(crate) use log;
