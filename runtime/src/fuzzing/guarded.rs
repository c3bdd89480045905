//! A region's memory, between bytes that nothing may touch.

use std::sync::Arc;

use crate::memory::Storage;

const GUARD: usize = 512;

pub(crate) struct Guarded {
    pub(crate) storage: Arc<Storage>,
    whole: Arc<Storage>,
    guard: u8,
}

impl Guarded {
    /// `len` zeros, between copies of `guard`.
    #[allow(unsafe_code)]
    pub(crate) fn new(len: usize, guard: u8) -> Self {
        let bytes = [vec![guard; GUARD], vec![0; len], vec![guard; GUARD]].concat();
        let whole = Arc::new(Storage::vector(bytes));
        // SAFETY: the bytes are inside `whole`, which the storage keeps alive.
        let inside = unsafe { Storage::borrowed(whole.address() + GUARD as u64, len, None) };
        Self { storage: Arc::new(inside.owned_by(Arc::clone(&whole))), whole, guard }
    }

    /// Lets go of the memory, and tells from then on whether it has been freed.
    pub(crate) fn release(self) -> impl Fn() -> bool {
        let whole = Arc::downgrade(&self.whole);
        move || whole.strong_count() == 0
    }

    /// Panics if a guard has changed.
    pub(crate) fn contents(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.whole.window().unwrap().append_to(&mut bytes);
        let (before, rest) = bytes.split_at(GUARD);
        let (inside, after) = rest.split_at(self.storage.len());
        assert!(before == [self.guard; GUARD] && after == before, "a write has left its region");
        inside.to_vec()
    }
}
