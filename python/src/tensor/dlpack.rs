//! DLPack 1.x, and the unversioned tensors from before it. The structures follow `dlpack.h`.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use persica::Memory;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};

use super::{Tensor, not_contiguous};
use crate::element::Element;
use crate::errors::{refuse, refuse_because};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// As the stream of `__dlpack__`, it asks the producer not to synchronise.
const NO_STREAM: i32 = -1;

#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    description: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    description: Description,
}

/// Either kind of managed tensor.
trait Managed: Sized + 'static {
    const NAME: &CStr;
    const USED_NAME: &CStr;

    fn new(description: Description, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    fn contents(&self) -> PyResult<(&Description, u64)>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(description: Description, _: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { description, context: ptr::null_mut(), deleter: Some(deleter) }
    }

    fn contents(&self) -> PyResult<(&Description, u64)> {
        Ok((&self.description, 0))
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(description: Description, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { major: 1, minor: 0, context: ptr::null_mut(), deleter: Some(deleter), flags, description }
    }

    fn contents(&self) -> PyResult<(&Description, u64)> {
        match self.major {
            1 => Ok((&self.description, self.flags)),
            major => Err(refuse(format!("the tensor is of DLPack {major}, and this Persica reads DLPack 1"))),
        }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// A managed tensor that is ours to delete.
struct Loan<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread delete a tensor, and nothing else is done with it.
unsafe impl<M: Managed> Send for Loan<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Loan<M> {}

impl<M: Managed> Drop for Loan<M> {
    fn drop(&mut self) {
        // A deleter may need the interpreter, so it is not called once that has ended.
        // SAFETY: the tensor is alive until this one call of its deleter.
        Python::try_attach(|_| unsafe { self.0.as_ref().deleter().map(|delete| delete(self.0.as_ptr())) });
    }
}

pub fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let capsule =
        ask_for_capsule(object).map_err(|cause| refuse_because(object.py(), "borrow the tensor", cause))?;
    take::<Versioned>(&capsule)
        .or_else(|| take::<Unversioned>(&capsule))
        .unwrap_or_else(|| Err(refuse("__dlpack__ did not give an unused DLPack capsule")))
}

fn ask_for_capsule<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let (device_type, _): (i32, i32) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let keywords = PyDict::new(py);
    if matches!(device_type, CUDA | CUDA_MANAGED) {
        keywords.set_item(intern!(py, "stream"), NO_STREAM)?;
    }
    let newer = keywords.copy()?;
    newer.set_item(intern!(py, "max_version"), (1, 0))?;
    newer.set_item(intern!(py, "copy"), false)?;
    match object.call_method(intern!(py, "__dlpack__"), (), Some(&newer)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords))
        }
        outcome => outcome,
    }
}

/// `None` unless the capsule holds that kind.
fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<PyResult<Tensor>> {
    // SAFETY: the first call takes any object. The new name is static, and tells the capsule not to delete the tensor.
    let managed = unsafe {
        if ffi::PyCapsule_IsValid(capsule.as_ptr(), M::NAME.as_ptr()) == 0 {
            return None;
        }
        let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAME.as_ptr()))?;
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr());
        managed.cast::<M>()
    };
    Some(examine(Loan(managed)))
}

fn examine<M: Managed>(loan: Loan<M>) -> PyResult<Tensor> {
    // SAFETY: the tensor is alive while the loan is.
    let (description, flags) = unsafe { loan.0.as_ref() }.contents()?;
    if flags & IS_COPIED != 0 {
        return Err(refuse("the tensor's library gave a copy of it, and not its own memory"));
    }
    let memory = match (description.device_type, usize::try_from(description.device_id)) {
        (CPU | CUDA_HOST, _) => Memory::Host,
        (CUDA | CUDA_MANAGED, Ok(gpu)) => Memory::Gpu(gpu),
        (other, _) => {
            return Err(refuse(format!(
                "the tensor is on DLPack device type {other}, not the host or a CUDA GPU"
            )));
        }
    };
    let bits = usize::from(description.bits) * usize::from(description.lanes);
    if !bits.is_multiple_of(8) {
        return Err(refuse("the tensor's elements are not whole bytes. View it as uint8"));
    }
    let element = match (description.code, description.lanes) {
        (INT, 1) => Element::Signed { bits },
        (UINT, 1) => Element::Unsigned { bits },
        (FLOAT, 1) => Element::Float { bits },
        (BFLOAT, 1) if bits == 16 => Element::BFloat16,
        _ => Element::Other,
    };
    Ok(Tensor {
        address: description.data.expose_provenance().wrapping_add(description.byte_offset as usize),
        len: count_dense_elements(description)?.checked_mul(bits / 8).ok_or_else(bad_shape)?,
        memory,
        element,
        is_read_only: flags & READ_ONLY != 0,
        _loan: Box::new(loan),
    })
}

