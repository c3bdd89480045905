//! Launches the programs' kernels, through the CUDA driver, on a stream that Persica communicates on too.
//!
//! The kernels are in `kernels/`, and are trusted as the Rust beside them is: each stays within the lengths
//! that it is given. What can be checked is: a launch's arguments are compared with the PTX.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{CUcontext, CUdevice, CUevent, CUfunction, CUmodule, CUstream};
use persica::{Job, Region, Stream};

/// The number of threads in every block, as in `kernels/common.cuh`.
pub const THREADS: usize = 128;

/// Declares functions of `libcuda.so.1`. cudarc's own would prefer `libcuda.so`, which may be the toolkit's stub.
macro_rules! driver_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        unsafe fn $name($($argument: $type),*) -> Result<()> {
            type Function = unsafe extern "C" fn($($type),*) -> c_uint;
            static FOUND: OnceLock<Option<Function>> = OnceLock::new();
            let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes())?;
            // SAFETY: the symbol is null, or the function that `cuda.h` declares so.
            let found = FOUND.get_or_init(|| unsafe {
                std::mem::transmute::<*mut c_void, Option<Function>>(driver_symbol(name))
            });
            let function = found.with_context(|| format!("libcuda.so.1 has no {name:?}"))?;
            // SAFETY: the caller's promise.
            let code = unsafe { function($($argument),*) };
            ensure!(code == 0, "{} failed with CUDA error {code}", stringify!($name));
            Ok(())
        }
    )*};
}

driver_functions! {
    fn cuDeviceGet(device: &mut CUdevice, ordinal: c_int);
    fn cuDevicePrimaryCtxRetain(context: &mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuModuleLoadData(module: &mut CUmodule, image: *const c_char);
    fn cuModuleGetFunction(function: &mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuModuleUnload(module: CUmodule);
    fn cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
    fn cuEventCreate(event: &mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventElapsedTime(milliseconds: &mut f32, start: CUevent, end: CUevent);
    fn cuEventDestroy_v2(event: CUevent);
}

/// Null if there is no driver, or it has no such symbol.
fn driver_symbol(name: &CStr) -> *mut c_void {
    const RTLD_LAZY: c_int = 1;
    unsafe extern "C" {
        fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: both names are C strings, and the driver is sound to load.
    unsafe {
        let library = dlopen(c"libcuda.so.1".as_ptr(), RTLD_LAZY);
        if library.is_null() { library } else { dlsym(library, name.as_ptr()) }
    }
}

/// A module of kernels on this rank's GPU, with a stream of their own.
pub struct Gpu {
    stream: Stream,
    device: CUdevice,
    context: CUcontext,
    module: CUmodule,
    /// Each with the sizes of its parameters.
    kernels: HashMap<&'static str, (CUfunction, Vec<usize>)>,
}

// SAFETY: the driver lets any thread use a context, a module and its functions.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Loads all the kernels of `ptx` now, since loading one later could block behind a wait on the GPU.
    pub fn load(job: &Job, ptx: &'static str) -> Result<Self> {
        // This starts the driver, or says why there is none.
        let stream = job.stream()?;
        let (ordinal, text) = (job.local_gpu()?.try_into()?, CString::new(ptx)?);
        let (mut device, mut context, mut module) = (0, null_mut(), null_mut());
        // SAFETY: the device is the driver's, the context is retained, and the text ends in a NUL.
        unsafe {
            cuDeviceGet(&mut device, ordinal)?;
            cuDevicePrimaryCtxRetain(&mut context, device)?;
            cuCtxSetCurrent(context)?;
            cuModuleLoadData(&mut module, text.as_ptr()).context("cannot load the kernels")?;
        }
        let mut gpu = Self { stream, device, context, module, kernels: HashMap::new() };
        for (name, sizes) in ptx.split(".entry ").skip(1).filter_map(signature) {
            let mut function = null_mut();
            // SAFETY: the module is loaded.
            unsafe { cuModuleGetFunction(&mut function, module, CString::new(name)?.as_ptr()) }?;
            gpu.kernels.insert(name, (function, sizes));
        }
        Ok(gpu)
    }

    /// The stream on which the kernels run.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Enqueues the kernel `name`, as `blocks` blocks of [`THREADS`] threads.
    pub fn launch(&self, name: &str, blocks: usize, arguments: &[&dyn Argument]) -> Result<()> {
        let (function, sizes) =
            self.kernels.get(name).with_context(|| format!("no kernel is named {name}"))?;
        let mut values = Vec::from_iter(arguments.iter().map(|argument| argument.bytes()));
        let given = Vec::from_iter(values.iter().map(Vec::len));
        ensure!(given == *sizes, "the kernel {name} takes arguments of {sizes:?} bytes, not {given:?}");
        if blocks == 0 {
            return Ok(());
        }
        let mut pointers = Vec::from_iter(values.iter_mut().map(|value| value.as_mut_ptr().cast::<c_void>()));
        let (blocks, threads) = (blocks.try_into()?, THREADS as u32);
        let (stream, pointers) = (self.stream.as_raw().cast(), pointers.as_mut_ptr());
        self.enter()?;
        // SAFETY: the function and the stream are alive, and the driver copies the arguments, which have the
        // sizes that it expects. No Rust reference points into the GPU memory that the kernel works on.
        unsafe { cuLaunchKernel(*function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, null_mut()) }
            .with_context(|| format!("cannot launch the kernel {name}"))
    }

    /// Enqueues a kernel that goes through `items` items with `each_item` of `kernels/common.cuh`.
    pub fn launch_over(&self, name: &str, items: usize, arguments: &[&dyn Argument]) -> Result<()> {
        self.launch(name, blocks_for(items), arguments)
    }

    /// Waits for all that is enqueued. Do so before the host, or a collective call, touches what a kernel uses.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained until this is dropped.
        unsafe { cuCtxSetCurrent(self.context) }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are not used again. The stream keeps the context alive for itself.
        unsafe {
            // After a failure, kernels may still be queued. The module then goes with the process.
            if self.synchronize().and_then(|()| self.enter()).is_ok() {
                let _ = cuModuleUnload(self.module);
            }
            let _ = cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

/// Times communication in stream order, of which the host sees only the enqueuing.
pub struct StreamWatch<'a> {
    gpu: &'a Gpu,
    /// One before and one after each stretch.
    events: Vec<CUevent>,
}

impl<'a> StreamWatch<'a> {
    /// A watch on the stream of `gpu`.
    pub fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, events: Vec::new() }
    }

    /// Counts the time that the stream spends on what `enqueue` adds to it.
    pub fn communicate(&mut self, enqueue: impl FnOnce(&Stream) -> persica::Result<()>) -> Result<()> {
        self.record()?;
        let enqueued = enqueue(self.gpu.stream());
        self.record()?;
        Ok(enqueued?)
    }

    /// Waits for the stream, and gives the time that was counted since the last call.
    pub fn take(&mut self) -> Result<Duration> {
        self.gpu.synchronize()?;
        let counted = std::mem::replace(self, Self::new(self.gpu));
        let mut milliseconds = 0.0;
        for pair in counted.events.chunks_exact(2) {
            let mut elapsed = 0.0;
            // SAFETY: the events live until `counted` is dropped.
            unsafe { cuEventElapsedTime(&mut elapsed, pair[0], pair[1]) }?;
            milliseconds += elapsed;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3)?)
    }

    fn record(&mut self) -> Result<()> {
        self.gpu.enter()?;
        let mut event = null_mut();
        // SAFETY: with no flags, it is an event that keeps time.
        unsafe { cuEventCreate(&mut event, 0) }?;
        self.events.push(event);
        // SAFETY: the event and the stream are alive, and of the same context.
        unsafe { cuEventRecord(event, self.gpu.stream.as_raw().cast()) }
    }
}

impl Drop for StreamWatch<'_> {
    fn drop(&mut self) {
        for &event in &self.events {
            // SAFETY: the event is ours. The driver keeps it for as long as the stream needs it.
            let _ = unsafe { cuEventDestroy_v2(event) };
        }
    }
}

