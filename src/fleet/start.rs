//! Setting this node up, alone or on a link.

use std::sync::Arc;

use actix::Addr;
use anyhow::Result;
use fleetmind_actors::fleet::{Member, Peer, Setup, Store, parse_node_name};
use fleetmind_actors::mesh;
use fleetmind_actors::nats::{self, Broker};
use fleetmind_actors::token::{TokenKeeper, random_hex};
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::Fleet;
use super::store::Slot;
use crate::host::{self, Machine};
use crate::settings::{FleetSettings, Settings};
use crate::tools;

const MAX_QUERIES: usize = 32;

/// Who this node is. It is settled before any thread starts.
pub struct Identity {
    node_id: String,
    /// Empty if it serves no HTTP.
    advertise_url: String,
    remembered: Vec<Member>,
    slot: Option<Slot>,
    /// Why it has no slot, though it wanted one.
    trouble: Option<String>,
}

impl Identity {
    /// For a process that keeps no state.
    pub fn passing(advertise_url: String) -> Result<Self> {
        Ok(Self { node_id: random_hex::<8>()?, advertise_url, remembered: Vec::new(), slot: None, trouble: None })
    }

    /// A host whose disk is full or read-only must still be able to say so, so that is no reason not to start.
    pub fn stored(settings: &Settings, advertise_url: String) -> Result<Self> {
        let fresh = Self::passing(advertise_url)?;
        let claim = settings.state_dir().and_then(|directory| {
            Slot::claim(&directory, &fresh.advertise_url, settings.fleet.node_name.as_deref(), &fresh.node_id)
        });
        Ok(match claim {
            Ok((slot, node_id, remembered)) => Self { node_id, remembered, slot: Some(slot), ..fresh },
            Err(error) => Self { trouble: Some(format!("{error:#}")), ..fresh },
        })
    }

    /// For what else this node keeps.
    pub fn directory(&self) -> Option<std::path::PathBuf> {
        Some(self.slot.as_ref()?.directory()?.to_owned())
    }

    pub fn is_stored(&self) -> bool {
        self.slot.is_some()
    }
}

/// How this node reaches the others.
pub enum Linking {
    Alone,
    Mesh(Addr<TokenKeeper>),
    Nats(Addr<TokenKeeper>, Box<Broker>),
}

/// Must be called within an actix system.
pub fn start(identity: Identity, settings: &FleetSettings, machine: &Machine, linking: Linking) -> Result<Fleet> {
    if let Some(why) = &identity.trouble {
        tracing::warn!(why, "this node's identity and peers will not outlast a restart");
    }
    let hostname = || parse_node_name(&host::system::own_name(machine)?).ok();
    let own = Peer {
        name: settings.node_name.clone().or_else(hostname),
        node_id: identity.node_id,
        advertise_url: identity.advertise_url,
        labels: Some(settings.label.iter().cloned().collect()),
        version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        tools: Some(tools::registry().iter().map(|tool| tool.about().name.to_owned()).collect()),
        joined_at: Some(Timestamp::now()),
        last_heartbeat: None,
        instance: Some(random_hex::<8>()?),
    };
    let store = identity.slot.map(|slot| Arc::new(slot) as Arc<dyn Store>);
    let mut setup = Setup { own, timing: settings.timing(), remembered: identity.remembered, store };
    let linked = |(registry, link)| (registry, Some(link));
    let (registry, link) = match linking {
        Linking::Alone => (mesh::alone(setup), None),
        Linking::Mesh(tokens) => linked(mesh::join(setup, settings.join_url.clone(), tokens)),
        Linking::Nats(tokens, broker) => {
            // No node dials it, so it has an address to show only if it is given one.
            setup.own.advertise_url = settings.advertise_url.clone().unwrap_or_default();
            linked(nats::join(setup, *broker, settings.nats.gateway, tokens))
        }
    };
    let is_aside = link.is_none() && settings.is_on();
    Ok(Fleet { registry, link, is_aside, not_asked: Default::default(), queries: Semaphore::new(MAX_QUERIES) })
}
