//! The messages that nodes exchange about themselves. Unknown fields are ignored, so that a fleet can mix versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_PEER_BYTES: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub node_id: String,
    /// This is empty for a node that takes no connections from others.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub advertise_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Arc<[String]>>,
    /// When its process started, by its own clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_at: Option<Timestamp>,
    /// In a message from the node itself, this is its clock at sending. In a roster, it is when the roster's owner last
    /// heard of the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat: Option<Timestamp>,
    /// A random id for each process, which tells a cloned machine from the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// True for a node that is not meant to stay, and so is forgotten once it has gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
    /// True if this process made the node's id. Only such a node can replace an earlier one of its name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub first_run: bool,
}

impl Peer {
    /// Validates the peer, and normalises its URL so that URLs can be compared as strings.
    pub(crate) fn dialable(self) -> Result<Self, String> {
        let advertise_url = parse_url(&self.advertise_url).map_err(|why| format!("advertise_url: {why}"))?;
        Self { advertise_url, ..self }.validated()
    }

    pub fn validated(mut self) -> Result<Self, String> {
        parse_node_name(&self.node_id).map_err(|why| format!("node_id: {why}"))?;
        self.name = self.name.filter(|name| !name.is_empty());
        self.name.as_deref().map(parse_node_name).transpose().map_err(|why| format!("name: {why}"))?;
        let is_small = serde_json::to_vec(&self).is_ok_and(|json| json.len() <= MAX_PEER_BYTES);
        if is_small { Ok(self) } else { Err(format!("a peer may be at most {MAX_PEER_BYTES} bytes of JSON")) }
    }

    /// Decides which of two processes with one id must take a new id. Both compare the same two start times, so they
    /// agree that it is the later one.
    pub(crate) fn started_after(&self, other: &Self) -> bool {
        (self.joined_at, &self.instance) > (other.joined_at, &other.instance)
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.node_id)
    }
}

pub fn parse_node_name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or("write 1 to 200 bytes, with no control character")
}

/// Normalises a URL, or a bare `host:port`, to the form `http://host:port`. Any path is dropped.
pub fn parse_url(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let url = url::Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") }).ok();
    let url =
        url.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && text.len() < 300);
    url.map(|url| url.origin().ascii_serialization()).ok_or("write a URL such as http://192.0.2.10:8765")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Alive,
    /// Another node, or this node's previous process, listed it as alive. This node is trying to reach it.
    Unconfirmed,
    Left,
    #[serde(other)]
    Lost,
}

/// The direction in which no connection can be opened, between two nodes that hear each other all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// This node cannot dial the other, and so cannot ask it anything.
    Outbound,
    /// The other cannot dial this node.
    Inbound,
}

/// A peer, as one node sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The name here is unique within the roster: a shared name has a suffix.
    #[serde(flatten)]
    pub peer: Peer,
    pub status: Status,
    /// The time since any node last heard from it. It is an age and not a timestamp, because the nodes' clocks differ.
    pub last_seen_seconds: f64,
    #[serde(skip)]
    pub is_self: bool,
    /// The name that the node gave itself, without any suffix.
    #[serde(skip)]
    pub own_name: String,
    /// How far its clock is ahead of this node's.
    #[serde(skip)]
    pub clock_offset_seconds: Option<f64>,
    /// True if it has been lost, or has left, for longer than the retention time.
    #[serde(skip)]
    pub is_overdue: bool,
    #[serde(skip)]
    pub cut: Option<Cut>,
}

/// The body of `POST /fleet/join`. A node sends it to join, as its heartbeat, and to leave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub peer: Peer,
    /// A digest of the ids that the sender lists as alive. If the receiver's digest is the same, it replies without its
    /// roster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JoinResponse {
    /// The node that answers.
    pub peer: Peer,
    /// The nodes that it lists as alive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Peer>,
    /// The nodes that are not alive, so that a newcomer can name a node that died before it joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Member>,
    /// True if its own last attempt to dial the sender failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_dial_back: bool,
    /// The digest of its standing orders. A node that keeps none leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orders: Option<String>,
}
