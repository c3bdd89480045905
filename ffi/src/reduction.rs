//! Allreduce.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use persica::{Element, Operator, Reduction, bf16, f16};
use zerocopy::TryFromBytes;

use self::persica_element::*;
use self::persica_operator::*;
use crate::arguments::{given, known};
use crate::boundary::call;
use crate::buffer::persica_buffer;
use crate::collective::total_len;
use crate::error::{Result, persica_status};
use crate::team::persica_team;

/// The types that a reduction knows.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_element {
    /// `int8_t`.
    PERSICA_ELEMENT_INT8 = 0,
    /// `int16_t`.
    PERSICA_ELEMENT_INT16 = 1,
    /// `int32_t`.
    PERSICA_ELEMENT_INT32 = 2,
    /// `int64_t`.
    PERSICA_ELEMENT_INT64 = 3,
    /// `uint8_t`.
    PERSICA_ELEMENT_UINT8 = 4,
    /// `uint16_t`.
    PERSICA_ELEMENT_UINT16 = 5,
    /// `uint32_t`.
    PERSICA_ELEMENT_UINT32 = 6,
    /// `uint64_t`.
    PERSICA_ELEMENT_UINT64 = 7,
    /// `float`.
    PERSICA_ELEMENT_FLOAT = 8,
    /// `double`.
    PERSICA_ELEMENT_DOUBLE = 9,
    /// IEEE half precision. All members' are combined as `float`, and rounded once.
    PERSICA_ELEMENT_FLOAT16 = 16,
    /// bfloat16, which is combined in the same way.
    PERSICA_ELEMENT_BFLOAT16 = 17,
}

/// What a reduction computes. Integers wrap around, and a NaN makes a minimum or maximum NaN.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_operator {
    /// The sum.
    PERSICA_OPERATOR_SUM = 0,
    /// The product.
    PERSICA_OPERATOR_PRODUCT = 1,
    /// The least.
    PERSICA_OPERATOR_MIN = 2,
    /// The greatest.
    PERSICA_OPERATOR_MAX = 3,
    /// The bits that all have. For integers only.
    PERSICA_OPERATOR_AND = 4,
    /// The bits that any has. For integers only.
    PERSICA_OPERATOR_OR = 5,
    /// The bits that an odd number have. For integers only.
    PERSICA_OPERATOR_XOR = 6,
}

/// Combines each of the `count` elements at `these` with the same one at `those`, and leaves the results in
/// `these`. Both are host memory, aligned to 64 bytes. It does not use the team, throw or `longjmp`.
pub type persica_combine = Option<
    unsafe extern "C" fn(these: *mut c_void, those: *const c_void, count: usize, context: *mut c_void),
>;

/// The reduction, and the length of its elements.
pub(crate) fn reduction(element: persica_element, operator: persica_operator) -> (Reduction<'static>, usize) {
    fn of<T: Element>(operator: Operator) -> (Reduction<'static>, usize) {
        (Reduction::of::<T>(operator), size_of::<T>())
    }
    let operator = match operator {
        PERSICA_OPERATOR_SUM => Operator::Sum,
        PERSICA_OPERATOR_PRODUCT => Operator::Product,
        PERSICA_OPERATOR_MIN => Operator::Min,
        PERSICA_OPERATOR_MAX => Operator::Max,
        PERSICA_OPERATOR_AND => Operator::And,
        PERSICA_OPERATOR_OR => Operator::Or,
        PERSICA_OPERATOR_XOR => Operator::Xor,
    };
    match element {
        PERSICA_ELEMENT_INT8 => of::<i8>(operator),
        PERSICA_ELEMENT_INT16 => of::<i16>(operator),
        PERSICA_ELEMENT_INT32 => of::<i32>(operator),
        PERSICA_ELEMENT_INT64 => of::<i64>(operator),
        PERSICA_ELEMENT_UINT8 => of::<u8>(operator),
        PERSICA_ELEMENT_UINT16 => of::<u16>(operator),
        PERSICA_ELEMENT_UINT32 => of::<u32>(operator),
        PERSICA_ELEMENT_UINT64 => of::<u64>(operator),
        PERSICA_ELEMENT_FLOAT => of::<f32>(operator),
        PERSICA_ELEMENT_DOUBLE => of::<f64>(operator),
        PERSICA_ELEMENT_FLOAT16 => of::<f16>(operator),
        PERSICA_ELEMENT_BFLOAT16 => of::<bf16>(operator),
    }
}

#[inline]
fn allreduce(
    team: Option<&persica_team>,
    [from, into]: [persica_buffer; 2],
    count: usize,
    (reduction, element_len): (Reduction<'_>, usize),
) -> Result {
    let (team, len) = (&given(team, "team")?.0, total_len(count.checked_mul(element_len))?);
    Ok(team.allreduce(from.input(len)?, into.output(len)?, reduction)?)
}

/// Sets each of the `count` elements of `into` to the combination of that element of all members' `from`. The two
/// are the same or do not overlap. Floating-point results depend only on the values and their number, and on
/// the team's size: they are the same on every member and in every run.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_allreduce(
    team: Option<&persica_team>,
    from: persica_buffer,
    into: persica_buffer,
    count: usize,
    element: MaybeUninit<persica_element>,
    operation: MaybeUninit<persica_operator>,
) -> persica_status {
    call(|| allreduce(team, [from, into], count, reduction(known(element)?, known(operation)?)))
}

/// Like `persica_team_allreduce`, with the caller's own associative and commutative operator on elements of
/// `element_len` bytes. `combine` runs on this thread, and is passed `context`.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_allreduce_custom(
    team: Option<&persica_team>,
    from: persica_buffer,
    into: persica_buffer,
    count: usize,
    element_len: usize,
    combine: persica_combine,
    context: *mut c_void,
) -> persica_status {
    call(|| {
        let combine = given(combine, "operator")?;
        let combine = |these: &mut [u8], those: &[u8]| {
            let count = these.len() / element_len;
            // SAFETY: the buffers are as the function's type describes them, and the context is the caller's.
            unsafe { combine(these.as_mut_ptr().cast(), those.as_ptr().cast(), count, context) }
        };
        allreduce(team, [from, into], count, (Reduction::custom(element_len, &combine), element_len))
    })
}
