//! Operations that read and change a word in one step.

use std::mem::MaybeUninit;

use persica::Atomic;
use zerocopy::TryFromBytes;

use self::persica_atomic_kind::*;
use crate::arguments::{given, known};
use crate::boundary::call;
use crate::error::{Result, invalid, persica_status};
use crate::place::{persica_local, persica_remote};
use crate::queue::persica_queue;
use crate::stream::persica_stream;

/// What an atomic does to its word.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_atomic_kind {
    /// Leaves it as it is.
    PERSICA_ATOMIC_FETCH = 0,
    /// Stores the value. When it fetches, this is a swap.
    PERSICA_ATOMIC_SET = 1,
    /// Stores the value if the word is as expected.
    PERSICA_ATOMIC_COMPARE_SWAP = 2,
    /// Adds the value, wrapping around.
    PERSICA_ATOMIC_ADD = 3,
    /// Takes the bitwise and.
    PERSICA_ATOMIC_AND = 4,
    /// Takes the bitwise or.
    PERSICA_ATOMIC_OR = 5,
    /// Takes the bitwise exclusive or.
    PERSICA_ATOMIC_XOR = 6,
}

/// An operation on an aligned word of a host or GPU region, from `persica_atomic32`, `persica_compare_swap32`
/// or their 64-bit forms. Those of one size on one word, and the signals on it, are atomic among all ranks
/// and paths. Signed integers work too, cast to unsigned.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct persica_atomic {
    /// What it does.
    pub kind: MaybeUninit<persica_atomic_kind>,
    /// The word's length in bytes: 4 or 8. A word of 4 takes the low halves of the next two fields.
    pub len: u32,
    /// The operand.
    pub value: u64,
    /// What `PERSICA_ATOMIC_COMPARE_SWAP` compares the word with.
    pub expected: u64,
}

enum Width {
    Half(Atomic<u32>),
    Whole(Atomic<u64>),
}

impl persica_atomic {
    #[inline]
    fn check(self) -> Result<Width> {
        match self.len {
            4 => self.on(self.value as u32, self.expected as u32).map(Width::Half),
            8 => self.on(self.value, self.expected).map(Width::Whole),
            len => Err(invalid(format_args!("an atomic acts on 4 or 8 bytes, not {len}"))),
        }
    }

    #[inline]
    fn on<T>(self, value: T, expected: T) -> Result<Atomic<T>> {
        Ok(match known(self.kind)? {
            PERSICA_ATOMIC_FETCH => Atomic::Fetch,
            PERSICA_ATOMIC_SET => Atomic::Set(value),
            PERSICA_ATOMIC_COMPARE_SWAP => Atomic::CompareSwap { expected, new: value },
            PERSICA_ATOMIC_ADD => Atomic::Add(value),
            PERSICA_ATOMIC_AND => Atomic::And(value),
            PERSICA_ATOMIC_OR => Atomic::Or(value),
            PERSICA_ATOMIC_XOR => Atomic::Xor(value),
        })
    }
}

/// Changes a word.
///
/// Order: unordered, but for fences. Complete after a flush. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_atomic(
    queue: Option<&mut persica_queue>,
    word: persica_remote,
    atomic: persica_atomic,
) -> persica_status {
    call(|| {
        let (queue, word) = (&mut given(queue, "queue")?.0, word.word()?);
        Ok(match atomic.check()? {
            Width::Half(atomic) => queue.atomic(word, atomic),
            Width::Whole(atomic) => queue.atomic(word, atomic),
        }?)
    })
}

/// Enqueues a `persica_queue_atomic`.
///
/// Order: unordered, but for the stream's fences. Complete after its flush. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_atomic(
    stream: Option<&persica_stream>,
    word: persica_remote,
    atomic: persica_atomic,
) -> persica_status {
    call(|| {
        let (stream, word) = (&given(stream, "stream")?.0, word.word()?);
        Ok(match atomic.check()? {
            Width::Half(atomic) => stream.atomic(word, atomic),
            Width::Whole(atomic) => stream.atomic(word, atomic),
        }?)
    })
}

/// Changes a word, and gives what it was before, extended with zeros.
///
/// Order: unordered, but for fences. Complete on return. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_fetch_atomic(
    queue: Option<&mut persica_queue>,
    word: persica_remote,
    atomic: persica_atomic,
    old: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| {
        let (queue, word, old) = (&mut given(queue, "queue")?.0, word.word()?, given(old, "old value")?);
        old.write(match atomic.check()? {
            Width::Half(atomic) => queue.fetch_atomic(word, atomic)?.into(),
            Width::Whole(atomic) => queue.fetch_atomic(word, atomic)?,
        });
        Ok(())
    })
}

/// Changes a word, and copies the 4 or 8 bytes that it was before to `into`.
///
/// Order: unordered, but for fences. The bytes are there after a flush. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_fetch_atomic_into(
    queue: Option<&mut persica_queue>,
    word: persica_remote,
    atomic: persica_atomic,
    into: persica_local,
) -> persica_status {
    call(|| {
        let (queue, word) = (&mut given(queue, "queue")?.0, word.word()?);
        Ok(match atomic.check()? {
            Width::Half(atomic) => queue.fetch_atomic_into(word, atomic, into.span(size_of::<u32>())?),
            Width::Whole(atomic) => queue.fetch_atomic_into(word, atomic, into.span(size_of::<u64>())?),
        }?)
    })
}