/// Enough blocks for `items` items, and no more than a large GPU runs at once.
pub fn blocks_for(items: usize) -> usize {
    items.div_ceil(THREADS).min(2048)
}

/// A kernel's name and the sizes of its parameters, from `name(.param .u64 a, .param .align 8 .b8 b[24])`.
fn signature(entry: &str) -> Option<(&str, Vec<usize>)> {
    let (name, parameters) = entry.split_once(')')?.0.split_once('(')?;
    let size = |parameter: &str| match parameter.split_once('[') {
        Some((_, count)) => count.split_once(']')?.0.parse().ok(),
        None => Some(parameter.split_whitespace().next()?.get(2..)?.parse::<usize>().ok()? / 8),
    };
    Some((name, parameters.split(".param").skip(1).map(size).collect::<Option<_>>()?))
}

/// What a kernel takes: a number, an array of them for a `struct`, or a region or a part of one for a pointer.
pub trait Argument {
    /// The value as the kernel sees it.
    fn bytes(&self) -> Vec<u8>;
}

/// The pointer that lies so many bytes into a region.
#[derive(Clone, Copy, Debug)]
pub struct At<'a>(pub &'a Region, pub usize);

impl Argument for At<'_> {
    fn bytes(&self) -> Vec<u8> {
        (self.0.as_ptr().addr() + self.1).bytes()
    }
}

impl Argument for Region {
    fn bytes(&self) -> Vec<u8> {
        At(self, 0).bytes()
    }
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    fn bytes(&self) -> Vec<u8> {
        self.iter().flat_map(T::bytes).collect()
    }
}

macro_rules! numbers_are_arguments {
    ($($number:ty),*) => {$(
        impl Argument for $number {
            fn bytes(&self) -> Vec<u8> {
                self.to_ne_bytes().into()
            }
        }
    )*};
}
numbers_are_arguments!(i32, u32, u64, usize, f32, f64);
