//! What becomes of a job's objects in a child of `fork`.
//!
//! The child has copies of them, but none of the runtime's threads, which may have held any lock. And it shares memory,
//! NIC queues and event descriptors with the rank. So each call asks here before it takes a lock, and no drop does more
//! than free the child's own heap. The paths that are too short to ask find their imports closed.

use super::runtime::Runtime;
use crate::base::party::Party;
use crate::{Error, Result};

impl Runtime {
    /// Whether this process is a child of the one that joined.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() { Err(self.refusal()) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn refusal(&self) -> Error {
        let me = Party(self.me);
        Error::invalid(format!("this process is a child of fork, and only its parent can act as {me}"))
    }
}
