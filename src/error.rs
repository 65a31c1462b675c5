//! The one error type, and its stable codes.

/// The result of every fallible call.
pub type Result<T> = std::result::Result<T, Error>;

/// The cause of a failure. These values are the status codes of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// A required handle or pointer is null.
    NullArgument = 1,
    /// A handle is of another kind, was destroyed, or never came from this library.
    InvalidHandle = 2,
    /// An argument is outside its range, or contradicts another.
    InvalidArgument = 3,
    /// An integer is no value of its enum, or has flag bits that mean nothing.
    UnknownFlag = 4,
    /// A vector or array has the wrong length.
    Length = 5,
    /// The scalar types of the arguments differ.
    ScalarType = 6,
    /// An input and an output share entries.
    Overlap = 7,
    /// A vector is read before it was written.
    Uninitialized = 8,
    /// A lease on the vector excludes this access.
    Leased = 9,
    /// A restore has no matching get.
    NotLeased = 10,
    /// A vector is destroyed while it is leased.
    DestroyLeased = 11,
    /// A size does not fit the address space, or is past a stated limit.
    SizeOverflow = 12,
    /// Host or device memory is exhausted.
    OutOfMemory = 13,
    /// A backend's driver, compiler or device is missing.
    Unavailable = 14,
    /// The backend has no such facility.
    Unsupported = 15,
    /// The objects belong to different contexts.
    ContextMismatch = 16,
    /// The vector holds no array from the caller in that memory.
    NothingToTake = 17,
    /// The call needs the host's part, which a graph capture cannot record.
    Capturing = 18,
    /// A kernel did not compile.
    Compilation = 19,
    /// The GPU driver reported a failure.
    Device = 20,
    /// A file or thread operation failed.
    System = 21,
    /// A defect in this library.
    Internal = 22,
    /// A pointwise function returned a failure.
    Function = 23,
    /// The Jacobian of a mesh's element is not positive.
    InvertedElement = 24,
    /// A matrix's leading dimension is too small for its size, or a vector's increment is zero.
    LeadingDimension = 25,
    /// The ranks gave different arguments where they must give the same, or their parts do not make a whole.
    RanksDisagree = 26,
    /// MPI or the host's callback reported a failure.
    Communication = 27,
}

/// A failure: a stable kind, and a message that names the argument and what was expected.
///
/// ```
/// use sumfact::{Context, ErrorKind};
///
/// let context = Context::new("auto")?;
/// let (x, y) = (context.vector_from(&[1.0, 2.0, 3.0])?, context.vector_from(&[1.0, 2.0])?);
/// let error = y.axpy(1.0, &x).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Length);
/// assert_eq!(error.to_string(), "x has 3 entries; expected 2");
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Failure>);

/// Boxed, so that a `Result<()>` fits a register.
#[derive(Clone)]
struct Failure {
    kind: ErrorKind,
    message: String,
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Error").field("kind", &self.0.kind).field("message", &self.0.message).finish()
    }
}

impl Error {
    /// Creates an error, as a backend written outside this crate needs to.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Failure { kind, message: message.into() }))
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Prefixes the message with the argument that it concerns.
    pub(crate) fn about(self, subject: &str) -> Self {
        Self::new(self.0.kind, format!("{subject}: {}", self.0.message))
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

/// The product of sizes, refused if no array could be that long.
pub(crate) fn checked_size(what: &str, factors: &[usize]) -> Result<usize> {
    if factors.contains(&0) {
        return Ok(0);
    }
    let product = factors.iter().try_fold(1usize, |product, &factor| product.checked_mul(factor));
    product.filter(|&size| isize::try_from(size).is_ok()).ok_or_else(|| {
        let factors: Vec<String> = factors.iter().map(usize::to_string).collect();
        error!(SizeOverflow, "{what} is {}, which exceeds {}", factors.join(" x "), isize::MAX)
    })
}
