//! Keeps a tensor until its region is released, which one of the runtime's threads may do.
//!
//! Such a thread must not wait for the GIL: an interpreter that ends never gives it back, and then joins that thread.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::tensor::Tensor;

static RELEASED: Mutex<Vec<Arc<Tensor>>> = Mutex::new(Vec::new());

pub struct Keeper(Option<Arc<Tensor>>);

impl Keeper {
    pub fn new(tensor: &Arc<Tensor>) -> Self {
        Self(Some(Arc::clone(tensor)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let mut released = RELEASED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = released.is_empty();
        released.extend(self.0.take());
        drop(released);
        // SAFETY: neither call needs the GIL. If the queue of pending calls is full, a later call of ours lets go.
        unsafe {
            if is_first && ffi::Py_IsInitialized() != 0 {
                ffi::Py_AddPendingCall(Some(let_go_on_the_main_thread), std::ptr::null_mut());
            }
        }
    }
}

extern "C" fn let_go_on_the_main_thread(_: *mut c_void) -> c_int {
    Python::try_attach(let_go);
    0
}

/// Lets go of the tensors whose regions have been released.
pub fn let_go(_: Python<'_>) {
    let released = std::mem::take(&mut *RELEASED.lock().unwrap_or_else(PoisonError::into_inner));
    drop(released);
}
