//! The pipe that a link owns.

use std::ops::{Deref, DerefMut};

use persica_kernel_shim::socket::Piece;

use super::verbs::VerbsPipe;
use super::{Broken, Inline, Pipe, RemoteAddress};
use crate::base::hint::rarely;

/// The longest inline write that can go with the [least](Effort::Least) effort.
pub(crate) const PLAIN_LEN: usize = persica_kernel_shim::Window::COPIED_WITH_NO_CALL;

/// How hard an inline write is tried.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Only if it is short, and needs no call but the provider's. Any other, however rare, makes the compiler keep
    /// its arguments in memory, which costs each put some 40 instructions.
    Least,
    Full,
}

/// A pipe of any transport. Verbs is set apart only so that its short put can be inlined into the caller.
pub(crate) struct AnyPipe(Kind);

enum Kind {
    Verbs(Box<VerbsPipe>),
    Other(Box<dyn Pipe>),
}

impl AnyPipe {
    pub(crate) fn new(pipe: impl Pipe + 'static) -> Self {
        Self(Kind::Other(Box::new(pipe)))
    }

    pub(super) fn verbs(pipe: VerbsPipe) -> Self {
        Self(Kind::Verbs(Box::new(pipe)))
    }

    /// See [`Rma::write_inline`](super::Rma::write_inline).
    #[inline(always)]
    pub(crate) fn write_inline(
        &mut self,
        bytes: Piece<'_>,
        to: RemoteAddress,
        effort: Effort,
    ) -> Result<Inline, Broken> {
        match (effort, &mut self.0) {
            (Effort::Least, Kind::Verbs(pipe)) => pipe.write_plain(bytes, to),
            (Effort::Least, Kind::Other(_)) => rarely(Ok(Inline::Unsuited)),
            (Effort::Full, _) => self.rma().map_or(Ok(Inline::Unsuited), |rma| rma.write_inline(bytes, to)),
        }
    }
}

impl Deref for AnyPipe {
    type Target = dyn Pipe;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Kind::Verbs(pipe) => &**pipe,
            Kind::Other(pipe) => &**pipe,
        }
    }
}

impl DerefMut for AnyPipe {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match &mut self.0 {
            Kind::Verbs(pipe) => &mut **pipe,
            Kind::Other(pipe) => &mut **pipe,
        }
    }
}
