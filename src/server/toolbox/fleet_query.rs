//! `fleet_query`: one tool on many nodes, under one deadline.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use fleetmind_actors::fleet::{LinkError, Member, Question, Reply, Status};
use futures_util::future::{OptionFuture, join};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use super::Toolbox;
use super::answer::Answer;
use super::peer_call::PeerCall;
use super::peer_reply::{MissingKind, PeerReply, REVISION};
use super::select::Selection;
use crate::answer::Unavailable;
use crate::fleet::ROSTER_PATIENCE;
use crate::query::{Plan, Query};
use crate::tools::{self, FleetArguments, Needs, Share, Tool};
use crate::workers::{Failure, Progress};

pub async fn run(
    toolbox: &Toolbox,
    mut request: FleetArguments,
    progress: Option<Progress<'_>>,
) -> Result<Value, Failure> {
    let _slot = toolbox.fleet().queries.try_acquire().map_err(|_| Failure::Busy)?;
    let timeout = request.timeout_seconds.map_or(toolbox.timeout(), Duration::from_secs_f64);
    let (deadline, now) = (Instant::now() + timeout, Timestamp::now());

    let tool = tools::find(toolbox.registry(), &request.tool).map_err(Failure::Tool)?;
    if tool.needs() == Needs::Fleet {
        return Err(Failure::Tool("fleet_query cannot run itself; name the tool that the nodes are to run".into()));
    }
    let arguments = tool.check(std::mem::take(&mut request.arguments), now)?;
    let merge = request.merge.take().map(|query| checked_merge(tool, &arguments, query, &request)).transpose()?;
    let schema = merge.as_ref().map(|query| tool.merge_schema(&arguments, query)).transpose()?;
    let plan = schema.as_ref().zip(merge.as_ref()).map(|(schema, query)| Plan::new(schema, query, now)).transpose();
    let plan = plan.map_err(|error| Failure::Tool(format!("merge: {error}")))?;
    let (fleet, selection) = (toolbox.fleet(), Selection::parse(&request.nodes).map_err(Failure::Tool)?);
    fleet.registry.want(ROSTER_PATIENCE.min(timeout / 2)).await;
    let (roster, doubts) = (fleet.registry.members().await, fleet.roster_doubts().await);
    let is_alone_in_doubt = roster.len() == 1 && !doubts.is_empty();
    let nodes = selection.among(roster).map_err(|why| with_doubts(why, fleet.link_doubt().iter().chain(&doubts)))?;

    let answer = RefCell::new(Answer::new(tool, plan.as_ref(), request.limit, request.offset, &arguments));
    let add = |index: usize, reply: PeerReply| {
        let done = answer.borrow_mut().add(index, &nodes[index], reply);
        progress.inspect(|report| report(done, nodes.len()));
    };
    let asking = Asking { toolbox, request: &request, arguments: &arguments, merge: &merge, now, timeout, deadline };
    asking.all(tool, &selection, &nodes, &add).await;

    // The link as it is now, and the roster as it was when the nodes were chosen.
    let notes = fleet.link_doubt().into_iter().chain(doubts).collect();
    Ok(answer.into_inner().finish(&request.tool, notes, is_alone_in_doubt || fleet.has_outage())?)
}

fn with_doubts<'a>(why: String, doubts: impl Iterator<Item = &'a Unavailable>) -> Failure {
    let doubts = doubts.map(|doubt| format!(" (the roster may be short of some: {})", doubt.why));
    Failure::Tool(std::iter::once(why).chain(doubts).collect())
}

struct Asking<'a> {
    toolbox: &'a Toolbox,
    request: &'a FleetArguments,
    arguments: &'a Map<String, Value>,
    merge: &'a Option<Query>,
    now: Timestamp,
    timeout: Duration,
    deadline: Instant,
}

