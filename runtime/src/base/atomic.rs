//! Operations that read and change a word in one step.

use std::sync::atomic::Ordering::SeqCst;

use persica_kernel_shim::Window;

use crate::Update;

mod sealed {
    pub trait Bits: Copy {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

/// An integer that atomics act on: `u32`, `i32`, `u64` or `i64`.
pub trait Word: sealed::Bits {}

macro_rules! words {
    ($($word:ty: $unsigned:ty),*) => {$(
        impl Word for $word {}

        impl sealed::Bits for $word {
            #[inline]
            fn to_bits(self) -> u64 {
                (self as $unsigned).into()
            }

            #[inline]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
words!(u32: u32, i32: u32, u64: u64, i64: u64);

/// What to do to an aligned word of a host or GPU region.
///
/// Atomics of one size on one word, and the signals on it, are atomic among all ranks and paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Leaves it as it is.
    Fetch,
    /// Stores the value. When it fetches, this is a swap.
    Swap(T),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: T,
        /// What it then becomes.
        new: T,
    },
    /// Stores the value, as `Swap` does. It reads better where nothing is fetched.
    Set(T),
    /// Adds the value, wrapping around.
    Add(T),
    /// Takes the bitwise and.
    And(T),
    /// Takes the bitwise or.
    Or(T),
    /// Takes the bitwise exclusive or.
    Xor(T),
}

/// Numbered as on the wire, and as `Verb` in `persica/layout.cuh`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Fetch = 1,
    Swap,
    CompareSwap,
    Add,
    And,
    Or,
    Xor,
    /// For a signal in GPU memory, which has two words.
    SetSignal,
    AddSignal,
}

impl Verb {
    pub(crate) fn numbered(number: u8) -> Option<Self> {
        let all = [Self::Fetch, Self::Swap, Self::CompareSwap, Self::Add, Self::And, Self::Or, Self::Xor];
        all.into_iter().chain([Self::SetSignal, Self::AddSignal]).find(|&verb| verb as u8 == number)
    }

    pub(crate) fn is_for_gpu_signals(self) -> bool {
        matches!(self, Self::SetSignal | Self::AddSignal)
    }
}

/// An atomic or a signal's update, on a word of `len` bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) verb: Verb,
    pub(crate) len: u8,
    pub(crate) operand: u64,
    pub(crate) expected: u64,
}

impl<T: Word> From<Atomic<T>> for Change {
    #[inline]
    fn from(atomic: Atomic<T>) -> Self {
        let (verb, operand, expected) = match atomic {
            Atomic::Fetch => (Verb::Fetch, 0, 0),
            Atomic::Set(value) | Atomic::Swap(value) => (Verb::Swap, value.to_bits(), 0),
            Atomic::CompareSwap { expected, new } => (Verb::CompareSwap, new.to_bits(), expected.to_bits()),
            Atomic::Add(value) => (Verb::Add, value.to_bits(), 0),
            Atomic::And(value) => (Verb::And, value.to_bits(), 0),
            Atomic::Or(value) => (Verb::Or, value.to_bits(), 0),
            Atomic::Xor(value) => (Verb::Xor, value.to_bits(), 0),
        };
        Self { verb, len: size_of::<T>() as u8, operand, expected }
    }
}

impl From<Update> for Change {
    #[inline]
    fn from(update: Update) -> Self {
        match update {
            Update::Set(value) => Atomic::Set(value).into(),
            Update::Add(value) => Atomic::Add(value).into(),
        }
    }
}

impl Change {
    pub(crate) fn of_gpu_signal(update: Update) -> Self {
        let verb = if matches!(update, Update::Set(_)) { Verb::SetSignal } else { Verb::AddSignal };
        Self { verb, ..update.into() }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len.into()
    }

    /// Changes the word at the start of `window` and returns its old value, unless it is not aligned.
    #[inline]
    pub(crate) fn apply(self, window: Window<'_>) -> Option<u64> {
        macro_rules! apply {
            ($word:expr, $operand:expr, $expected:expr) => {
                match self.verb {
                    Verb::Fetch => $word.load(SeqCst),
                    Verb::Swap | Verb::SetSignal => $word.swap($operand, SeqCst),
                    Verb::CompareSwap => {
                        $word.compare_exchange($expected, $operand, SeqCst, SeqCst).unwrap_or_else(|old| old)
                    }
                    Verb::Add | Verb::AddSignal => $word.fetch_add($operand, SeqCst),
                    Verb::And => $word.fetch_and($operand, SeqCst),
                    Verb::Or => $word.fetch_or($operand, SeqCst),
                    Verb::Xor => $word.fetch_xor($operand, SeqCst),
                }
            };
        }
        Some(if self.len() == size_of::<u64>() {
            apply!(window.word(0)?, self.operand, self.expected)
        } else {
            apply!(window.half_word(0)?, self.operand as u32, self.expected as u32).into()
        })
    }
}

#[inline]
pub(crate) fn from_bits<T: Word>(bits: u64) -> T {
    T::from_bits(bits)
}
