//! Why a rank counts as lost, and who says so.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::transport::Broken;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) rank: usize,
    /// The rank that saw the cause. All others have only been told, and know nothing of the lost rank's process.
    pub(super) witness: usize,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Cause {
    /// Its link was closed or reset before it had left.
    HungUp,
    Silent {
        timeout: Duration,
    },
    /// No link to it came about.
    Unreachable(String),
    LinkFailed(String),
    /// It has dropped out, and is its own witness.
    Abandoned(String),
}

impl Loss {
    pub(super) fn error(&self) -> Error {
        Error::PeerLost { rank: self.rank, cause: self.cause.to_string() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HungUp => Broken::HungUp.fmt(f),
            Self::Silent { timeout } => write!(f, "it was silent for over {timeout:?} (PERSICA_TIMEOUT)"),
            Self::Unreachable(words) | Self::LinkFailed(words) | Self::Abandoned(words) => f.write_str(words),
        }
    }
}
