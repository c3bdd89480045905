//! Borrows the memory of other libraries' objects, by the buffer protocol or DLPack, and lends ours in the same ways.

#![allow(unsafe_code)]

pub mod buffer;
pub mod dlpack;

use persica::Memory;
use pyo3::intern;
use pyo3::prelude::*;

use crate::element::Element;
use crate::errors::refuse;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Dense memory of a Python object, which stays where it is until this is dropped. Any thread may drop it.
pub struct Tensor {
    address: usize,
    pub len: usize,
    pub memory: Memory,
    pub element: Element,
    is_read_only: bool,
    _loan: Box<dyn Send + Sync>,
}

impl Tensor {
    pub fn borrow(object: &Bound<'_, PyAny>, access: Access) -> PyResult<Self> {
        // The buffer protocol is faster, but some tensors offer it only while they are on the host.
        let has_dlpack = || object.hasattr(intern!(object.py(), "__dlpack__"));
        let mut tensor = match buffer::is_offered_by(object).then(|| buffer::borrow(object)) {
            Some(Ok(tensor)) => tensor,
            Some(Err(error)) if has_dlpack()? => dlpack::borrow(object).map_err(|_| error)?,
            Some(Err(error)) => return Err(error),
            None if has_dlpack()? => dlpack::borrow(object)?,
            None => {
                let name = object.get_type().name()?;
                return Err(refuse(format!(
                    "a {name} is not a tensor: it has neither a buffer nor __dlpack__"
                )));
            }
        };
        if tensor.is_read_only && access == Access::Write {
            return Err(refuse(
                "the tensor is not writable. Use a writable copy, or register it with read_only=True and only read it",
            ));
        }
        // An empty tensor may have any address, null included.
        if tensor.len == 0 {
            (tensor.address, tensor.memory) = (std::ptr::dangling::<u64>().addr(), Memory::Host);
        }
        if tensor.address == 0 {
            return Err(refuse("the tensor has no memory"));
        }
        Ok(tensor)
    }

    /// Like [`borrow`](Self::borrow), for as long as a region lasts.
    ///
    /// torch lends the tensor, whose storage `model.half()` or an assignment to `.data` replaces. A detached one keeps
    /// its own.
    pub fn hold(object: &Bound<'_, PyAny>, access: Access) -> PyResult<Self> {
        let py = object.py();
        if !buffer::is_offered_by(object)
            && let Some(requires_grad) = object.getattr_opt(intern!(py, "requires_grad"))?
            && !requires_grad.is_truthy()?
            && let Some(detach) = object.getattr_opt(intern!(py, "detach"))?
        {
            return Self::borrow(&detach.call0()?, access);
        }
        Self::borrow(object, access)
    }

    /// The first byte, which is not null. On a GPU, the device pointer.
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

fn not_contiguous() -> PyErr {
    refuse(
        "the tensor is not contiguous, in C order. Make it so with .contiguous() or numpy.ascontiguousarray",
    )
}
