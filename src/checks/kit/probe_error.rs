//! Why a target gave no snapshot.

use std::error::Error;

use super::{Finding, TargetName};
use crate::answer::Status;
use crate::text::redact;

pub enum ProbeError {
    /// A failure that may be temporary, such as a refused connection. The target is tried again, and gets an ERROR
    /// finding if the failure lasts.
    Transient(Unmeasured),
    /// A failure that a retry will not fix, such as a refused password. It is an ERROR finding at once.
    Permanent(Unmeasured),
    /// The way in which the server turned the probe away is itself a measured fault, so it is a BAD finding.
    Fault { aspect: &'static str, message: String },
}

impl ProbeError {
    pub fn permanent(why: impl Into<String>) -> Self {
        Self::Permanent(Unmeasured(why.into()))
    }

    pub fn fault(aspect: &'static str, message: impl Into<String>) -> Self {
        Self::Fault { aspect, message: message.into() }
    }

    pub fn finding(self, target_name: TargetName) -> Finding {
        match self {
            Self::Transient(why) | Self::Permanent(why) => target_name.about("reachability").unmeasured(why),
            Self::Fault { aspect, message } => target_name.about(aspect).is(Status::Bad, message),
        }
    }
}

impl From<Unmeasured> for ProbeError {
    fn from(why: Unmeasured) -> Self {
        Self::Transient(why)
    }
}

/// Why there is no measurement. It must hold no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unmeasured(pub String);

impl Unmeasured {
    /// Joins `what` with a library's error and all its causes. Many errors repeat their cause, which is shown once.
    pub fn because(what: &str, error: &(dyn Error + 'static)) -> Self {
        let mut text = what.to_owned();
        for cause in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self(sanitize(&text))
    }
}

/// Redacts and shortens text that a server sent, so that a message can quote it.
pub fn sanitize(text: &str) -> String {
    redact::shortened(text.trim(), 300)
}
