//! Lists of page numbers.

#![allow(unsafe_code)]

use persica::Memory;
use pyo3::prelude::*;

use crate::element::Element;
use crate::errors::refuse;
use crate::tensor::{Access, Tensor};

/// Any sequence of integers. A dense array of them is read in one go, with no Python object for each.
pub fn numbers(pages: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let is_list = pages.is_instance_of::<pyo3::types::PyList>();
    let numbers = match (!is_list).then(|| Tensor::borrow(pages, Access::Read).ok()).flatten() {
        Some(tensor) if tensor.memory != Memory::Host => {
            return Err(refuse("page numbers must be on the host. Use .cpu()"));
        }
        Some(tensor @ Tensor { element: Element::Signed { bits: 64 }, .. }) => {
            read(&tensor, i64::from_ne_bytes)
        }
        Some(tensor @ Tensor { element: Element::Signed { bits: 32 }, .. }) => {
            read(&tensor, |bytes| i32::from_ne_bytes(bytes).into())
        }
        _ => pages.try_iter()?.map(|number| number?.extract()).collect::<PyResult<_>>()?,
    };
    let checked = |number: i64| number.try_into().map_err(|_| refuse(format!("there is no page {number}")));
    numbers.into_iter().map(checked).collect()
}

fn read<const N: usize>(tensor: &Tensor, number: impl Fn([u8; N]) -> i64) -> Vec<i64> {
    // SAFETY: the tensor keeps that much host memory in place.
    let bytes = unsafe { std::slice::from_raw_parts(tensor.start(), tensor.len) };
    bytes.as_chunks().0.iter().copied().map(number).collect()
}
