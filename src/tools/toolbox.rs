//! The one way to run a tool. HTTP, stdio, the command line and peers all end here, in a message to the executor.

use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::executor::{CallError, Executor, Limits, Refusal, Source, Watch, Work};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::kit::{Input, Needs, Share, ToolError};
use super::{AuditLog, Caller, FleetArguments, Registry, Tool, list_fleet};
use crate::fleet::{self, Fleet};
use crate::host::{self, Cause, Host, Machine, Watchdog};
use crate::metrics::Metrics;
use crate::query::QueryError;

/// Told how many of how many steps are done.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    UnknownTool(String),
    #[error("this node has too many calls waiting; try again in a second")]
    Busy,
    #[error("it did not finish within {0:?}; narrow the query, or see load_info for a strained host")]
    TimedOut(Duration),
    #[error("{0}")]
    Tool(String),
}

impl From<ToolError> for Failure {
    fn from(error: ToolError) -> Self {
        Self::Tool(error.0)
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        Self::Tool(error.0)
    }
}

type Outcome = Result<Box<RawValue>, Failure>;

pub struct Toolbox {
    registry: Registry,
    machine: Arc<Machine>,
    executor: Executor<Call>,
    timeout: Duration,
    audit: AuditLog,
    fleet: Fleet,
}

impl Toolbox {
    /// Starts the executor's threads. Must be called within an actix system.
    pub fn start(registry: Registry, machine: Machine, timeout: Duration, audit: AuditLog, fleet: Fleet) -> Self {
        Self {
            registry,
            machine: Arc::new(machine),
            executor: Executor::start(Limits::default()),
            timeout,
            audit,
            fleet,
        }
    }

    pub fn registry(&self) -> Registry {
        self.registry
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn metrics(&self) -> &Metrics {
        &self.audit.metrics
    }

    pub fn queue_depth(&self) -> usize {
        self.executor.depth()
    }

    /// The result, as compact JSON. Dropping the future stops the work.
    pub async fn call(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        progress: Option<Progress<'_>>,
    ) -> Outcome {
        let Some(tool) = super::find(self.registry, name).ok().filter(|tool| tool.needs() == Needs::Fleet) else {
            return self.call_here(Some(caller), name, arguments, None, self.timeout).await;
        };
        let mut entry = self.audit.begin(caller, name, Some(tool), &arguments);
        let ask = async {
            let answer = Box::pin(fleet::query(self, FleetArguments::parse(tool, arguments)?, progress)).await?;
            Ok(to_raw_value(&answer).map_err(ToolError::from)?)
        };
        let outcome = ask.await;
        entry.outcome = outcome_name(&outcome);
        outcome
    }

    /// A tool on this node alone, so a fleet query can never spread. With no caller, it is part of a call that is
    /// audited already.
    pub async fn call_here(
        &self,
        caller: Option<&Caller>,
        name: &str,
        arguments: Map<String, Value>,
        share: Option<Share>,
        timeout: Duration,
    ) -> Outcome {
        let tool = super::find(self.registry, name);
        let mut entry = caller.map(|caller| self.audit.begin(caller, name, tool.as_ref().ok().copied(), &arguments));
        let (special, outcome) = match tool {
            Ok(tool) => self.run(tool, Input { arguments, supplied: Map::new(), share }, timeout).await,
            Err(message) => (None, Err(Failure::UnknownTool(message))),
        };
        entry.iter_mut().for_each(|entry| entry.outcome = special.unwrap_or(outcome_name(&outcome)));
        outcome
    }

    /// With the audit's name for a failure that looks like any other to the caller.
    async fn run(
        &self,
        tool: &'static dyn Tool,
        mut input: Input,
        timeout: Duration,
    ) -> (Option<&'static str>, Outcome) {
        if tool.needs() == Needs::Roster {
            let roster: Vec<_> = self.fleet.roster().await.into_iter().map(list_fleet::Node::from).collect();
            let doubts = json!(self.fleet.doubts().await);
            input.supplied.extend([("roster".into(), json!(roster)), ("doubts".into(), doubts)]);
        }
        let failed = |outcome, why: String| (Some(outcome), Err(Failure::Tool(format!("{} {why}", tool.about().name))));
        match self.executor.call(Call { tool, input, machine: self.machine.clone() }, timeout).await {
            Ok(result) => (None, result.map_err(Failure::from)),
            Err(CallError::Busy) => (None, Err(Failure::Busy)),
            Err(CallError::TimedOut) => (None, Err(Failure::TimedOut(timeout))),
            Err(error @ CallError::Stuck) => {
                failed("stuck", format!("is unavailable: {error}; other tools still work"))
            }
            Err(error) => failed("panic", format!("met a bug in FleetMind ({error}); other tools still work")),
        }
    }
}

fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Ok(_) => "ok",
        Err(Failure::UnknownTool(_)) => "unknown_tool",
        Err(Failure::Busy) => "busy",
        Err(Failure::TimedOut(_)) => "timeout",
        Err(Failure::Tool(_)) => "error",
    }
}

struct Call {
    tool: &'static dyn Tool,
    input: Input,
    machine: Arc<Machine>,
}

impl Work for Call {
    type Output = Result<Box<RawValue>, ToolError>;

    fn lane(&self) -> &'static str {
        self.tool.lane()
    }

    fn run(&self, watch: &Watch) -> Self::Output {
        self.tool.call(&Host::new(&self.machine, watch, watch.deadline()), self.input.clone())
    }
}

impl Watchdog for Watch {
    fn is_cancelled(&self) -> bool {
        Watch::is_cancelled(self)
    }

    fn watch(&self, source: host::Source, read: &mut dyn FnMut()) -> Result<(), Cause> {
        let host::Source { kind, id, most_stuck } = source;
        self.read(Source { kind, id, most_stuck }, read).map_err(|refusal| match refusal {
            Refusal::Stuck => Cause::Stuck,
            Refusal::TooManyStuck => Cause::TooManyStuck,
            Refusal::Cancelled => Cause::Cancelled,
        })
    }
}
