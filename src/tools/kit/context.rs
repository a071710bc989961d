//! What a running tool can reach, and the list of what it could not.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::{About, Conformed, Tool, ValidCall};
use crate::answer::{Failure, Gap};
use crate::checks::{Checks, Report, Runner};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::platform::sources;
use crate::workers::{Progress, SYSTEMD_LANE, Workers};

const PARSING_LANE: &str = "compiling a regular expression";

pub struct Context<'a> {
    pub workers: &'a Workers,
    pub fleet: &'a Fleet,
    /// The tool must answer within this, with what it has by then.
    pub timeout: Duration,
    pub progress: Option<Progress<'a>>,
    /// The call came from a node's `fleet_query` or `node` argument, and not straight from a client.
    pub is_for_a_node: bool,
    checks: &'a Rc<Checks>,
    /// Calls in one lane share a part of the executor.
    lane: &'static str,
    gaps: RefCell<Vec<Gap>>,
}

impl<'a> Context<'a> {
    pub fn new(workers: &'a Workers, checks: &'a Rc<Checks>, fleet: &'a Fleet, timeout: Duration) -> Self {
        let gaps = RefCell::default();
        Self { workers, fleet, timeout, progress: None, is_for_a_node: false, checks, lane: PARSING_LANE, gaps }
    }

    /// A new context, for this node's share of a call that a node makes.
    pub fn for_a_node(&self, timeout: Duration) -> Self {
        Self { is_for_a_node: true, ..Self::new(self.workers, self.checks, self.fleet, timeout) }
    }

    pub(super) fn for_tool(self, about: &About) -> Self {
        Self { lane: if *about.source == sources::SYSTEMD { SYSTEMD_LANE } else { about.name }, ..self }
    }

    /// Reads the host on a watched worker, and keeps the gaps that the read notes. If a source hangs, `read` is run
    /// again from its start, so it must have no side effects.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let (value, gaps) = self.on_worker(move |host| (read(host), host.gaps())).await?;
        self.note(gaps);
        Ok(value)
    }

    /// Runs a job on a worker in this tool's lane. The job deals with its own gaps.
    pub(super) async fn on_worker<T: Send + 'static>(
        &self,
        job: impl Fn(&Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        self.workers.run(self.lane, self.timeout, job).await
    }

    pub fn note(&self, gaps: impl IntoIterator<Item = Gap>) {
        self.gaps.borrow_mut().extend(gaps);
    }

    pub(super) fn take_gaps(&self) -> Vec<Gap> {
        self.gaps.take()
    }

    pub fn checks(&self) -> Runner<'a> {
        Runner::new(self.checks, self.timeout, self.progress)
    }

    /// The findings as they stand. This runs no check.
    pub async fn latest_findings(&self) -> Result<Report, Failure> {
        self.checks().latest().await
    }

    /// Compiling a regular expression can take long enough to hold up other callers, so a worker does that.
    pub async fn parse(&self, tool: &'static dyn Tool, arguments: Conformed) -> Result<Box<dyn ValidCall>, Failure> {
        let (has_regex, now) = (arguments.has_regex(), Timestamp::now());
        let parse = move || tool.parse(&arguments, now);
        Ok(if has_regex { self.workers.run(PARSING_LANE, self.timeout, move |_| parse()).await? } else { parse() }?)
    }
}
