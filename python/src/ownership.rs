//! Holds the runtime's objects, whose drops may wait for other ranks and so must not hold the GIL.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::refuse;

/// Like an `Arc`, but the last one drops the value without the GIL.
pub struct Shared<T: Send>(Arc<Inner<T>>);

struct Inner<T: Send>(ManuallyDrop<T>);

impl<T: Send> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Inner(ManuallyDrop::new(value))))
    }
}

impl<T: Send> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Send> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Send> Drop for Inner<T> {
    fn drop(&mut self) {
        #[allow(unsafe_code)]
        // SAFETY: the field is not used again.
        let mut value = Some(unsafe { ManuallyDrop::take(&mut self.0) });
        // A thread that cannot attach has no GIL to release, and drops the value on return.
        Python::try_attach(|py| py.detach(|| drop(value.take())));
    }
}

/// What has a `close` method. Calls under way keep the value until they return.
pub struct Closable<T: Send> {
    name: &'static str,
    value: Mutex<Option<Shared<T>>>,
}

impl<T: Send> Closable<T> {
    pub fn new(name: &'static str, value: T) -> Self {
        Self { name, value: Mutex::new(Some(Shared::new(value))) }
    }

    pub fn get(&self) -> PyResult<Shared<T>> {
        self.value.lock().clone().ok_or_else(|| refuse(format!("the {} is closed", self.name)))
    }

    pub fn close(&self) {
        // The lock is free again before the drop lets other threads run.
        let value = self.value.lock().take();
        drop(value);
    }
}
