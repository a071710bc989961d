//! A node's reply to a call from a peer, or the reason that there is none.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::answer::Failure;

/// The revision of the peer protocol. It is raised whenever a merge with a node of the revision before could be wrong.
pub const REVISION: u32 = 2;
pub const MALFORMED: &str = "its reply is malformed";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissingKind {
    Timeout,
    Unreachable,
    Lost,
    Left,
    Busy,
    /// The node speaks another revision, or lacks the tool.
    Unsupported,
    /// The node answered with an error.
    #[serde(other)]
    Failed,
}

/// `T` is a whole result, or a part of a merge.
pub enum PeerReply<T> {
    Result(T),
    /// The tool failed. The kind is what that counts as in a merge.
    Error(MissingKind, String),
    /// The tool was not run, or did not finish.
    Missing(MissingKind, String),
}

/// A reply as it is sent. It has one of `result`, `error` and `missing`.
#[derive(Default, Serialize, Deserialize)]
pub struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<MissingKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u32>,
}

impl<T> PeerReply<T> {
    pub fn failed(why: impl Into<String>) -> Self {
        Self::Error(MissingKind::Failed, why.into())
    }

    pub fn busy() -> Self {
        Self::Missing(MissingKind::Busy, "refused: it is overloaded".into())
    }

    /// The reply when the two nodes' revisions differ. A node that names no revision speaks the first.
    pub fn of_other_revision(answering: Option<u32>, asking: Option<u32>) -> Self {
        let (answering, asking) = (answering.unwrap_or(1), asking.unwrap_or(1));
        let why = format!(
            "it speaks revision {answering} of the peer protocol, and the asking node {asking}, so a merge or a \
             comparison could be wrong; upgrade the older, or ask without merge and filter with ~"
        );
        Self::Missing(MissingKind::Unsupported, why)
    }
}

impl PeerReply<Box<RawValue>> {
    /// The message for an asker of this revision. One that names no revision can only read a reply that has a single
    /// field.
    pub fn message_for(self, asking: Option<u32>) -> Message {
        let (kind, message) = match self {
            Self::Result(result) => (None, Message { result: Some(result), ..Message::default() }),
            Self::Error(kind, why) => (Some(kind), Message { error: Some(why), ..Message::default() }),
            Self::Missing(kind, why) => (Some(kind), Message { missing: Some(why), ..Message::default() }),
        };
        Message { kind: asking.and(kind), revision: asking.and(Some(REVISION)), ..message }
    }
}

impl<T: DeserializeOwned> PeerReply<T> {
    pub fn read(json: &[u8], needs_same_revision: bool) -> Self {
        let Ok(message) = serde_json::from_slice::<Message>(json) else { return Self::failed(MALFORMED) };
        let kind = message.kind.unwrap_or(MissingKind::Failed);
        match message {
            Message { result: None, error: None, missing: None, .. } => Self::failed(MALFORMED),
            Message { revision, .. } if needs_same_revision && revision != Some(REVISION) => {
                Self::of_other_revision(revision, Some(REVISION))
            }
            Message { result: Some(result), .. } => {
                serde_json::from_str(result.get()).map_or_else(|_| Self::failed(MALFORMED), Self::Result)
            }
            Message { missing: Some(why), .. } => Self::Missing(kind, why),
            Message { error, .. } => Self::Error(kind, error.unwrap_or_default()),
        }
    }
}

impl<T> From<Failure> for PeerReply<T> {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy => Self::busy(),
            Failure::TimedOut(_) => {
                Self::Missing(MissingKind::Timeout, "timed out: it is up, but the tool did not finish".into())
            }
            Failure::UnknownTool(_) => {
                Self::Error(MissingKind::Unsupported, "it does not have this tool; it may be an older version".into())
            }
            failure => Self::failed(failure.to_string()),
        }
    }
}

impl<T> From<Result<T, Failure>> for PeerReply<T> {
    fn from(outcome: Result<T, Failure>) -> Self {
        outcome.map_or_else(Self::from, Self::Result)
    }
}
