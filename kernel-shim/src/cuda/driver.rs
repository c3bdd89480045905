//! Calls into libcuda, and what they can fail with.
//!
//! cudarc declares the functions. Its own wrappers prefer `libcuda.so`, which may be the toolkit's stub,
//! panic on a missing symbol, and return a Rust enum that a newer driver's codes would violate. So `call!`
//! takes each signature from cudarc, but looks the symbol up itself and reads the result as an integer.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::CUresult;
use libloading::os::unix::{Library, RTLD_LAZY};

/// The driver's own name. `libcuda.so` is for the linker.
const LIBRARY_NAME: &str = "libcuda.so.1";

/// What a driver call gave, or why it failed.
pub type Result<T> = std::result::Result<T, Error>;

/// Why the driver could not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There is no driver.
    #[error("cannot load libcuda.so.1: install the NVIDIA driver, or add its folder to LD_LIBRARY_PATH")]
    NoLibrary,
    /// The driver lacks a function.
    #[error("the CUDA driver has no {call}: install a newer one")]
    NoFunction {
        /// The function's name.
        call: &'static str,
    },
    /// The driver refused a call.
    #[error("{call} failed with {}", explain(*code))]
    Call {
        /// The function's name.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
    },
    /// A call on memory from `cuMemMap` met other memory, or a hole.
    #[error("the address {address:#x} is not of memory from cuMemMap")]
    NotMapped {
        /// The first such address.
        address: u64,
    },
    /// Memory from `cuMemMap` cannot be exported as a file descriptor.
    #[error(
        "the memory at {address:#x} was made by cuMemCreate with requestedHandleTypes {handle_types:#x}, \
         which lacks CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"
    )]
    NotExportable {
        /// Where the first such chunk starts.
        address: u64,
        /// What it can be exported as: 0 for nothing, 8 for a fabric handle.
        handle_types: u32,
    },
}

impl Error {
    pub(super) fn is(&self, expected: CUresult) -> bool {
        matches!(self, Self::Call { code, .. } if *code == expected as u32)
    }
}

/// Calls a driver function, and gives a `Result<()>`. It is as unsafe as that function, whose signature
/// comes from the calling crate's cudarc.
#[doc(hidden)]
#[macro_export]
macro_rules! cuda_call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        use cudarc::driver::sys;
        use $crate::cuda::{Symbol, check};
        static SYMBOL: Symbol = Symbol::new(stringify!($name));
        let declared: unsafe fn($($crate::cuda_call!(@inferred $argument)),*) -> sys::CUresult = sys::$name;
        match SYMBOL.with_signature_of(declared) {
            Ok(function) => check(stringify!($name), function($($argument),*)),
            Err(error) => Err(error),
        }
    }};
    (@inferred $argument:expr) => { _ };
}
#[doc(inline)]
pub use cuda_call as call;

/// The type of one of cudarc's functions.
pub trait Declared {
    /// The same function, as the driver exports it.
    type Exported: Copy;
}

macro_rules! declared {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Declared for unsafe fn($($argument),*) -> CUresult {
            type Exported = unsafe extern "C" fn($($argument),*) -> u32;
        }
    )*};
}
declared! { () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, F, G, H, I, J, K) }

type Function = unsafe extern "C" fn();

/// A driver function, looked up on first use.
pub struct Symbol {
    name: &'static str,
    function: OnceLock<Result<Function>>,
}

impl Symbol {
    /// The function of that name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, function: OnceLock::new() }
    }

    /// The driver's function, typed as cudarc's.
    pub fn with_signature_of<D: Declared>(&self, _: D) -> Result<D::Exported> {
        let function = (*self.function.get_or_init(|| look_up(self.name)))?;
        // SAFETY: both are pointers to C functions, and calling the result is itself unsafe.
        Ok(unsafe { std::mem::transmute_copy::<Function, D::Exported>(&function) })
    }
}

fn look_up<F: Copy>(name: &'static str) -> Result<F> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: the driver is sound to load.
    let library = LIBRARY.get_or_init(|| unsafe { Library::new(LIBRARY_NAME) }.ok()).as_ref();
    // SAFETY: every `F` here is an unsafe function pointer, and the library is never unloaded.
    let symbol = unsafe { library.ok_or(Error::NoLibrary)?.get::<F>(name) };
    symbol.map(|symbol| *symbol).map_err(|_| Error::NoFunction { call: name })
}

/// Turns the code that `call` gave into a result.
pub fn check(call: &'static str, code: u32) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(Error::Call { call, code }) }
}

/// The code's name, such as `CUDA_ERROR_OUT_OF_MEMORY`, and the driver's words for it.
fn explain(code: u32) -> String {
    match (words("cuGetErrorName", code), words("cuGetErrorString", code)) {
        (Some(name), Some(text)) => format!("{name}: {text}"),
        _ => format!("code {code}"),
    }
}

fn words(function: &'static str, code: u32) -> Option<String> {
    let function = look_up::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>(function).ok()?;
    let mut string = ptr::null();
    // SAFETY: both functions take any code, and leave null or a static string in `string`.
    unsafe {
        function(code, &mut string);
        (!string.is_null()).then(|| CStr::from_ptr(string).to_string_lossy().into())
    }
}

/// Reports a failure in a destructor. At exit the driver may have gone first, taking everything with it.
pub(super) fn log_failed_release(result: Result<()>) {
    // Once a context has failed, so does every release in it.
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if let Err(error) = result
        && !error.is(CUresult::CUDA_ERROR_DEINITIALIZED)
    {
        match HAS_WARNED.swap(true, Ordering::Relaxed) {
            false => tracing::warn!("cannot release a GPU resource: {error}"),
            true => tracing::debug!("cannot release a GPU resource: {error}"),
        }
    }
}

pub(super) fn initialise() -> Result<()> {
    // SAFETY: the call has no precondition, and may be repeated.
    unsafe { call!(cuInit(0)) }
}

/// Whether anything in this process has started the driver. Asking neither starts nor loads it.
pub fn is_initialised() -> bool {
    // SAFETY: this flag loads nothing.
    let loaded = unsafe { Library::open(Some(LIBRARY_NAME), RTLD_LAZY | libc::RTLD_NOLOAD) };
    // SAFETY: the count is writable.
    loaded.is_ok() && unsafe { call!(cuDeviceGetCount(&mut 0)) }.is_ok()
}

/// Starts the driver, and counts the GPUs that this process may use.
pub fn device_count() -> Result<usize> {
    initialise()?;
    let mut count = 0;
    // SAFETY: `count` is writable.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    Ok(count.try_into().unwrap_or(0))
}

/// The newest CUDA version that the driver supports, as 1000 × major + 10 × minor.
pub fn driver_version() -> Result<u32> {
    let mut version = 0;
    // SAFETY: `version` is writable.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok(version.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_driver_or_function_is_an_error_and_not_a_panic() {
        let error = look_up::<Function>("cuAbsent").unwrap_err();
        assert!(matches!(error, Error::NoLibrary | Error::NoFunction { call: "cuAbsent" }), "{error}");
    }

    #[test]
    fn a_code_that_nobody_knows_is_still_reported() {
        let message = check("cuInit", 123_456).unwrap_err().to_string();
        assert!(message.starts_with("cuInit failed with code 123456"), "{message}");
    }
}
