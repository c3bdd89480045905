//! `persica.Chain`, and the blocks that it moves.

use std::ops::Range;

use persica::Update;
use pyo3::prelude::*;

use crate::errors::refuse;
use crate::handle::Handle;
use crate::ownership::Shared;
use crate::region::{OpenRegion, Region};
use crate::signals::RemoteSignal;
use crate::waiting;

/// A count, and a pitch in bytes.
pub type Repeat = (usize, usize);

#[derive(Clone)]
pub enum Side {
    Here(Region),
    There(Handle),
}

impl Side {
    fn range(&self) -> &Range<usize> {
        match self {
            Self::Here(region) => &region.range,
            Self::There(handle) => &handle.range,
        }
    }
}

#[pyclass(module = "persica", frozen)]
#[derive(Clone)]
pub struct Block {
    side: Side,
    block: persica::Block,
}

impl Block {
    pub fn new(side: Side, width: usize, rows: Repeat, planes: Option<Repeat>) -> PyResult<Self> {
        let planes = planes.unwrap_or((1, 0));
        let range = side.range();
        // The runtime knows only the bounds of the whole region, and not those of the slice.
        let last_start = |(count, pitch): Repeat| count.saturating_sub(1).saturating_mul(pitch);
        let reach = width.saturating_add(last_start(rows)).saturating_add(last_start(planes));
        if reach > range.len() {
            return Err(refuse(format!(
                "a block that reaches over {reach} bytes does not fit in {}",
                range.len()
            )));
        }
        let block = persica::Block::new(range.start, width).rows(rows.0, rows.1).planes(planes.0, planes.1);
        Ok(Self { side, block })
    }

    /// A region or a handle is a block with no gaps.
    fn of(object: &Bound<'_, PyAny>) -> Option<Self> {
        let side = if let Ok(region) = object.cast::<Region>() {
            Side::Here(region.get().clone())
        } else if let Ok(handle) = object.cast::<Handle>() {
            Side::There(handle.get().clone())
        } else {
            return Some(object.cast::<Self>().ok()?.get().clone());
        };
        Some(Self { block: persica::Block::new(side.range().start, side.range().len()), side })
    }
}

struct Transfer {
    region: Region,
    open: OpenRegion,
    here: persica::Block,
    handle: Handle,
    there: persica::Block,
}

fn transfers(pairs: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<Transfer>> {
    let Some(pairs) = pairs else { return Ok(Vec::new()) };
    let transfer = |(index, item): (usize, PyResult<Bound<'_, PyAny>>)| {
        let pair = item?.extract::<(Bound<'_, PyAny>, Bound<'_, PyAny>)>().ok();
        match pair.and_then(|(here, there)| Block::of(&here).zip(Block::of(&there))) {
            Some((
                Block { side: Side::Here(region), block: here },
                Block { side: Side::There(handle), block: there },
            )) => Ok(Transfer { open: region.open()?, region, here, handle, there }),
            _ => Err(refuse(format!(
                "item {index} is not a tuple of a region and a handle, or blocks of them"
            ))),
        }
    };
    pairs.try_iter()?.enumerate().map(transfer).collect()
}

#[pyclass(module = "persica", frozen)]
pub struct Chain {
    pub chain: Shared<persica::Chain>,
    // A chain of the runtime's does not keep these alive. They may still be closed.
    _regions: Vec<Region>,
    _signals: Vec<RemoteSignal>,
}

impl Chain {
    pub fn prepare(
        py: Python<'_>,
        job: &persica::Job,
        puts: Option<&Bound<'_, PyAny>>,
        gets: Option<&Bound<'_, PyAny>>,
        signals: Vec<RemoteSignal>,
    ) -> PyResult<Self> {
        let (puts, gets) = (transfers(puts)?, transfers(gets)?);
        let chain = waiting::call(py, || {
            let mut builder = persica::Chain::builder(job);
            for put in &puts {
                builder.put(put.open.region().block(put.here), put.handle.handle.block(put.there));
            }
            for get in &gets {
                builder.get(get.handle.handle.block(get.there), get.open.region().block(get.here));
            }
            for signal in &signals {
                builder.signal(signal.place()?, Update::Add(1));
            }
            builder.prepare()
        })?;
        let regions = puts.into_iter().chain(gets).map(|transfer| transfer.region).collect();
        Ok(Self { chain: Shared::new(chain), _regions: regions, _signals: signals })
    }
}

#[pymethods]
impl Chain {
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        waiting::call(py, || self.chain.start())
    }

    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        waiting::wait(py, timeout, |slice| self.chain.wait_timeout(slice))
    }
}
