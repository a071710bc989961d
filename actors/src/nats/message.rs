//! What nodes say through a broker. Unknown fields, and messages of unknown kinds, are ignored.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{Member, Peer};

/// A process goes by its `instance`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum To {
    All,
    /// The nodes that keep the roster.
    Watchers,
    Instance(String),
}

/// The kind of subject that a message came on. Each keeps its sender's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Channel {
    All,
    Watchers,
    Direct,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    pub from: String,
    /// Higher in each message of a process.
    pub sequence: u64,
    /// What the receiver must echo to be believed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<String>,
    pub says: Says,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Says {
    Presence(Presence),
    Call {
        id: u64,
        step: Step,
    },
    /// To the sender itself, to see that the broker passes messages on.
    Probe {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Presence {
    Pulse {
        clock: Timestamp,
        /// Only from a node that was renamed while it ran.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
    /// Asks for `Here`, which leaves the tools out if their digest is this.
    Hail {
        tools: String,
    },
    Here {
        peer: Box<Peer>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gateway: bool,
    },
    /// Ends the handshake: each side has now echoed the other's challenge.
    Welcome {},
    /// Asks a gateway for its roster, from after this id.
    List {
        after: String,
    },
    Page(Page),
    /// An older process has this id too.
    Yield {
        node_id: String,
    },
    Leave {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    pub after: String,
    pub members: Vec<Member>,
    pub more: bool,
    /// The gateway's own roster is not whole yet.
    pub filling: bool,
    /// How far back it knows of every death.
    pub kept_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// The body is the question. A reply of over `inline_bytes` is only offered.
    Ask {
        inline_bytes: usize,
        keep_seconds: f64,
    },
    /// The body is the reply from `offset` on, or some of that. An offer has none.
    Reply {
        total_bytes: usize,
        offset: usize,
    },
    Pull {
        offset: usize,
    },
    /// The reply that was offered is no longer kept.
    Gone {},
    Cancel {},
}

pub(crate) struct Letter {
    pub head: Head,
    pub body: Bytes,
}

impl Letter {
    /// One line of JSON, and then the body.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&serde_json::to_vec(&self.head).unwrap_or_default(), &b"\n"[..], &self.body].concat()
    }

    pub fn parse(bytes: Bytes) -> Option<Self> {
        let end = bytes.iter().position(|byte| *byte == b'\n')?;
        let head: Head = serde_json::from_slice(&bytes[..end]).ok()?;
        is_instance(&head.from).then(|| Self { head, body: bytes.slice(end + 1..) })
    }
}

/// An instance becomes part of a subject, where a dot, a space or a wildcard would mean something.
pub(crate) fn is_instance(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes of other versions send and expect exactly these names.
    #[test]
    fn every_kind_of_message_keeps_its_wire_format() {
        for content in [
            r#"{"presence":{"pulse":{"clock":"2026-01-01T00:00:00Z","name":"web"}}}"#,
            r#"{"presence":{"hail":{"tools":"00"}}}"#,
            r#"{"presence":{"here":{"peer":{"node_id":"a"},"gateway":true}}}"#,
            r#"{"presence":{"welcome":{}}}"#,
            r#"{"presence":{"list":{"after":"a"}}}"#,
            r#"{"presence":{"page":{"after":"a","members":[],"more":true,"filling":false,"kept_seconds":1.0}}}"#,
            r#"{"presence":{"yield":{"node_id":"a"}}}"#,
            r#"{"presence":{"leave":{}}}"#,
            r#"{"call":{"id":1,"step":{"ask":{"inline_bytes":1,"keep_seconds":1.0}}}}"#,
            r#"{"call":{"id":1,"step":{"reply":{"total_bytes":1,"offset":0}}}}"#,
            r#"{"call":{"id":1,"step":{"pull":{"offset":0}}}}"#,
            r#"{"call":{"id":1,"step":{"gone":{}}}}"#,
            r#"{"call":{"id":1,"step":{"cancel":{}}}}"#,
            r#"{"probe":{}}"#,
        ] {
            let text = format!(r#"{{"from":"a","sequence":1,"challenge":"c","echo":"e","says":{content}}}"#) + "\nbody";
            let parsed = Letter::parse(text.clone().into()).expect(content);
            assert_eq!(String::from_utf8(parsed.to_bytes()).unwrap(), text);
        }
    }
}
