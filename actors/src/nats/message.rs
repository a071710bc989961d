//! The messages that nodes send through a broker. Unknown fields, and messages of unknown kinds, are ignored.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{Member, Peer};
use crate::orders::OrdersMessage;

/// Where a message is sent. A single process is addressed by its `instance`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    All,
    /// The nodes that keep the roster.
    Watchers,
    Instance(String),
}

/// The kind of subject that a message came on. One sender's messages stay in order only within one channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Channel {
    All,
    Watchers,
    Direct,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub from: String,
    /// This rises with each message that the sender sends, which exposes a replay.
    pub sequence: u64,
    /// A random value that the receiver must send back as `echo` before the sender trusts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<String>,
    #[serde(rename = "says")]
    pub content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    Presence(Presence),
    Call {
        id: u64,
        step: Step,
    },
    /// A node sends this to itself, to see that the broker passes messages on.
    Probe {},
    /// The digest of the sender's standing orders. A node whose own differs opens an exchange.
    OrdersDigest {
        digest: String,
    },
    Orders(OrdersMessage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Presence {
    #[serde(rename = "pulse")]
    Heartbeat {
        clock: Timestamp,
        /// Only a node that was renamed while it ran sends this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// A digest of its labels. Only a node whose labels were changed while it ran sends this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        labels: Option<String>,
    },
    /// Asks the receiver for an `Introduce`. That leaves out the list of tools if `tools` is the list's digest.
    #[serde(rename = "hail")]
    Discover {
        tools: String,
    },
    #[serde(rename = "here")]
    Introduce {
        peer: Box<Peer>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gateway: bool,
    },
    /// Ends the handshake: each side has now echoed the other's challenge.
    #[serde(rename = "welcome")]
    HandshakeDone {},
    /// Asks a gateway for the page of its roster that starts after this id.
    List {
        after: String,
    },
    Page(Page),
    /// Tells the receiver to take a new id, because an older process has this one too.
    #[serde(rename = "yield")]
    GiveUpId {
        node_id: String,
    },
    Leave {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    pub after: String,
    pub members: Vec<Member>,
    pub more: bool,
    /// True if the gateway's own roster is not complete yet.
    pub filling: bool,
    /// How far back the gateway knows of every node that died.
    pub kept_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// The body is the question. A reply of over `inline_bytes` is not sent at once: only its size is, as an offer.
    Ask {
        inline_bytes: usize,
        keep_seconds: f64,
    },
    /// The body is a piece of the reply, from `offset` on. An offer has an empty body.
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

pub(crate) struct Message {
    pub header: Header,
    pub body: Bytes,
}

impl Message {
    /// Encodes the header as one line of JSON, followed by the body.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&serde_json::to_vec(&self.header).unwrap_or_default(), &b"\n"[..], &self.body].concat()
    }

    pub fn parse(bytes: Bytes) -> Option<Self> {
        let end = bytes.iter().position(|byte| *byte == b'\n')?;
        let header: Header = serde_json::from_slice(&bytes[..end]).ok()?;
        is_instance(&header.from).then(|| Self { header, body: bytes.slice(end + 1..) })
    }
}

/// Checks that an instance id is safe as part of a subject, where a dot, a space or a wildcard has a meaning.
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
            r#"{"orders_digest":{"digest":"00"}}"#,
            r#"{"orders":{"orders":[{"order":"{}","signatures":{"k":"00"}}],"holds":"00","turns_left":1}}"#,
        ] {
            let text = format!(r#"{{"from":"a","sequence":1,"challenge":"c","echo":"e","says":{content}}}"#) + "\nbody";
            let parsed = Message::parse(text.clone().into()).expect(content);
            assert_eq!(String::from_utf8(parsed.to_bytes()).unwrap(), text);
        }
    }
}