fn bad_shape() -> PyErr {
    refuse("the tensor's shape is negative, or too large")
}

fn count_dense_elements(description: &Description) -> PyResult<usize> {
    let ndim = usize::try_from(description.ndim).map_err(|_| bad_shape())?;
    // SAFETY: each of the two lists is null or has `ndim` items.
    let list =
        |items: *const i64| (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, ndim) });
    let shape = list(description.shape).or((ndim == 0).then_some(&[])).ok_or_else(bad_shape)?;
    if shape.contains(&0) {
        return Ok(0);
    }
    let mut count: i64 = 1;
    for (axis, &extent) in shape.iter().enumerate().rev() {
        // No strides means C order, and an axis of one element may have any stride.
        if list(description.strides).is_some_and(|strides| extent > 1 && strides[axis] != count) {
            return Err(not_contiguous());
        }
        count = count.checked_mul(extent).filter(|&count| count > 0).ok_or_else(bad_shape)?;
    }
    usize::try_from(count).map_err(|_| bad_shape())
}

pub fn device(memory: Memory) -> (i32, i32) {
    match memory {
        Memory::Gpu(gpu) => (CUDA, i32::try_from(gpu).unwrap_or(i32::MAX)),
        _ => (CPU, 0),
    }
}

/// Bytes to lend, which stay valid while `keeper` lives.
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
    pub memory: Memory,
    pub is_read_only: bool,
    pub keeper: Box<dyn Send>,
}

/// It starts with the managed tensor, so that the deleter finds the rest.
#[repr(C)]
struct Lent<M> {
    managed: M,
    shape_and_stride: Box<[i64; 2]>,
    keeper: Box<dyn Send>,
}

/// A capsule with a one-dimensional tensor of `uint8`, for a consumer that reads up to `max_version`.
pub fn lend(py: Python<'_>, bytes: Bytes, max_version: Option<(u32, u32)>) -> PyResult<Bound<'_, PyAny>> {
    match max_version {
        Some((1.., _)) => lend_as::<Versioned>(py, bytes),
        _ if bytes.is_read_only => Err(refuse("DLPack before 1.0 cannot say that a region is read-only")),
        _ => lend_as::<Unversioned>(py, bytes),
    }
}

fn lend_as<M: Managed>(py: Python<'_>, bytes: Bytes) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: it is the start of the box that is made below, and is deleted once.
        drop(unsafe { Box::from_raw(managed.cast::<Lent<M>>()) });
    }

    unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that still has its first name still owns its tensor.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
                delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
            }
        }
    }

    let shape_and_stride = Box::new([i64::try_from(bytes.len).map_err(|_| bad_shape())?, 1]);
    let (device_type, device_id) = device(bytes.memory);
    let description = Description {
        data: bytes.start.cast(),
        device_type,
        device_id,
        ndim: 1,
        code: UINT,
        bits: 8,
        lanes: 1,
        shape: &raw const shape_and_stride[0],
        strides: &raw const shape_and_stride[1],
        byte_offset: 0,
    };
    let managed = M::new(description, if bytes.is_read_only { READ_ONLY } else { 0 }, delete::<M>);
    let lent = Box::into_raw(Box::new(Lent { managed, shape_and_stride, keeper: bytes.keeper }));
    // SAFETY: the name is static. The capsule owns the box, unless it could not be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(lent.cast(), M::NAME.as_ptr(), Some(delete_unless_taken::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(lent.cast()))
    }
}
