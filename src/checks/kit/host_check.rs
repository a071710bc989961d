//! What a host module implements, and how its failed reads become findings.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::{About, Finding, Settings, Subject};
use crate::answer::Gap;
use crate::helper;
use crate::host::{Host, NEVER_IN_A_SNAP};

/// The target of a finding about the whole machine.
pub const HOST: &str = "host";

/// A module that looks at this host. `self` is its settings.
pub trait HostCheck: Settings {
    const ABOUT: &'static About;
    /// The executor's lane, which is a group of work that shares a few workers. The modules of one lane run one after
    /// another, so a module that can be slow names its own.
    const LANE: &'static str = "host checks";
    type Snapshot;

    /// Asks the helper before `observe` runs, which finds the reply in [`Host::helper`].
    async fn ask_helper(&self, _: &helper::Client, _timeout: Duration) {}

    /// Reads the host. It runs on a watched worker, and may be run again from its start.
    fn observe(&self, observer: &mut Observer) -> Self::Snapshot;

    /// Compares the snapshot with the settings. It reads nothing, not even the clock.
    fn judge(&self, snapshot: &Self::Snapshot) -> Vec<Finding>;
}

/// A [`HostCheck`] without its types, as the runner holds it.
pub trait AnyHostCheck: Send + Sync {
    fn lane(&self) -> &'static str;

    fn ask_helper<'a>(&'a self, client: &'a helper::Client, timeout: Duration) -> LocalBoxFuture<'a, ()>;

    fn run(&self, observer: &mut Observer) -> Vec<Finding>;
}

impl<T: HostCheck> AnyHostCheck for T {
    fn lane(&self) -> &'static str {
        T::LANE
    }

    fn ask_helper<'a>(&'a self, client: &'a helper::Client, timeout: Duration) -> LocalBoxFuture<'a, ()> {
        Box::pin(HostCheck::ask_helper(self, client, timeout))
    }

    fn run(&self, observer: &mut Observer) -> Vec<Finding> {
        let snapshot = self.observe(observer);
        observer.list_gaps_as_unavailable();
        self.judge(&snapshot).into_iter().map(|finding| T::ABOUT.attribute(finding)).collect()
    }
}

/// What came of reading one thing on the host.
pub enum Reading<T> {
    Value(T),
    /// The host does not have it.
    Absent,
    Failed(ReadFailure),
}

impl<T> Reading<T> {
    /// A value goes to `judge`. A failure is an ERROR finding about `subject`, and an absence gives no finding.
    pub fn judge<I: IntoIterator<Item = Finding>>(
        &self,
        subject: Subject,
        judge: impl FnOnce(&T) -> I,
    ) -> Vec<Finding> {
        match self {
            Self::Value(value) => judge(value).into_iter().collect(),
            Self::Absent => Vec::new(),
            Self::Failed(failure) => vec![failure.finding(subject)],
        }
    }
}

/// All the gaps that one failed reading left.
pub struct ReadFailure(Vec<Gap>);

impl ReadFailure {
    pub fn finding(&self, subject: Subject) -> Finding {
        let why = match self.0.as_slice() {
            [] => "it gave no figure".to_owned(),
            [only] => only.why.clone(),
            all => all.iter().map(|gap| format!("{}: {}", gap.what, gap.why)).collect::<Vec<_>>().join("; "),
        };
        let mut steps: Vec<String> = self.0.iter().filter_map(|gap| gap.fix.clone().step()).collect();
        steps.dedup();
        let remediation = Some(steps.join("; ")).filter(|steps| !steps.is_empty());
        Finding { remediation, ..subject.unmeasured(why) }
    }
}

/// Runs readers for a module. The gaps of a reader that gives no value become its [`ReadFailure`], and all other gaps
/// go under the report's `unavailable`.
pub struct Observer<'a> {
    pub host: &'a Host<'a>,
    unavailable: Vec<Gap>,
}

impl<'a> Observer<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        Self { host, unavailable: Vec::new() }
    }

    pub fn into_unavailable(self) -> Vec<Gap> {
        self.unavailable
    }

    /// Reads something that every host has, so that its absence is a failure too.
    pub fn required<T>(&mut self, read: impl FnOnce(&Host) -> Option<T>) -> Reading<T> {
        self.list_gaps_as_unavailable();
        read(self.host).map_or_else(|| Reading::Failed(self.take_failure()), Reading::Value)
    }

    /// Reads something that a host may lack, such as pressure figures. Its absence is listed under `unavailable`.
    pub fn optional<T>(&mut self, read: impl FnOnce(&Host) -> Option<T>) -> Reading<T> {
        self.list_gaps_as_unavailable();
        // No one can open to a snap what its confinement closes, so an ERROR for that would never end.
        let is_lacking = |gap: &Gap| gap.is_absence() || gap.fix == NEVER_IN_A_SNAP;
        match read(self.host) {
            Some(value) => Reading::Value(value),
            None if self.host.gaps().iter().all(is_lacking) => Reading::Absent,
            None => Reading::Failed(self.take_failure()),
        }
    }

    /// Reads something that many hosts have no use for, such as RAID arrays. Its absence is not mentioned at all.
    pub fn if_present<T>(&mut self, read: impl FnOnce(&Host) -> Option<T>) -> Reading<T> {
        let reading = self.optional(read);
        if matches!(reading, Reading::Absent) {
            self.host.take_gaps();
        }
        reading
    }

    /// Takes the gaps of the latest reads as a failure, so that they are not also listed under `unavailable`.
    pub fn take_failure(&mut self) -> ReadFailure {
        ReadFailure(self.host.take_gaps())
    }

    fn list_gaps_as_unavailable(&mut self) {
        for gap in self.host.take_gaps() {
            if !self.unavailable.contains(&gap) {
                self.unavailable.push(gap);
            }
        }
    }
}
