//! One node's share of a fleet query.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fleetmind_actors::fleet::{Peer, with_suffix};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Toolbox;
use super::peer_reply::{Message, MissingKind, PeerReply, REVISION};
use super::select::Selection;
use crate::server::audit::Caller;
use crate::text::json;
use crate::tools::Share;

const MAX_TIMEOUT: Duration = Duration::from_secs(300);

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
    pub merge: Option<Share>,
}

impl PeerCall {
    /// As it is for this node. `None` if that is not meant.
    fn meant_for(mut self, own: &Peer) -> Option<Self> {
        if let Some(node_id) = &self.node_id {
            return (*node_id == own.node_id).then_some(self);
        }
        let name = self.suffixes.get(own.name()).map_or(own.name().to_owned(), |bytes| with_suffix(own, *bytes));
        let is_meant = Selection::parse(&self.nodes).ok()?.fits(own, &name);
        self.merge = self.merge.map(|share| Share { node: name, ..share });
        is_meant.then_some(self)
    }
}

/// `None` if this node is not meant.
async fn answer(toolbox: &Toolbox, caller: &Caller, call: PeerCall) -> Option<PeerReply> {
    let call = call.meant_for(&toolbox.fleet().registry.own().await)?;
    if call.merge.is_some() && call.revision != Some(REVISION) {
        return Some(PeerReply::of_other_revision(Some(REVISION), call.revision));
    }
    let timeout = Duration::try_from_secs_f64(call.timeout_seconds).unwrap_or_default().min(MAX_TIMEOUT);
    let run = async |tool, arguments| toolbox.run(tool, arguments, call.merge, toolbox.context(timeout, None)).await;
    Some(toolbox.audited(caller, &call.tool, call.arguments, run).await.into())
}

/// For a call that came over HTTP.
pub async fn answer_peer(toolbox: &Toolbox, caller: &Caller, call: PeerCall) -> Message {
    let (asking, reply) = (call.revision, answer(toolbox, caller, call).await);
    let not_meant = || PeerReply::Missing(MissingKind::Unreachable, "another node answers at its address".into());
    reply.unwrap_or_else(not_meant).message_for(asking)
}

/// From now on, answers the calls that the link itself brings.
pub fn answer_over_link(toolbox: &Rc<Toolbox>) {
    let (Some(link), toolbox) = (&toolbox.fleet().link, toolbox.clone()) else { return };
    link.answer_with(Box::new(move |asker, question| {
        let (toolbox, caller) = (toolbox.clone(), Caller { caller: asker, credential: Some("peer") });
        Box::pin(async move {
            let reply = match json::parse::<PeerCall>(&question) {
                Ok(call) => {
                    let asking = call.revision;
                    answer(&toolbox, &caller, call).await?.message_for(asking)
                }
                Err(error) => PeerReply::failed(format!("it cannot read the question: {error}")).message_for(None),
            };
            serde_json::to_vec(&reply).ok()
        })
    }));
}
