//! Teams, the symmetric heap, and the job's own barrier and exchange of handles.

pub(crate) mod heap;
pub(crate) mod job;
pub(crate) mod team;
