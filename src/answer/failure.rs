//! Why a call has no result at all.

use std::time::Duration;

use fleetmind_actors::executor::CallError;
use fleetmind_actors::supervisor::ActorError;

use super::GapKind;

/// Why a tool cannot do what it was asked, and what to do instead.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub String);

impl From<serde_json::Error> for ToolError {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    UnknownTool(String),
    #[error("this node has too many calls waiting; try again in a second")]
    Busy,
    #[error("it did not finish within {0:.1?}; narrow the query, or see load_info for a strained host")]
    TimedOut(Duration),
    #[error("{0} is unavailable: {stuck}; other tools still work", stuck = CallError::Stuck)]
    Stuck(&'static str),
    #[error("{0} met a bug in FleetMind ({1}); other tools still work")]
    Bug(&'static str, String),
    #[error(transparent)]
    Actor(#[from] ActorError),
    #[error("{0}")]
    Tool(String),
}

impl From<ToolError> for Failure {
    fn from(error: ToolError) -> Self {
        Self::Tool(error.0)
    }
}

impl Failure {
    /// The kind of gap to report when this failure hits only one part of a result.
    pub fn gap_kind(&self) -> GapKind {
        match self {
            Self::TimedOut(_) => GapKind::Timeout,
            Self::Stuck(_) => GapKind::Stuck,
            _ => GapKind::Failed,
        }
    }
}
