//! The modules that look at this host, through the readers that the tools use.

pub mod clock;
pub mod cpu;
pub mod disk;
pub mod kernel;
pub mod limits;
pub mod memory;
pub mod raid;
pub mod sensors;
pub mod units;

use std::ops::ControlFlow;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Finding;
use super::finding::Subject;
use crate::answer::Gap;
use crate::host::Host;
use crate::host::logs::kernel::Coverage;
use crate::host::logs::{Entry, Window, kernel as kernel_log};

/// The target of a finding about the whole machine.
const HOST: &str = "host";
const ANY_USER: &str = "Nothing: any user can read it.";

pub trait HostCheck: Send + Sync {
    /// Modules in one lane run one after another, so one that can be slow has its own.
    fn lane(&self) -> &'static str {
        "host checks"
    }

    fn run(&self, scope: &mut Scope);
}

/// Where modules put what they find. Whatever a reader could not read ends up as an ERROR finding, or as `unavailable`.
pub struct Scope<'a> {
    host: &'a Host<'a>,
    findings: Vec<Finding>,
    unavailable: Vec<Gap>,
}

impl<'a> Scope<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        Self { host, findings: Vec::new(), unavailable: Vec::new() }
    }

    pub fn run(&mut self, name: &str, check: &dyn HostCheck) {
        let earlier = self.findings.len();
        check.run(self);
        self.findings[earlier..].iter_mut().for_each(|finding| finding.check = name.to_owned());
        self.keep_notes();
    }

    pub fn finish(self) -> (Vec<Finding>, Vec<Gap>) {
        (self.findings, self.unavailable)
    }

    fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    /// What has been noted so far limits the findings, but is none itself.
    fn keep_notes(&mut self) {
        for note in self.host.take_gaps() {
            if !self.unavailable.contains(&note) {
                self.unavailable.push(note);
            }
        }
    }

    /// The read that has just failed was of something that every host has.
    fn failed(&mut self, subject: Subject) {
        let gaps = self.host.take_gaps();
        let why = match gaps.as_slice() {
            [] => "it gave no figure".to_owned(),
            [only] => only.why.clone(),
            all => all.iter().map(|gap| format!("{}: {}", gap.what, gap.why)).collect::<Vec<_>>().join("; "),
        };
        let mut steps: Vec<String> = gaps.into_iter().filter_map(|gap| gap.fix.step()).collect();
        steps.dedup();
        let remediation = Some(steps.join("; ")).filter(|steps| !steps.is_empty());
        self.add(Finding { remediation, ..subject.unmeasured(why) });
    }

    /// The read that has just failed was of something that a host may lack. If it does, there is no finding.
    fn failed_unless_absent(&mut self, subject: Subject) {
        if self.has_only_absences() { self.keep_notes() } else { self.failed(subject) }
    }

    fn has_only_absences(&self) -> bool {
        self.host.gaps().iter().all(Gap::is_absence)
    }

    /// For a module that has nothing to look at on this host, unless looking failed.
    fn does_not_apply(&mut self, subject: Subject) {
        if self.has_only_absences() { drop(self.host.take_gaps()) } else { self.failed(subject) }
    }

    /// The kernel's messages of the last seconds, newest first.
    fn each_kernel_message(&self, seconds: u32, mut each: impl FnMut(&str, &Entry)) -> Coverage {
        let since = Timestamp::now().checked_sub(SignedDuration::from_secs(seconds.into())).ok();
        let mut offer = |entry: Entry| {
            each(entry.message.as_deref().unwrap_or_default(), &entry);
            ControlFlow::Continue(())
        };
        let (window, clock) = (Window { since, ..Window::default() }, kernel_log::Clock::of(self.host));
        kernel_log::cover(self.host, &window, &clock, &mut offer)
    }
}

/// What a finding adds about the kernel message that it rests on.
fn doubt_of_time(entry: &Entry) -> &'static str {
    if entry.may_be_older { " (or earlier: the kernel's clock cannot tell)" } else { "" }
}

/// A table tool's arguments for the rows whose `field` is exactly this text.
pub fn rows_where(field: &str, text: &str) -> Value {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/-_.@:".contains(c));
    let condition = if is_plain { format!("{field} = {text}") } else { format!("{field} ~ ^{}$", regex::escape(text)) };
    json!({"where": [condition], "fields": ["*"]})
}
