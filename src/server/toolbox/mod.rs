//! The one way to run a tool. HTTP, stdio, the command line and peers all end here.

mod peers;

#[cfg(test)]
mod tests;

use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use fleetmind_actors::supervisor::panic_message;
use futures_util::FutureExt;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

pub use peers::{PeerQuestion, answer_over_link, answer_peer};

use super::audit::{AuditLog, Caller};
use super::metrics::Metrics;
use crate::answer::{Failure, Outcome, ToolError};
use crate::checks::Checks;
use crate::config::ConfigFile;
use crate::fleet::Fleet;
use crate::tools::{self, CheckedNode, Context, Registry, Tool};
use crate::workers::{Progress, Workers};

pub struct Toolbox {
    registry: Registry,
    workers: Rc<Workers>,
    checks: Rc<Checks>,
    audit: AuditLog,
    fleet: Rc<Fleet>,
}

impl Toolbox {
    pub fn new(registry: Registry, workers: Workers, config_file: ConfigFile, audit: AuditLog, fleet: Fleet) -> Self {
        let (workers, fleet) = (Rc::new(workers), Rc::new(fleet));
        let node = CheckedNode { workers: workers.clone(), fleet: fleet.clone() };
        Self { registry, checks: Checks::new(config_file, workers.clone(), Box::new(node)), workers, audit, fleet }
    }

    pub fn checks(&self) -> &Rc<Checks> {
        &self.checks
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

    pub fn audit(&self) -> &AuditLog {
        &self.audit
    }

    pub fn metrics(&self) -> &Metrics {
        &self.audit.metrics
    }

    pub fn queue_depth(&self) -> usize {
        self.workers.queue_depth()
    }

    pub fn context<'a>(&'a self, timeout: Duration, progress: Option<Progress<'a>>) -> Context<'a> {
        let mut context = Context::new(&self.workers, &self.checks, &self.fleet, timeout);
        context.progress = progress;
        context
    }

    /// Runs a client's call, records it in the audit log, and returns the result as compact JSON. Dropping the future
    /// stops the work.
    pub async fn call(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        progress: Option<Progress<'_>>,
    ) -> Result<Box<RawValue>, Failure> {
        let run = async |tool, arguments| to_json(&self.run(tool, arguments, progress).await?);
        self.audited(caller, name, arguments, run).await
    }

    /// Runs a client's call, here or on the node that it names. It writes no audit line.
    pub async fn run(
        &self,
        tool: &'static dyn Tool,
        arguments: Map<String, Value>,
        progress: Option<Progress<'_>>,
    ) -> Result<Outcome, Failure> {
        let context = self.context(self.timeout(), progress);
        let mut arguments = tool.conform(arguments)?;
        match arguments.take_node() {
            Some(node) => Box::pin(tools::run_on_node(context, tool, arguments, node)).await,
            None => context.parse(tool, arguments).await?.run(context).await,
        }
    }

    /// Records in the audit log that the caller has given a standing order.
    pub fn audit_order(&self, caller: &Caller, command: &str, order: &impl Serialize) {
        self.audit.record_order(caller, command, order);
    }

    /// Finds the tool, and records the call however it ends.
    async fn audited(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        call: impl AsyncFnOnce(&'static dyn Tool, Map<String, Value>) -> Result<Box<RawValue>, Failure>,
    ) -> Result<Box<RawValue>, Failure> {
        let tool = tools::find(self.registry, name).map_err(Failure::UnknownTool);
        let mut entry = self.audit.begin(caller, name, tool.as_ref().ok().copied(), &arguments);
        let outcome = async {
            let tool = tool?;
            // A panic in a read is caught by its worker. This catches one in the tool's own code.
            let outcome = AssertUnwindSafe(call(tool, arguments)).catch_unwind().await;
            outcome.unwrap_or_else(|panic| Err(Failure::Bug(tool.about().name, panic_message(panic))))
        }
        .await;
        entry.outcome = match &outcome {
            Ok(_) => "ok",
            Err(Failure::UnknownTool(_)) => "unknown_tool",
            Err(Failure::Busy) => "busy",
            Err(Failure::TimedOut(_)) => "timeout",
            Err(Failure::Stuck(_)) => "stuck",
            Err(Failure::Bug(..) | Failure::Actor(_)) => "panic",
            Err(Failure::Tool(_)) => "error",
        };
        outcome
    }
}

/// This is the one place where a result becomes JSON text.
fn to_json(result: &impl Serialize) -> Result<Box<RawValue>, Failure> {
    Ok(to_raw_value(result).map_err(ToolError::from)?)
}
