//! Atomic operations. On mapped memory they are the CPU's, as the runtime's own are.

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use persica::{Atomic, Word};

use crate::call::Call;
use crate::context::{Ctx, Remote};
use crate::segment::Mapped;
use crate::strided::Strided;

pub(crate) const SWAP: u8 = 0;
pub(crate) const ADD: u8 = 1;
pub(crate) const AND: u8 = 2;
pub(crate) const OR: u8 = 3;
pub(crate) const XOR: u8 = 4;

pub(crate) trait Bits: Word + From<u8> {
    /// # Safety
    /// `word` is valid and aligned.
    unsafe fn apply(word: *mut u8, atomic: Atomic<Self>) -> Self;
}

macro_rules! bits {
    ($($bits:ty: $atomic:ty),*) => {$(
        impl Bits for $bits {
            #[inline(always)]
            unsafe fn apply(word: *mut u8, atomic: Atomic<Self>) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                match atomic {
                    Atomic::Swap(value) => word.swap(value, SeqCst),
                    Atomic::Add(value) => word.fetch_add(value, SeqCst),
                    Atomic::And(value) => word.fetch_and(value, SeqCst),
                    Atomic::Or(value) => word.fetch_or(value, SeqCst),
                    Atomic::Xor(value) => word.fetch_xor(value, SeqCst),
                    Atomic::CompareSwap { expected, new } => {
                        word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
                    }
                    _ => word.load(SeqCst),
                }
            }
        }
    )*};
}
bits!(u32: AtomicU32, u64: AtomicU64);

/// A type that atomics act on, through its bits.
pub(crate) trait Scalar: Copy {
    type Bits: Bits;

    fn bits(self) -> Self::Bits;
    fn of(bits: Self::Bits) -> Self;
}

macro_rules! scalars {
    ($($scalar:ty: $bits:ty),*) => {$(
        impl Scalar for $scalar {
            type Bits = $bits;

            #[inline(always)]
            fn bits(self) -> $bits {
                <$bits>::from_ne_bytes(self.to_ne_bytes())
            }

            #[inline(always)]
            fn of(bits: $bits) -> Self {
                Self::from_ne_bytes(bits.to_ne_bytes())
            }
        }
    )*};
}
scalars!(u32: u32, i32: u32, f32: u32, u64: u64, i64: u64, f64: u64);

#[inline(always)]
fn operation<B, const VERB: u8>(value: B) -> Atomic<B> {
    match VERB {
        SWAP => Atomic::Swap(value),
        ADD => Atomic::Add(value),
        AND => Atomic::And(value),
        OR => Atomic::Or(value),
        _ => Atomic::Xor(value),
    }
}

/// What becomes of the old value.
#[derive(Clone, Copy)]
enum Old {
    Dropped,
    Returned,
    /// It is there by the next quiet.
    Stored(*mut u8),
}

#[inline(always)]
unsafe fn perform<B: Bits>(dest: *mut u8, atomic: Atomic<B>, old: Old, pe: i32, ctx: Ctx, call: Call) -> B {
    let local = if let Old::Stored(fetch) = old { fetch } else { ptr::dangling_mut() };
    // SAFETY: the shortcut has checked the word, and the program's buffer holds one.
    unsafe {
        match ctx.shortcut(dest, size_of::<B>(), pe, local) {
            Some(word) if word.start.cast::<B>().is_aligned() => keep(apply_and_wake(word, atomic), old),
            _ => perform_slowly(dest, atomic, old, pe, ctx, call),
        }
    }
}

#[inline(always)]
unsafe fn apply_and_wake<B: Bits>(word: Mapped<'_>, atomic: Atomic<B>) -> B {
    // SAFETY: the caller gives a valid and aligned word.
    let old = unsafe { B::apply(word.start, atomic) };
    if !matches!(atomic, Atomic::Fetch) {
        word.owner.wake();
    }
    old
}

#[inline(always)]
unsafe fn keep<B: Bits>(value: B, old: Old) -> B {
    if let Old::Stored(fetch) = old {
        // SAFETY: the caller gives valid host memory.
        unsafe { fetch.cast::<B>().write_unaligned(value) };
    }
    value
}

