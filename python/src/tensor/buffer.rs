//! The buffer protocol.

use std::ffi::{CStr, c_char};

use persica::Memory;
use pyo3::ffi;
use pyo3::prelude::*;

use super::{Tensor, not_contiguous};
use crate::element::Element;
use crate::errors::{refuse, refuse_because};

/// Boxed, since an exporter may point a view at its own fields.
struct View(Box<ffi::Py_buffer>);

// SAFETY: once filled, a view is only read, and it is released with the GIL held.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the view has been filled, and is released once. An interpreter that has ended needs no release.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

pub fn is_offered_by(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is alive, and the GIL is held.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

pub fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let mut view = Box::new(ffi::Py_buffer::new());
    // The least demanding request, so that what is wrong with the buffer is said in our words.
    // SAFETY: as above, and the view is writable.
    if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_FULL_RO) } != 0 {
        return Err(refuse_because(object.py(), "borrow the buffer", PyErr::fetch(object.py())));
    }
    let view = View(view);
    // SAFETY: the view has been filled.
    if unsafe { ffi::PyBuffer_IsContiguous(&*view.0, b'C' as c_char) } == 0 {
        return Err(not_contiguous());
    }
    // SAFETY: a format is null, which means bytes, or a string that lives as long as the view.
    let format = if view.0.format.is_null() { c"B" } else { unsafe { CStr::from_ptr(view.0.format) } };
    // The names of fields stand between colons.
    if format.to_bytes().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O')) {
        return Err(refuse("the tensor holds Python objects, whose bytes mean nothing to another process"));
    }
    Ok(Tensor {
        address: view.0.buf.expose_provenance(),
        len: view.0.len.unsigned_abs(),
        memory: Memory::Host,
        element: element(format.to_bytes(), 8 * view.0.itemsize.unsigned_abs()),
        is_read_only: view.0.readonly != 0,
        _loan: Box::new(view),
    })
}

/// `format` is in the notation of the `struct` module.
fn element(format: &[u8], bits: usize) -> Element {
    const OWN_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };
    let ([code] | [b'@' | b'=' | OWN_ORDER, code]) = format else { return Element::Other };
    match code {
        b'b' | b'h' | b'i' | b'l' | b'q' | b'n' => Element::Signed { bits },
        b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' => Element::Unsigned { bits },
        b'e' | b'f' | b'd' => Element::Float { bits },
        _ => Element::Other,
    }
}
