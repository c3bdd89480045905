//! A chain's puts as ready work requests, which suit only the pipe that has listed them.

use std::sync::Arc;

use super::outbox::{Outbox, Target};
use crate::memory::{Cursor, Extent};
use crate::transport::WriteList;

pub(crate) struct Listed {
    pub(super) writes: Arc<WriteList>,
    /// The puts themselves, for any later pipe.
    pub(super) puts: Vec<(Extent, Target)>,
    generation: u32,
}

impl Listed {
    pub(super) fn of_put(from: &Extent, to: &Target, outbox: &mut Outbox) -> Option<Self> {
        let start = outbox.locate(&Target { at: Cursor::dense(0), ..to.clone() })?;
        let writes = Arc::new(outbox.rma()?.list_writes(from, start, to.at)?);
        Some(Self { writes, puts: vec![(from.clone(), to.clone())], generation: outbox.generation })
    }

    /// The number of its work requests.
    pub(crate) fn len(&self) -> usize {
        self.writes.len()
    }

    /// Takes over `later`, if the two can be one list.
    pub(crate) fn append(&mut self, later: &mut Self) -> bool {
        let lists = Arc::get_mut(&mut self.writes).zip(Arc::get_mut(&mut later.writes));
        let is_joined = lists.is_some_and(|(writes, later)| writes.append(later));
        if is_joined {
            self.puts.append(&mut later.puts);
        }
        is_joined
    }

    #[inline]
    pub(super) fn suits(&self, outbox: &Outbox) -> bool {
        outbox.has_rma && outbox.generation == self.generation
    }
}
