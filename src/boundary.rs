//! Checks of the raw arguments of calls from C.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::error::{Result, checked_size, ensure, error};
use crate::{
    Access, Family, FftKind, FieldMode, Layout, Memory, Norm, Order, Ownership, Quadrature, ScalarType, Transpose,
    Triangle,
};

/// Text for C, which cannot hold a NUL.
pub(crate) fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).expect("no NUL is left")
}

/// # Safety
/// The pointer is null, or a NUL-terminated string that outlives the result.
unsafe fn borrowed<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    ensure!(!pointer.is_null(), NullArgument, "{name} is null");
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

/// # Safety
/// As for [`borrowed`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = unsafe { borrowed(pointer, name) }?;
    text.to_str().map_err(|_| error!(InvalidArgument, "{name} is {text:?}; expected UTF-8"))
}

/// # Safety
/// As for [`borrowed`].
pub(crate) unsafe fn path(pointer: *const c_char, name: &str) -> Result<PathBuf> {
    // SAFETY: the caller's promise.
    Ok(OsStr::from_bytes(unsafe { borrowed(pointer, name) }?.to_bytes()).into())
}

/// # Safety
/// The pointer is null, or holds `len` values that outlive the result.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if checked_size(name, &[len, size_of::<T>()])? == 0 {
        return Ok(&[]);
    }
    ensure!(!pointer.is_null(), NullArgument, "{name} is null");
    ensure!(
        pointer.is_aligned(),
        InvalidArgument,
        "{name} is {pointer:p}; expected {}-byte alignment",
        align_of::<T>()
    );
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// # Safety
/// As for [`array`], and nothing else touches the values meanwhile.
pub(crate) unsafe fn array_mut<'a, T>(pointer: *mut T, len: usize, name: &str) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise, and `array` has checked the pointer unless there are no values.
    unsafe {
        Ok(if array(pointer, len, name)?.is_empty() { &mut [] } else { std::slice::from_raw_parts_mut(pointer, len) })
    }
}

/// Where a result goes. Taking it before the work means that a null pointer loses nothing.
///
/// # Safety
/// The pointer is null, or writable while the result lives.
pub(crate) unsafe fn result_slot<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's promise.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| error!(NullArgument, "{name} is null"))
}

/// An enum that C passes as an integer, which may be none of its values.
pub(crate) trait Numbered: Sized {
    /// The values run from 0 to this.
    const LAST: i32;

    fn from_number(number: i32) -> Option<Self>;

    fn checked(number: i32, name: &str) -> Result<Self> {
        Self::from_number(number).ok_or_else(|| error!(UnknownFlag, "{name} is {number}; expected 0 to {}", Self::LAST))
    }
}

macro_rules! numbered {
    ($($type:ident :: $last:ident),*) => {$(
        impl Numbered for $type {
            const LAST: i32 = Self::$last as i32;

            fn from_number(number: i32) -> Option<Self> {
                Self::from_repr(number)
            }
        }
    )*};
}

numbered!(
    Access::ReadWrite,
    Family::Hcurl,
    FftKind::RealConvolution,
    FieldMode::Curl,
    Layout::ElementFastest,
    Memory::Device,
    Norm::Max,
    Order::RowMajor,
    Ownership::Own,
    Quadrature::GaussLobatto,
    ScalarType::C64,
    Transpose::Conjugate,
    Triangle::Upper
);

/// Checks an enum argument. `MaybeUninit` lets it hold any integer, while the header shows the enum.
///
/// # Safety
/// The argument holds an integer.
pub(crate) unsafe fn choice<T: Numbered>(argument: MaybeUninit<T>, name: &str) -> Result<T> {
    const { assert!(size_of::<T>() == size_of::<i32>()) };
    // SAFETY: the sizes are equal, and the caller promises an integer.
    T::checked(unsafe { argument.as_ptr().cast::<i32>().read() }, name)
}
