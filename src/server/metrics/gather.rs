//! Collects what a scrape says of nodes and findings. It runs no check, here or on any other node.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use fleetmind_actors::fleet::{Link, LinkError, Member, Question, Reply, Status};
use fleetmind_actors::supervisor::ActorError;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::findings::NodeFindings;
use super::health::{Health, NodeHealth};
use crate::fleet::Fleet;
use crate::fleet::expected::ExpectedNode;
use crate::fleet::peer_reply::{MissingKind, PeerReply};
use crate::fleet::silences::Silences;
use crate::server::toolbox::Toolbox;
use crate::text::printable;

/// The nodes of a fleet share this much of a scrape equally, within the two bounds below.
const FLEET_BYTES: usize = 32 << 20;
const MIN_NODE_BYTES: usize = 4 << 10;
const MAX_NODE_BYTES: usize = 4 << 20;
/// A retirement lasts for a year, but matters to a scrape only until the node is taken out of Prometheus's targets.
const MAX_RETIRED: usize = 256;

/// Asks a node for its stored findings. It is no tool call, so it writes no audit line. It names no `tool`, so that an
/// older node refuses it before that node's audit log sees it.
#[derive(Serialize, Deserialize)]
pub struct FindingsRequest {
    /// The one node that it is for. A broadcast is for every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    pub findings: FindingsLimit,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FindingsLimit {
    pub max_bytes: usize,
}

/// `None` if they cannot be had by the deadline.
pub async fn own_findings(toolbox: &Toolbox, name: &str, max_bytes: usize, deadline: Instant) -> Option<NodeFindings> {
    let context = toolbox.context(deadline.saturating_duration_since(Instant::now()), None);
    let report = timeout_at(deadline, context.latest_findings()).await.ok()?.ok()?;
    Some(NodeFindings::of(report).bounded(name, max_bytes.min(MAX_NODE_BYTES)))
}

fn is_absent(member: &Member) -> bool {
    matches!(member.status, Status::Lost | Status::Left)
}

fn describe(node: &ExpectedNode, silences: &Silences) -> NodeHealth {
    let silenced_until = node.absence_silenced_by.as_ref().and_then(|_| silences.absence_until(&node.member));
    NodeHealth {
        name: printable::text(node.member.peer.name()).into_owned(),
        is_self: node.member.is_self,
        is_up: None,
        labels: Some(node.member.peer.labels.clone().unwrap_or_default()),
        silence_remaining_seconds: silenced_until.map(|until| until.duration_since(Timestamp::now()).as_secs() as f64),
        findings: None,
    }
}

/// The names of the nodes that were retired last. On NATS only a gateway gives them, or each of thousands of nodes would.
fn retired(fleet: &Fleet) -> Vec<String> {
    if !fleet.always_keeps_roster {
        return Vec::new();
    }
    let mut all = fleet.orders.in_force(|order| Some((order.issued_at, order.retirement()?.node.clone())));
    all.sort();
    all.iter().rev().take(MAX_RETIRED).map(|(_, name)| printable::text(name).into_owned()).collect()
}

/// This node's findings. It also names the others that are absent, silenced or retired, since a node that is down
/// cannot say why in a scrape of its own.
pub async fn of_this_node(toolbox: &Toolbox, wait: Duration) -> Health {
    let (fleet, deadline) = (toolbox.fleet(), Instant::now() + wait);
    // If the registry does not answer, the nodes are left out. The scrape must still show its restarts.
    let (expected, can_tell) = (fleet.expected_nodes().await.unwrap_or_default(), !fleet.has_outage());
    let (mut nodes, silences) = (Vec::new(), fleet.silences());
    // A node that is alive and not listed here may have a retired node's name.
    let names: HashSet<_> = expected.iter().map(|node| printable::text(node.member.peer.name())).collect();
    let retired = retired(fleet).into_iter().filter(|name| !names.contains(name.as_str())).collect();
    for node in &expected {
        let mut health = describe(node, &silences);
        if health.is_self {
            health.is_up = Some(true);
            health.findings = own_findings(toolbox, &health.name, MAX_NODE_BYTES, deadline).await;
        } else if is_absent(&node.member) || health.silence_remaining_seconds.is_some() {
            health.is_up = (can_tell && is_absent(&node.member)).then_some(false);
            health.labels = None;
        } else {
            continue;
        }
        nodes.push(health);
    }
    with_distinct_names(Health { is_of_fleet: false, is_link_up: None, nodes, retired })
}

