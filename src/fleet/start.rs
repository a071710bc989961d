//! Setting this node up, alone or on a link.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use fleetmind_actors::fleet::{Member, Peer, Setup, Store, parse_node_name};
use fleetmind_actors::mesh;
use fleetmind_actors::nats::{self, Broker};
use fleetmind_actors::orders::StandingOrders;
use fleetmind_actors::supervisor::ActorRef;
use fleetmind_actors::token::{TokenKeeper, random_hex};
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::Fleet;
use super::order_file::StoredOrders;
use super::owner::{Owner, StartingNode};
use super::store::{Claim, Slot};
use crate::config::settings::{FleetSettings, Settings};
use crate::host::{self, Machine};

const MAX_QUERIES: usize = 32;

/// Who this node is. It is settled before any thread starts.
pub struct Identity {
    node_id: String,
    /// This is empty if the process serves no HTTP.
    advertise_url: String,
    /// True if this process made the id.
    is_new: bool,
    stored_members: Vec<Member>,
    stored_orders: StoredOrders,
    slot: Option<Arc<Slot>>,
    /// Why the identity is not stored, if it should have been.
    storage_error: Option<String>,
    /// What was done about a damaged file.
    repair_note: Option<String>,
}

impl Identity {
    /// A new identity that lasts only as long as the process.
    pub fn ephemeral(advertise_url: String) -> Result<Self> {
        Ok(Self {
            node_id: random_hex::<8>()?,
            advertise_url,
            is_new: true,
            stored_members: Vec::new(),
            stored_orders: StoredOrders::nowhere("this process keeps no state".into()),
            slot: None,
            storage_error: None,
            repair_note: None,
        })
    }

    /// The identity that is stored in the state directory. If that cannot be used, the node starts all the same,
    /// since a host whose disk is full or read-only must still be able to report that.
    pub fn stored(settings: &Settings, advertise_url: String) -> Result<Self> {
        let fresh = Self::ephemeral(advertise_url)?;
        let owner = Owner { advertise_url: fresh.advertise_url.clone(), node_name: settings.fleet.node_name.clone() };
        let starting = StartingNode { owner, has_fixed_port: settings.listen.port != 0 };
        let steady_id = steady_id(settings, &starting);
        let claim =
            settings.state_dir().and_then(|directory| Slot::claim(&directory, &starting, &fresh.node_id, &steady_id));
        Ok(match claim {
            Ok(Claim { slot, node_id, members, repair_note, storage_error }) => {
                let (is_new, stored_orders) = (
                    node_id == fresh.node_id || storage_error.is_some(),
                    StoredOrders::read(slot.directory().to_owned()),
                );
                Self {
                    node_id,
                    is_new,
                    stored_members: members,
                    stored_orders,
                    slot: Some(Arc::new(slot)),
                    storage_error,
                    repair_note,
                    ..fresh
                }
            }
            Err(error) => {
                let why = format!("{error:#}");
                Self {
                    node_id: steady_id,
                    stored_orders: StoredOrders::nowhere(why.clone()),
                    storage_error: Some(why),
                    ..fresh
                }
            }
        })
    }

    /// The directory for the node's other files, or the reason that it has none.
    pub fn directory(&self) -> Result<std::path::PathBuf, String> {
        let why = || self.storage_error.clone().unwrap_or_else(|| "this process keeps no state".to_owned());
        self.slot.as_ref().map(|slot| slot.directory().to_owned()).ok_or_else(why)
    }

    pub fn slot(&self) -> Option<Arc<Slot>> {
        self.slot.clone()
    }

    pub fn is_stored(&self) -> bool {
        self.slot.is_some() && self.storage_error.is_none()
    }
}

