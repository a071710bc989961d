//! One node's share of a fleet query.

use std::collections::BTreeMap;

use fleetmind_actors::fleet::{Peer, with_suffix};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::select::Selection;
use crate::query::PartRequest;

#[derive(Serialize, Deserialize)]
pub struct PeerCall {
    /// Of the peer protocol. The first had no number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The one node that is meant. Another may have taken its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    /// Without `node_id`, the selectors by which each node tells whether it is meant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// And for each name that several nodes share, how many bytes of its id the asker adds to it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub suffixes: BTreeMap<String, usize>,
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// What is left of the asker's deadline.
    pub timeout_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge: Option<PartRequest>,
}

impl PeerCall {
    /// The call as this node is to run it, with its own name and labels. `None` if it is not among those asked.
    pub fn meant_for(mut self, own: &Peer) -> Option<Self> {
        let name = self.suffixes.get(own.name()).map_or(own.name().to_owned(), |bytes| with_suffix(own, *bytes));
        let is_meant = match &self.node_id {
            Some(node_id) => *node_id == own.node_id,
            None => Selection::parse(&self.nodes).ok()?.fits(own, &name),
        };
        if let Some(share) = &mut self.merge {
            share.labels = own.labels.clone().unwrap_or_default();
            if self.node_id.is_none() {
                share.node = name;
            }
        }
        is_meant.then_some(self)
    }
}