/// Every node that should be there, with the findings of those that answer within `wait`.
pub async fn of_fleet(toolbox: &Toolbox, wait: Duration) -> Result<Health, ActorError> {
    let (fleet, deadline) = (toolbox.fleet(), Instant::now() + wait);
    // A gateway that has just started is still gathering its roster.
    fleet.registry.prepare_roster(crate::fleet::ROSTER_TIMEOUT.min(wait / 2)).await?;
    let expected = fleet.expected_nodes().await?;
    let max_bytes = (FLEET_BYTES / expected.len().max(1)).clamp(MIN_NODE_BYTES, MAX_NODE_BYTES);
    let silences = fleet.silences();
    let mut nodes: Vec<NodeHealth> = expected.iter().map(|node| describe(node, &silences)).collect();
    for node in &mut nodes {
        node.is_up = Some(node.is_self);
        if node.is_self {
            node.findings = own_findings(toolbox, &node.name, max_bytes, deadline).await;
        }
    }
    if let Some(link) = fleet.link.as_ref().filter(|_| !fleet.has_outage()) {
        ask_others(link.as_ref(), &expected, &mut nodes, FindingsLimit { max_bytes }, deadline).await;
    }
    let is_link_up = !fleet.has_outage();
    if !is_link_up {
        // The other nodes may all be well.
        nodes.iter_mut().filter(|node| !node.is_self && node.findings.is_none()).for_each(|node| node.is_up = None);
    }
    Ok(with_distinct_names(Health { is_of_fleet: true, is_link_up: Some(is_link_up), nodes, retired: retired(fleet) }))
}

/// Fills in each of `nodes` that may be alive. They are in the order of `expected`.
async fn ask_others(
    link: &dyn Link,
    expected: &[ExpectedNode],
    nodes: &mut [NodeHealth],
    findings: FindingsLimit,
    deadline: Instant,
) {
    let members = expected.iter().map(|node| &node.member).enumerate();
    let (indexes, others): (Vec<usize>, Vec<&Member>) =
        members.filter(|(_, member)| !member.is_self && !is_absent(member)).unzip();
    if others.is_empty() {
        return;
    }
    let nodes = RefCell::new(nodes);
    let request = |node_id| serde_json::to_vec(&FindingsRequest { node_id, findings }).unwrap_or_default();
    let on_reply = |at: usize, reply: Reply| {
        let node = &mut nodes.borrow_mut()[indexes[at]];
        let (is_up, given) = read_reply(reply, others[at].status);
        node.is_up = Some(is_up);
        node.findings = given.map(|given| given.bounded(&node.name, findings.max_bytes));
    };
    link.ask(Question {
        nodes: &others,
        body_for: &|at| request(Some(others[at].peer.node_id.clone())),
        body_for_all: &|| request(None),
        deadline,
        on_reply: &on_reply,
    })
    .await;
}

/// Whether the node is up, and its findings. One that refuses the request, as an older version does, is up.
fn read_reply(reply: Reply, status: Status) -> (bool, Option<NodeFindings>) {
    match reply.map(|json| PeerReply::read(&json, false)) {
        Ok(PeerReply::Result(findings)) => (true, Some(findings)),
        Ok(PeerReply::Missing(MissingKind::Unreachable, _)) | Err(LinkError::Unreachable(_)) => (false, None),
        // A slow node is up for as long as its heartbeats arrive.
        Err(LinkError::TimedOut) => (status == Status::Alive, None),
        Ok(_) | Err(LinkError::Busy | LinkError::BadReply(_)) => (true, None),
    }
}

/// Keeps one series for each name: this node's, or else that of a node that is up. A retired node's name is dropped
/// if another node has it now.
fn with_distinct_names(mut health: Health) -> Health {
    health.nodes.sort_by_key(|node| (!node.is_self, node.is_up != Some(true)));
    let mut names = HashSet::new();
    health.nodes.retain(|node| names.insert(node.name.clone()));
    health.retired.retain(|name| names.insert(name.clone()));
    health
}
