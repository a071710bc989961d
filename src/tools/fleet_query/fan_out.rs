//! Choosing nodes from the roster, and asking each of them under one deadline.

use std::collections::BTreeMap;
use std::time::Duration;

use fleetmind_actors::fleet::{Cut, LinkError, Member, Question, Reply, Status};
use futures_util::future::{OptionFuture, join};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use crate::answer::{Failure, Gap, Record, to_record};
use crate::fleet::ROSTER_TIMEOUT;
use crate::fleet::merge_budget::Reservation;
use crate::fleet::peer_call::PeerCall;
use crate::fleet::peer_reply::{MissingKind, PeerReply, REVISION};
use crate::fleet::select::Selection;
use crate::query::{Part, PartRequest};
use crate::tools::kit::{Conformed, Context, Tool, ValidCall};

/// A callback that is given each chosen node's index and reply, once.
type OnReply<'a, T> = &'a dyn Fn(usize, PeerReply<T>);

/// One call to several nodes. It holds one of this node's slots for fleet queries until it is dropped.
pub(super) struct FanOut<'a> {
    /// The nodes that the selection chose, sorted by name.
    pub nodes: Vec<Member>,
    context: &'a Context<'a>,
    tool: &'static dyn Tool,
    arguments: &'a Conformed,
    selection: &'a Selection,
    timeout: Duration,
    deadline: Instant,
    /// Why the roster may have lacked some nodes when these were chosen.
    roster_gaps: Vec<Gap>,
    knows_only_itself: bool,
    _slot: SemaphorePermit<'a>,
}

/// How much of the fleet an answer can be known to cover.
pub(super) struct Coverage {
    pub gaps: Vec<Gap>,
    /// True if no other node can be asked at all.
    pub is_cut_off: bool,
    /// True if there may be nodes that could not even be counted as missing.
    pub may_lack_nodes: bool,
}

impl<'a> FanOut<'a> {
    /// `check_roster` may refuse the call, given every node that is known.
    pub async fn start(
        context: &'a Context<'a>,
        tool: &'static dyn Tool,
        arguments: &'a Conformed,
        selection: &'a Selection,
        timeout: Duration,
        check_roster: impl FnOnce(&[Member]) -> Result<(), String>,
    ) -> Result<Self, Failure> {
        let (fleet, deadline) = (context.fleet, Instant::now() + timeout);
        let _slot = fleet.queries.try_acquire().map_err(|_| Failure::Busy)?;
        fleet.registry.prepare_roster(ROSTER_TIMEOUT.min(timeout / 2)).await?;
        let (roster, roster_gaps) = (fleet.registry.members().await?, fleet.roster_gaps().await?);
        let knows_only_itself = roster.len() == 1;
        let nodes = check_roster(&roster).and_then(|()| selection.among(roster)).map_err(|why| {
            let gaps = fleet.link_gap().into_iter().chain(roster_gaps.clone());
            let caveats = gaps.map(|gap| format!(" (the roster may be short of some: {})", gap.why));
            Failure::Tool(std::iter::once(why).chain(caveats).collect())
        })?;
        Ok(Self {
            nodes,
            context,
            tool,
            arguments,
            selection,
            timeout,
            deadline,
            roster_gaps,
            knows_only_itself,
            _slot,
        })
    }