/// An id for a node that cannot store one. It is the same at each start on this machine with these settings.
fn steady_id(settings: &Settings, StartingNode { owner, has_fixed_port }: &StartingNode) -> String {
    let of_machine = ["/etc/machine-id", "/sys/class/dmi/id/product_uuid", "/proc/sys/kernel/hostname"]
        .map(|file| std::fs::read_to_string(file).unwrap_or_default());
    // Under `--port 0` the URL is another at each start, and is all that tells nodes without a name apart.
    let url = Some(&owner.advertise_url).filter(|_| *has_fixed_port || owner.node_name.is_none());
    let state_dir = settings.state_dir().unwrap_or_default();
    let facts = serde_json::json!(["FleetMind node", of_machine, state_dir.to_string_lossy(), owner.node_name, url]);
    let digest = ring::digest::digest(&ring::digest::SHA256, facts.to_string().as_bytes());
    digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// How this node reaches the others.
pub enum Linking {
    /// This process is no node.
    Alone,
    /// This process is a node in no fleet. It still keeps standing orders, which its token signs.
    Lone(ActorRef<TokenKeeper>),
    Mesh(ActorRef<TokenKeeper>),
    Nats(ActorRef<TokenKeeper>, Box<Broker>),
}

/// `tools` are the names that this node advertises. It must be called within an actix system.
pub fn start(
    identity: Identity,
    settings: &FleetSettings,
    machine: &Machine,
    linking: Linking,
    tools: Vec<String>,
) -> Result<Fleet> {
    if let Some(why) = &identity.storage_error {
        tracing::warn!(why, "until this node can store them, its peers and its history will not outlast a restart");
    }
    if let Some(repair_note) = &identity.repair_note {
        tracing::warn!("{repair_note}");
    }
    let StoredOrders { file, orders, warning } = identity.stored_orders;
    if let Some(why) = warning {
        tracing::warn!(why, "this node starts without its standing orders, and will get them from the others");
    }
    let tokens = match &linking {
        Linking::Alone => None,
        Linking::Lone(tokens) | Linking::Mesh(tokens) | Linking::Nats(tokens, _) => Some(tokens.clone()),
    };
    let orders =
        tokens.clone().map_or_else(Rc::default, |tokens| StandingOrders::start(tokens, Arc::new(file), orders));
    let hostname = || parse_node_name(&host::system::own_name(machine)?).ok();
    let own = Peer {
        name: settings.node_name.clone().or_else(hostname),
        node_id: identity.node_id,
        advertise_url: identity.advertise_url,
        labels: Some(settings.label.iter().cloned().collect()),
        version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        tools: Some(tools.into()),
        joined_at: Some(Timestamp::now()),
        last_heartbeat: None,
        instance: Some(random_hex::<8>()?),
        ephemeral: settings.ephemeral,
        first_run: identity.is_new,
    };
    let store = identity.slot.map(|slot| slot as Arc<dyn Store>);
    let mut setup = Setup {
        own,
        timing: settings.timing(),
        stored_members: identity.stored_members,
        store,
        orders: orders.clone(),
    };
    let linked = |(registry, link)| (registry, Some(link));
    let (registry, link) = match linking {
        Linking::Alone | Linking::Lone(_) => (mesh::standalone(setup), None),
        Linking::Mesh(tokens) => linked(mesh::join(setup, settings.join_url.clone(), tokens)),
        Linking::Nats(tokens, broker) => {
            // No node dials a node on NATS, so it shows an address only if it was given one.
            setup.own.advertise_url = settings.advertise_url.clone().unwrap_or_default();
            linked(nats::join(setup, *broker, settings.nats.gateway, tokens))
        }
    };
    let is_outside_fleet = link.is_none() && settings.is_on();
    let always_keeps_roster = !settings.nats.is_on() || settings.nats.gateway;
    Ok(Fleet {
        registry,
        link,
        orders,
        tokens,
        always_keeps_roster,
        is_outside_fleet,
        daemon_gap: Default::default(),
        queries: Semaphore::new(MAX_QUERIES),
        merge_budget: Default::default(),
    })
}
