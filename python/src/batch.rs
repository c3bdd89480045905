//! A batch: pairs of here and there.

use pyo3::prelude::*;

use crate::errors::refuse;
use crate::handle::Handle;
use crate::region::{OpenRegion, Region};

/// Equally many bytes of a region and of a handle.
pub struct Pair {
    pub here: OpenRegion,
    pub there: Handle,
}

/// Checks the whole batch, so that a mistake in it moves nothing.
pub fn pairs(batch: &Bound<'_, PyAny>) -> PyResult<Vec<Pair>> {
    let pair = |(index, item): (usize, PyResult<Bound<'_, PyAny>>)| {
        let (here, there): (Bound<'_, Region>, Bound<'_, Handle>) = item?.extract().map_err(|_| {
            refuse(format!("item {index} of the batch is not a tuple of a region and a handle"))
        })?;
        let (here, there) = (here.get().open()?, there.get().clone());
        check_lengths(index, here.range.len(), there.range.len())?;
        Ok(Pair { here, there })
    };
    batch.try_iter()?.enumerate().map(pair).collect()
}

fn check_lengths(index: usize, here: usize, there: usize) -> PyResult<()> {
    if here == there {
        return Ok(());
    }
    Err(refuse(format!("pair {index} has {here} bytes here and {there} there. Slice them to one length")))
}