    /// Waits for room in the budget of all merges. Half of the time is kept for the nodes to answer in.
    pub async fn reserve(&self, expected_bytes: usize) -> Result<Reservation<'a>, Failure> {
        let reserving = self.context.fleet.merge_budget.reserve(expected_bytes);
        timeout_at(self.deadline - self.timeout / 2, reserving).await.map_err(|_| Failure::Busy)
    }

    /// Combines the link's present state with the roster's state at the time when the nodes were chosen.
    pub fn coverage(&self) -> Coverage {
        let fleet = self.context.fleet;
        Coverage {
            gaps: fleet.link_gap().into_iter().chain(self.roster_gaps.clone()).collect(),
            is_cut_off: fleet.is_cut_off(),
            may_lack_nodes: fleet.has_outage() || (self.knows_only_itself && !self.roster_gaps.is_empty()),
        }
    }

    /// Asks for whole results.
    pub async fn for_results(&self, own_call: Box<dyn ValidCall>, on_reply: OnReply<'_, Record>) {
        let needs_same_revision = own_call.depends_on_revision();
        self.ask_all(
            None,
            needs_same_revision,
            async |context, _| Ok(to_record(own_call.run(context).await?)?),
            on_reply,
        )
        .await;
    }

    /// Asks for parts of a merge.
    pub async fn for_parts(
        &self,
        own_call: Box<dyn ValidCall>,
        part_request: &PartRequest,
        on_reply: OnReply<'_, Part>,
    ) {
        let run_here = async |context, own: &Member| {
            let (node, labels) = (own.peer.name().to_owned(), own.peer.labels.clone().unwrap_or_default());
            own_call.run_for_merge(context, PartRequest { node, labels, ..part_request.clone() }).await
        };
        self.ask_all(Some(part_request), true, run_here, on_reply).await;
    }

    async fn ask_all<T: DeserializeOwned>(
        &self,
        part_request: Option<&PartRequest>,
        needs_same_revision: bool,
        run_here: impl AsyncFnOnce(Context<'a>, &Member) -> Result<T, Failure>,
        on_reply: OnReply<'_, T>,
    ) {
        let (mut own, mut indexes) = (None, Vec::new());
        for (index, node) in self.nodes.iter().enumerate() {
            let age = node.last_seen_seconds.round();
            match node.status {
                Status::Left => {
                    on_reply(index, PeerReply::Missing(MissingKind::Left, format!("left the fleet {age} s ago")))
                }
                Status::Lost => {
                    let why = format!("lost: this node cannot reach it, and it was last seen {age} s ago");
                    on_reply(index, PeerReply::Missing(MissingKind::Lost, why));
                }
                _ if node.is_self => own = Some(index),
                Status::Alive | Status::Unconfirmed => indexes.push(index),
            }
        }
        let others: Vec<&Member> = indexes.iter().map(|index| &self.nodes[*index]).collect();
        let encoded = |call: PeerCall| serde_json::to_vec(&call).unwrap_or_default();
        let question = Question {
            nodes: &others,
            body_for: &|at| encoded(self.call(Some(others[at]), part_request)),
            body_for_all: &|| {
                let nodes = self.selection.for_broadcast(&others);
                encoded(PeerCall { nodes, suffixes: suffixes(&others), ..self.call(None, part_request) })
            },
            deadline: self.deadline,
            on_reply: &|at, reply| on_reply(indexes[at], self.read(others[at], reply, needs_same_revision)),
        };
        let link = self.context.fleet.link.as_ref().filter(|_| !others.is_empty());
        let own = own.map(async |index| {
            let running = run_here(self.context.for_a_node(self.time_for_the_tool()), &self.nodes[index]);
            on_reply(
                index,
                timeout_at(self.deadline, running).await.map_or_else(|_| self.timed_out(), PeerReply::from),
            );
        });
        join(OptionFuture::from(link.map(|link| link.ask(question))), OptionFuture::from(own)).await;
    }

    /// A tool gets a little less time than is left, so that one that stops early can still send what it has.
    fn time_for_the_tool(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now()).mul_f64(0.95)
    }

    fn call(&self, node: Option<&Member>, part_request: Option<&PartRequest>) -> PeerCall {
        let name = node.map(|node| node.peer.name().to_owned()).unwrap_or_default();
        PeerCall {
            revision: Some(REVISION),
            node_id: node.map(|node| node.peer.node_id.clone()),
            nodes: Vec::new(),
            suffixes: BTreeMap::new(),
            tool: self.tool.about().name.to_owned(),
            arguments: self.arguments.as_map().clone(),
            timeout_seconds: self.time_for_the_tool().as_secs_f64(),
            merge: part_request.map(|part_request| PartRequest { node: name, ..part_request.clone() }),
        }
    }

    fn timed_out<T>(&self) -> PeerReply<T> {
        PeerReply::Missing(MissingKind::Timeout, format!("timed out after {:?}", self.timeout))
    }

    fn read<T: DeserializeOwned>(&self, node: &Member, reply: Reply, needs_same_revision: bool) -> PeerReply<T> {
        let mut reply = match reply {
            Ok(json) => PeerReply::read(&json, needs_same_revision),
            Err(LinkError::TimedOut) => self.timed_out(),
            Err(LinkError::Unreachable(why)) => PeerReply::Missing(MissingKind::Unreachable, why),
            Err(LinkError::Busy) => PeerReply::busy(),
            Err(LinkError::BadReply(why)) => PeerReply::failed(why),
        };
        if let (PeerReply::Missing(MissingKind::Timeout | MissingKind::Unreachable, why), Some(Cut::Outbound)) =
            (&mut reply, node.cut)
        {
            why.push_str("; it is alive and reaches this node, but this node cannot dial it");
        }
        reply
    }
}

/// Maps each name that several nodes share to how many bytes of their ids are added to tell them apart.
fn suffixes(nodes: &[&Member]) -> BTreeMap<String, usize> {
    let mut all = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.peer.name() != node.own_name) {
        let longest = all.entry(node.own_name.clone()).or_default();
        *longest = (node.peer.name().len() - node.own_name.len() - 1).max(*longest);
    }
    all
}
