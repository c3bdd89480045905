//! The word on which a rank's waiters sleep, and by which whoever stores into its memory wakes them.
//!
//! It is odd while someone may be asleep. A store is followed by a plain load of it, with no fence, so a store that
//! crosses the setting can go unnoticed by both. A waiter therefore goes on looking for a moment after it has set the
//! alarm, and sleeps only for a time. That also serves stores that ring nothing: a NIC's, a GPU's or a raw pointer's.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use persica_kernel_shim::Window;
use persica_kernel_shim::memory::{Alignment, Mapping, Need, SharedFile};
use rustix::thread::futex::{self, Flags, Timespec};

const LEN: usize = size_of::<AtomicU32>();

#[derive(Clone)]
pub(crate) struct Alarm {
    /// It is lent for no longer than `self`.
    word: &'static AtomicU32,
    page: Option<Arc<(Mapping, Option<SharedFile>)>>,
}

/// The value that the word keeps until the alarm rings.
#[derive(Clone, Copy)]
pub(crate) struct Setting(u32);

impl Default for Alarm {
    /// One that no other process can ring. All such are the same, which at worst wakes a waiter early.
    fn default() -> Self {
        static UNSHARED: AtomicU32 = AtomicU32::new(0);
        Self { word: &UNSHARED, page: None }
    }
}

impl Alarm {
    /// One that others can [map](Self::map), if this process may share memory.
    pub(crate) fn shared() -> Self {
        let file = SharedFile::create("persica-alarm", LEN);
        file.and_then(|file| Self::in_page(Mapping::shared(file.as_fd(), LEN)?, Some(file)))
            .unwrap_or_default()
    }

    pub(crate) fn map(file: BorrowedFd<'_>) -> io::Result<Self> {
        Self::in_page(Mapping::shared_aligned(file, LEN, Alignment::default(), Need::Optional)?, None)
    }

    fn in_page(mapping: Mapping, file: Option<SharedFile>) -> io::Result<Self> {
        // SAFETY: the page stays where it is until the last clone is dropped.
        let word = unsafe { Window::from_raw(mapping.window().as_ptr(), LEN) }.half_word(0);
        Ok(Self { word: word.ok_or(io::ErrorKind::InvalidData)?, page: Some(Arc::new((mapping, file))) })
    }

    pub(crate) fn file(&self) -> Option<BorrowedFd<'_>> {
        Some(self.page.as_ref()?.1.as_ref()?.as_fd())
    }

    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        self.word.load(Ordering::Relaxed) & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn ring(&self) {
        if self.is_set() {
            self.wake_sleepers();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_sleepers(&self) {
        let next = |value: u32| (value & 1 != 0).then(|| value.wrapping_add(1));
        // Release: whoever finds that it has rung also sees the store.
        if self.word.fetch_update(Ordering::Release, Ordering::Relaxed, next).is_ok() {
            let _ = futex::wake(self.word, Flags::empty(), i32::MAX as u32);
        }
    }

    pub(crate) fn set(&self) -> Setting {
        Setting(self.word.fetch_or(1, Ordering::SeqCst) | 1)
    }

    /// Sleeps for at most `limit`, and says whether the alarm has rung since it was set.
    pub(crate) fn sleep(&self, Setting(value): Setting, limit: Duration) -> bool {
        // Any failure is an early return, after which the caller looks again.
        let _ = futex::wait(self.word, Flags::empty(), value, Timespec::try_from(limit).ok().as_ref());
        self.word.load(Ordering::Acquire) != value
    }
}

#[test]
fn a_ring_through_another_mapping_ends_a_sleep_even_if_another_waiter_has_set_the_alarm_again() {
    let own = Alarm::shared();
    let theirs = Alarm::map(own.file().unwrap()).unwrap();
    let (first, for_ever) = (own.set(), Duration::from_secs(3600));
    assert!(!own.sleep(first, Duration::from_millis(1)));
    theirs.ring();
    let second = own.set();
    assert!(own.sleep(first, for_ever));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(10));
            theirs.ring();
        });
        assert!(own.sleep(second, for_ever));
    });
}