#[inline(never)]
unsafe fn perform_slowly<B: Bits>(
    dest: *mut u8,
    atomic: Atomic<B>,
    old: Old,
    pe: i32,
    ctx: Ctx,
    call: Call,
) -> B {
    let (target, len) = (ctx.target(pe, call), size_of::<B>());
    call.aligned(dest, len);
    let mut on_gpu = None;
    if let Old::Stored(fetch) = old {
        call.not_null("fetch", fetch);
        on_gpu = target.world.on_gpu(fetch, len, call);
    }
    if matches!(atomic, Atomic::Fetch) && on_gpu.is_none() && target.is_constant(dest, len) {
        // SAFETY: the constant has been checked, and the program's buffer holds a word.
        return unsafe { keep(dest.cast::<B>().read(), old) };
    }
    let place = match target.locate(dest, len) {
        Remote { mapped: Some(start), handle, .. } if on_gpu.is_none() => {
            // SAFETY: as above, for the word.
            return unsafe { keep(apply_and_wake(Mapped { start, owner: handle }, atomic), old) };
        }
        remote => remote.place(),
    };
    target.issue(|lane| {
        match (old, on_gpu) {
            (Old::Returned, _) => return lane.fetch_atomic(place, atomic),
            (Old::Dropped, _) => lane.atomic(place, atomic)?,
            (_, Some((segment, offset))) => {
                lane.fetch_atomic_into(place, atomic, segment.span(offset, len))?
            }
            (Old::Stored(fetch), None) => {
                let (stage, offset) = lane.reserve_for(&target.world.job, Strided::dense(fetch, len))?;
                lane.fetch_atomic_into(place, atomic, stage.span(offset..offset + len))?;
            }
        }
        Ok(0.into())
    })
}

/// Does `atomic` on the default context, and returns the old value.
pub(crate) fn exchange<B: Bits>(dest: *mut u8, atomic: Atomic<B>, pe: i32, call: Call) -> B {
    // SAFETY: there is no local buffer.
    unsafe { perform(dest, atomic, Old::Returned, pe, Ctx::DEFAULT, call) }
}

/// The three forms of an operation: without the old value, with it, and with it later.
macro_rules! cores {
    ($($plain:ident)?; $fetching:ident, $nbi:ident $(<$verb:ident>)? ($($operand:ident),*) => $atomic:expr) => {
        cores!(@plain [$($plain)?] [$($verb)?] ($($operand),*) $atomic);
        cores!(@fetching $fetching $nbi [$($verb)?] ($($operand),*) $atomic);
    };
    (@plain [] $($rest:tt)*) => {};
    (@plain [$name:ident] [$($verb:ident)?] ($($operand:ident),*) $atomic:expr) => {
        #[inline(never)]
        pub(crate) fn $name<T: Scalar $(, const $verb: u8)?>(
            dest: *mut u8, $($operand: T,)* pe: i32, ctx: Ctx, call: Call,
        ) {
            // SAFETY: there is no local buffer.
            unsafe { perform::<T::Bits>(dest, $atomic, Old::Dropped, pe, ctx, call) };
        }
    };
    (@fetching $name:ident $nbi:ident [$($verb:ident)?] ($($operand:ident),*) $atomic:expr) => {
        #[inline(never)]
        pub(crate) fn $name<T: Scalar $(, const $verb: u8)?>(
            dest: *mut u8, $($operand: T,)* pe: i32, ctx: Ctx, call: Call,
        ) -> T {
            // SAFETY: there is no local buffer.
            T::of(unsafe { perform(dest, $atomic, Old::Returned, pe, ctx, call) })
        }

        #[inline(never)]
        pub(crate) unsafe fn $nbi<T: Scalar $(, const $verb: u8)?>(
            fetch: *mut u8, dest: *mut u8, $($operand: T,)* pe: i32, ctx: Ctx, call: Call,
        ) {
            // SAFETY: the program keeps its buffer until the quiet.
            unsafe { perform::<T::Bits>(dest, $atomic, Old::Stored(fetch), pe, ctx, call) };
        }
    };
}
cores!(; fetch, fetch_nbi() => Atomic::Fetch);
cores!(inc; fetch_inc, fetch_inc_nbi() => Atomic::Add(1.into()));
cores!(change; fetch_change, fetch_change_nbi<VERB>(value) => operation::<_, VERB>(value.bits()));
cores!(; compare_swap, compare_swap_nbi(old, new) => Atomic::CompareSwap { expected: old.bits(), new: new.bits() });