impl Asking<'_> {
    /// Gives `add` each node's index and reply, once.
    async fn all(
        &self,
        tool: &'static dyn Tool,
        selection: &Selection<'_>,
        nodes: &[Member],
        add: &dyn Fn(usize, PeerReply),
    ) {
        let (mut own, mut indexes) = (None, Vec::new());
        for (index, node) in nodes.iter().enumerate() {
            let age = node.last_seen_seconds.round();
            match node.status {
                Status::Left => {
                    add(index, PeerReply::Missing(MissingKind::Left, format!("left the fleet {age} s ago")))
                }
                Status::Lost => {
                    let why = format!("lost: this node cannot reach it, and it was last seen {age} s ago");
                    add(index, PeerReply::Missing(MissingKind::Lost, why));
                }
                _ if node.is_self => own = Some(index),
                Status::Alive | Status::Unconfirmed => indexes.push(index),
            }
        }
        let others: Vec<&Member> = indexes.iter().map(|index| &nodes[*index]).collect();
        let encoded = |call: PeerCall| serde_json::to_vec(&call).unwrap_or_default();
        let question = Question {
            nodes: &others,
            body_for: &|at| encoded(self.call(Some(others[at]))),
            body_for_all: &|| {
                let nodes = selection.for_broadcast(&others);
                encoded(PeerCall { nodes, suffixes: suffixes(&others), ..self.call(None) })
            },
            deadline: self.deadline,
            on_reply: &|at, reply| add(indexes[at], self.read(reply)),
        };
        let link = self.toolbox.fleet().link.as_ref().filter(|_| !others.is_empty());
        let own = own.map(async |index| add(index, self.here(tool, &nodes[index]).await));
        join(OptionFuture::from(link.map(|link| link.ask(question))), OptionFuture::from(own)).await;
    }

    fn call(&self, node: Option<&Member>) -> PeerCall {
        let name = node.map(|node| node.peer.name().to_owned()).unwrap_or_default();
        PeerCall {
            revision: Some(REVISION),
            node_id: node.map(|node| node.peer.node_id.clone()),
            nodes: Vec::new(),
            suffixes: BTreeMap::new(),
            tool: self.request.tool.clone(),
            arguments: self.arguments.clone(),
            // A little less, so that a tool that stops early can still send what it has.
            timeout_seconds: self.deadline.saturating_duration_since(Instant::now()).as_secs_f64() * 0.95,
            merge: self.merge.clone().map(|query| Share { node: name, query, now: self.now }),
        }
    }

    async fn here(&self, tool: &'static dyn Tool, own: &Member) -> PeerReply {
        let PeerCall { arguments, merge, timeout_seconds, .. } = self.call(Some(own));
        let context = self.toolbox.context(Duration::from_secs_f64(timeout_seconds), None);
        let outcome = timeout_at(self.deadline, self.toolbox.run(tool, arguments, merge, context)).await;
        outcome.map_or_else(|_| self.read(Err(LinkError::TimedOut)), PeerReply::from)
    }

    fn read(&self, reply: Reply) -> PeerReply {
        match reply {
            Ok(json) => PeerReply::read(&json, self.merge.is_some()),
            Err(LinkError::TimedOut) => {
                PeerReply::Missing(MissingKind::Timeout, format!("timed out after {:?}", self.timeout))
            }
            Err(LinkError::Unreachable(why)) => PeerReply::Missing(MissingKind::Unreachable, why),
            Err(LinkError::Busy) => PeerReply::busy(),
            Err(LinkError::BadReply(why)) => PeerReply::failed(why),
        }
    }
}

fn suffixes(nodes: &[&Member]) -> BTreeMap<String, usize> {
    let mut all = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.peer.name() != node.own_name) {
        let longest = all.entry(node.own_name.clone()).or_default();
        *longest = (node.peer.name().len() - node.own_name.len() - 1).max(*longest);
    }
    all
}

/// A query inside `arguments` would cut each node's rows before the merge saw them.
fn checked_merge(
    tool: &dyn Tool,
    arguments: &Map<String, Value>,
    mut query: Query,
    request: &FleetArguments,
) -> Result<Query, Failure> {
    let has_pages = tool.is_table() || tool.needs() == Needs::Jobs;
    let (misplaced, own): (Map<_, _>, Map<_, _>) =
        arguments.clone().into_iter().partition(|(name, _)| has_pages && Query::NAMES.contains(&name.as_str()));
    if !misplaced.is_empty() {
        let mut merge = serde_json::to_value(&query).unwrap_or_default();
        misplaced.into_iter().for_each(|(name, value)| merge[name] = value);
        let mut corrected = json!({"tool": request.tool, "arguments": own, "nodes": request.nodes, "merge": merge});
        corrected
            .as_object_mut()
            .into_iter()
            .for_each(|call| call.retain(|_, value| *value != json!({}) && *value != json!([])));
        return Err(Failure::Tool(format!(
            "with merge, query arguments go in merge and not in arguments. Call: {corrected}"
        )));
    }
    query.limit = query.limit.or(request.limit);
    query.offset = query.offset.max(request.offset);
    Ok(query)
}
