//! Telling a node that was renamed or moved from another node that shares its state directory.

use serde::{Deserialize, Serialize};

/// What a node was started as.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub advertise_url: String,
    /// As `--node-name` gave it. The host's name is not kept, since all nodes of one directory share it.
    pub node_name: Option<String>,
}

/// A node that is starting.
pub(super) struct Claimant {
    pub owner: Owner,
    /// False under `--port 0`, where another port than last time says nothing.
    pub has_fixed_port: bool,
}

/// Why a slot may be a node's own. The best reason comes first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    NameAndAddress,
    Name,
    Address,
    /// The slot does not say whose it is.
    Ownerless,
    NeitherNamed,
    OneUnnamed,
    OnlySlot,
}

impl Claimant {
    /// `None` if the slot is another node's. Taking over a stopped node's id would make it vanish from every answer.
    pub fn likeness(&self, last: Option<&Owner>, is_only_slot: bool) -> Option<Likeness> {
        let (own, Some(last)) = (&self.owner, last) else { return Some(Likeness::Ownerless) };
        let may_be_same_port = !self.has_fixed_port || port(&own.advertise_url) == port(&last.advertise_url);
        match (&own.node_name, &last.node_name) {
            _ if own == last => Some(Likeness::NameAndAddress),
            (Some(name), Some(last_name)) if name == last_name => Some(Likeness::Name),
            _ if own.advertise_url == last.advertise_url => Some(Likeness::Address),
            (None, None) => Some(Likeness::NeitherNamed),
            (None, _) | (_, None) => Some(Likeness::OneUnnamed),
            // A renamed host may have a new name in its URL too. A second node on one host has another port.
            _ => (is_only_slot && may_be_same_port).then_some(Likeness::OnlySlot),
        }
    }
}

fn port(url: &str) -> Option<u16> {
    url.rsplit_once(':')?.1.split('/').next()?.parse().ok()
}
