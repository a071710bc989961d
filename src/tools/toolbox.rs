//! The one way to run a tool. HTTP, stdio and the command line all end here, in a message to the executor.

use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::executor::{CallError, Executor, Limits, Refusal, Source, Watch, Work};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::kit::ToolError;
use super::{AuditLog, Caller, Registry, Tool};
use crate::host::{self, Cause, Host, Machine, Watchdog};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    UnknownTool(String),
    #[error("this node has too many calls waiting; try again in a second")]
    Busy,
    #[error("{0}")]
    Tool(String),
}

pub struct Toolbox {
    registry: Registry,
    machine: Arc<Machine>,
    executor: Executor<Call>,
    timeout: Duration,
    audit: AuditLog,
}

impl Toolbox {
    /// Starts the executor's threads. Must be called within an actix system.
    pub fn start(registry: Registry, machine: Machine, timeout: Duration, audit: AuditLog) -> Self {
        Self { registry, machine: Arc::new(machine), executor: Executor::start(Limits::default()), timeout, audit }
    }

    pub fn registry(&self) -> Registry {
        self.registry
    }

    /// The result, as compact JSON. Dropping the future stops the work.
    pub async fn call(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Box<RawValue>, Failure> {
        let mut entry = self.audit.begin(caller, name, &arguments);
        let (outcome, result) = match super::find(self.registry, name) {
            Ok(tool) => self.run(Call { tool, arguments, machine: self.machine.clone() }).await,
            Err(message) => ("unknown_tool", Err(Failure::UnknownTool(message))),
        };
        entry.outcome = outcome;
        result
    }

    async fn run(&self, call: Call) -> (&'static str, Result<Box<RawValue>, Failure>) {
        let name = call.tool.about().name;
        let failed = |outcome, why: String| (outcome, Err(Failure::Tool(format!("{name} {why}"))));
        match self.executor.call(call, self.timeout).await {
            Ok(Ok(result)) => ("ok", Ok(result)),
            Ok(Err(error)) => ("error", Err(Failure::Tool(error.0))),
            Err(CallError::Busy) => ("busy", Err(Failure::Busy)),
            Err(CallError::TimedOut) => failed(
                "timeout",
                format!(
                    "did not finish within {:?}; narrow the query, or see load_info for a strained host",
                    self.timeout
                ),
            ),
            Err(error @ CallError::Stuck) => {
                failed("stuck", format!("is unavailable: {error}; other tools still work"))
            }
            Err(error) => failed("panic", format!("met a bug in FleetMind ({error}); other tools still work")),
        }
    }
}

struct Call {
    tool: &'static dyn Tool,
    arguments: Map<String, Value>,
    machine: Arc<Machine>,
}

impl Work for Call {
    type Output = Result<Box<RawValue>, ToolError>;

    fn lane(&self) -> &'static str {
        self.tool.lane()
    }

    fn run(&self, watch: &Watch) -> Self::Output {
        let result = self.tool.call(&Host::new(&self.machine, watch, watch.deadline()), self.arguments.clone())?;
        Ok(serde_json::value::to_raw_value(&result)?)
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
