//! Decides whether a starting node is an earlier node that was renamed or moved, or a different node that shares the
//! state directory.

use serde::{Deserialize, Serialize};

/// The name and address that a node was started with. Its slot stores them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub advertise_url: String,
    /// The name that `--node-name` gave. The host's name is not kept, since all nodes of one directory share it.
    pub node_name: Option<String>,
}

/// A node that is starting, and is looking for the slot that it had before.
pub(super) struct StartingNode {
    pub owner: Owner,
    /// This is false under `--port 0`, where a different port from last time means nothing.
    pub has_fixed_port: bool,
}

/// Why a slot may be a node's own. The best reason comes first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SlotMatch {
    NameAndAddress,
    Name,
    Address,
    /// The slot does not say whose it is.
    Ownerless,
    NeitherNamed,
    OneUnnamed,
    OnlySlot,
}

impl StartingNode {
    /// How well this node matches the slot's last owner, or `None` if the slot is another node's. Taking over a stopped
    /// node's id would make that node vanish from every answer.
    pub fn match_slot(&self, last: Option<&Owner>, is_only_slot: bool) -> Option<SlotMatch> {
        let Some(last) = last else { return Some(SlotMatch::Ownerless) };
        let own = &self.owner;
        let may_be_same_port = !self.has_fixed_port || port(&own.advertise_url) == port(&last.advertise_url);
        match (&own.node_name, &last.node_name) {
            _ if own == last => Some(SlotMatch::NameAndAddress),
            (Some(name), Some(last_name)) if name == last_name => Some(SlotMatch::Name),
            _ if own.advertise_url == last.advertise_url => Some(SlotMatch::Address),
            (None, None) => Some(SlotMatch::NeitherNamed),
            (None, _) | (_, None) => Some(SlotMatch::OneUnnamed),
            // A renamed host may have a new name in its URL too. A second node on one host has another port.
            _ => (is_only_slot && may_be_same_port).then_some(SlotMatch::OnlySlot),
        }
    }
}

fn port(url: &str) -> Option<u16> {
    url.rsplit_once(':')?.1.split('/').next()?.parse().ok()
}
