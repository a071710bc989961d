//! The call that a node sends to another for a fleet query.

use std::collections::BTreeMap;

use fleetmind_actors::fleet::{Peer, with_suffix};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::select::Selection;
use crate::query::PartRequest;

#[derive(Serialize, Deserialize)]
pub struct PeerCall {
    /// The revision of the peer protocol. A node of the first revision sends none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The one node that the call is for. It is named because another node may have taken its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    /// A call to many nodes has no `node_id`. Each node then uses these selectors to tell whether the call is for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// For each name that several nodes share, how many bytes of a node's id the asker adds to the name.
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
        if let Some(request) = &mut self.merge {
            request.labels = own.labels.clone().unwrap_or_default();
            if self.node_id.is_none() {
                request.node = name;
            }
        }
        is_meant.then_some(self)
    }
}
