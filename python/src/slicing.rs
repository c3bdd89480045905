//! The bytes of a region or handle that a slice names.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::PySlice;

use crate::errors::refuse;

/// Bounds may be left out or negative, as usual. One that lies outside is refused, since a transfer that was cut short
/// would go unnoticed.
pub fn slice(whole: &Range<usize>, key: &Bound<'_, PyAny>) -> PyResult<Range<usize>> {
    let slice = key.cast::<PySlice>().map_err(|_| refuse("bytes are chosen by a slice, such as [64:128]"))?;
    let py = key.py();
    let field = |name| slice.getattr(name)?.extract::<Option<isize>>();
    if !matches!(field(pyo3::intern!(py, "step"))?, None | Some(1)) {
        return Err(refuse("a slice has no step. For bytes with gaps, give a chain a block"));
    }
    let len = whole.len();
    let position = |bound: Option<isize>, default| match bound {
        None => Some(default),
        Some(bound @ ..0) => len.checked_add_signed(bound),
        Some(bound) => Some(bound.unsigned_abs()),
    };
    let start = position(field(pyo3::intern!(py, "start"))?, 0);
    let end = position(field(pyo3::intern!(py, "stop"))?, len);
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= len => Ok(whole.start + start..whole.start + end),
        _ => Err(refuse(format!("{slice} does not lie within {len} bytes"))),
    }
}

/// For calls that take no offset, and would otherwise ignore the slice.
pub fn require_whole(range: &Range<usize>, len: usize, what: &str) -> PyResult<()> {
    if range.len() == len {
        Ok(())
    } else {
        Err(refuse(format!("this call takes a whole {what}, not a slice")))
    }
}
