//! Reductions of 16-bit floating-point numbers, which are made on `f32` and rounded once.

use zerocopy::IntoBytes;

use crate::Result;
use crate::base::element::Widening;
use crate::collective::team::Buffer;

/// Has `reduce` work on the elements of `from` as `f32`, and rounds its results into `into`.
pub(super) fn in_f32(
    from: Buffer<'_>,
    into: Buffer<'_>,
    widening: &Widening,
    reduce: impl FnOnce(Buffer<'_>, Buffer<'_>) -> Result<()>,
) -> Result<()> {
    let mut bits = vec![0_u16; from.len() / size_of::<u16>()];
    Buffer::from(bits.as_mut_bytes()).copy_from(from)?;
    let (mut terms, mut results) = (vec![0.0; bits.len()], vec![0.0; into.len() / size_of::<u16>()]);
    (widening.widen)(&bits, &mut terms);
    reduce(terms.as_mut_bytes().into(), results.as_mut_bytes().into())?;
    bits.truncate(results.len());
    (widening.narrow)(&mut bits, &results);
    into.copy_from(bits.as_mut_bytes().into())
}
