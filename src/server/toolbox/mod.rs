//! The one way to run a tool. HTTP, stdio, the command line and peers all end here.

mod answer;
mod fleet_query;
mod peer_call;
mod peer_reply;
mod select;

#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

#[cfg(test)]
pub use peer_call::PeerCall;
pub use peer_call::{answer_over_link, answer_peer};

use crate::checks::Checks;
use crate::fleet::{self, Fleet};
use crate::server::audit::{AuditLog, Caller};
use crate::server::metrics::Metrics;
use crate::tools::{self, Context, FleetArguments, Input, Needs, Registry, RosterNode, Share, Tool, ToolError};
use crate::workers::{Failure, Progress, Workers};

type Outcome = Result<Box<RawValue>, Failure>;

pub struct Toolbox {
    registry: Registry,
    workers: Rc<Workers>,
    checks: Checks,
    audit: AuditLog,
    fleet: Fleet,
}

impl Toolbox {
    pub fn new(registry: Registry, workers: Workers, checks: Checks, audit: AuditLog, fleet: Fleet) -> Self {
        Self { registry, workers: Rc::new(workers), checks, audit, fleet }
    }

    pub fn registry(&self) -> Registry {
        self.registry
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn workers(&self) -> Rc<Workers> {
        self.workers.clone()
    }

    pub fn timeout(&self) -> Duration {
        self.workers.timeout()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.audit.metrics
    }

    pub fn queue_depth(&self) -> usize {
        self.workers.queue_depth()
    }

    pub fn context<'a>(&'a self, timeout: Duration, progress: Option<Progress<'a>>) -> Context<'a> {
        Context { workers: &self.workers, checks: &self.checks, timeout, progress }
    }

    /// The result, as compact JSON. Dropping the future stops the work.
    pub async fn call(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        progress: Option<Progress<'_>>,
    ) -> Outcome {
        self.audited(caller, name, arguments, async |tool, arguments| {
            // Here and not in `run`: one call to a whole fleet must not have every node gather a roster.
            if tool.needs() == Needs::Roster {
                self.fleet.registry.want(fleet::ROSTER_PATIENCE).await;
            }
            if tool.needs() != Needs::Fleet {
                return self.run(tool, arguments, None, self.context(self.timeout(), progress)).await;
            }
            let answer = Box::pin(fleet_query::run(self, FleetArguments::parse(tool, arguments)?, progress)).await?;
            Ok(to_raw_value(&answer).map_err(ToolError::from)?)
        })
        .await
    }

    /// Finds the tool, and records the call however it ends.
    pub async fn audited(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        call: impl AsyncFnOnce(&'static dyn Tool, Map<String, Value>) -> Outcome,
    ) -> Outcome {
        let tool = tools::find(self.registry, name).map_err(Failure::UnknownTool);
        let mut entry = self.audit.begin(caller, name, tool.as_ref().ok().copied(), &arguments);
        let outcome = async { call(tool?, arguments).await }.await;
        entry.outcome = match &outcome {
            Ok(_) => "ok",
            Err(Failure::UnknownTool(_)) => "unknown_tool",
            Err(Failure::Busy) => "busy",
            Err(Failure::TimedOut(_)) => "timeout",
            Err(Failure::Stuck(_)) => "stuck",
            Err(Failure::Bug(..)) => "panic",
            Err(Failure::Tool(_)) => "error",
        };
        outcome
    }

    /// On this node alone, so a fleet query can never spread. It writes no audit line.
    pub async fn run(
        &self,
        tool: &'static dyn Tool,
        arguments: Map<String, Value>,
        share: Option<Share>,
        context: Context<'_>,
    ) -> Outcome {
        let mut input = Input { arguments, supplied: Map::new(), share };
        match tool.needs() {
            Needs::Jobs => return tool.call_awaited(context, input).await,
            Needs::Roster => {
                let roster: Vec<_> = self.fleet.registry.members().await.into_iter().map(RosterNode::from).collect();
                let doubts =
                    Vec::from_iter(self.fleet.link_doubt().into_iter().chain(self.fleet.roster_doubts().await));
                input.supplied.extend([("roster".into(), json!(roster)), ("doubts".into(), json!(doubts))]);
            }
            Needs::Host | Needs::Fleet => {}
        }
        Ok(self.workers.run(tool.lane(), context.timeout, move |host| tool.call(host, input.clone())).await??)
    }
}
