//! Control groups. A scan finds them and reads their counters; everything else is read when it is asked for.

mod counters;
mod tree;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use counters::{Counters, value_of};
pub(super) use tree::Scan;
use tree::{Controller, Node};

use super::load::parse_pressure;
use super::process::{Cgroup, Stat};
use super::sampler::Sample;
use super::{Cause, Host, ReadError, rounded};

const PROCESSES_NAMED: usize = 5;
const PROCESSES_LOOKED_AT: usize = 64;
/// Version 1 writes "no limit" as the largest multiple of the page size.
const UNLIMITED_FROM: u64 = 1 << 62;
const MEMORY_MAX: [&str; 2] = ["memory.max", "memory.limit_in_bytes"];
const PIDS_MAX: [&str; 2] = ["pids.max"; 2];

/// The file exists, but could not be read or parsed. A gap has been noted.
#[derive(Clone, Copy)]
struct Unreadable;

/// `Ok(None)` means that the group does not have the value, as when it has no limit.
type FileResult<T> = Result<Option<T>, Unreadable>;

pub struct Group {
    now: Arc<Sample<Scan>>,
    before: Option<Arc<Sample<Scan>>>,
    index: usize,
    memory_bytes: OnceCell<Option<u64>>,
    oom_kills: OnceCell<FileResult<u64>>,
}

/// Parents come before their children. `with_rates` may cost a wait for a second sample.
pub fn list(host: &Host, with_rates: bool) -> Vec<Group> {
    let scan = |_: Option<&Scan>| Scan::take(host, true);
    let samples = match with_rates {
        true => host.machine.cgroups.pair(|_| true, scan).map(|pair| (pair.after, Some(pair.before))),
        false => host.machine.cgroups.take(scan).map(|now| (now, None)),
    };
    let Some((now, before)) = host.known("control groups", samples) else { return Vec::new() };
    groups(&now, before.as_ref())
}

/// A scan that later rates can start from.
pub struct Baseline(Arc<Sample<Scan>>);

impl Baseline {
    pub fn group_count(&self) -> usize {
        self.0.value.nodes.len()
    }
}

/// Like [`list`], for a caller that keeps its own earlier scan. It skips the I/O counters.
pub fn since(host: &Host, earlier: Option<&Baseline>) -> (Vec<Group>, Option<Baseline>) {
    let at = std::time::Instant::now();
    let Some(value) = host.known("control groups", Scan::take(host, false)) else { return (Vec::new(), None) };
    let now = Arc::new(Sample { at, value });
    (groups(&now, earlier.map(|baseline| &baseline.0)), Some(Baseline(now)))
}

/// Like [`since`], but it reads only the groups at these paths, and looks for no new ones.
pub fn some_since(host: &Host, earlier: &Baseline, paths: &BTreeSet<String>) -> (Vec<Group>, Baseline) {
    let at = std::time::Instant::now();
    let indexes: Vec<usize> = paths.iter().filter_map(|path| earlier.0.value.position(Path::new(path))).collect();
    let now = Arc::new(Sample { at, value: earlier.0.value.with_new_counters(host, &indexes) });
    (indexes.into_iter().map(|index| Group::at(index, &now, Some(&earlier.0))).collect(), Baseline(now))
}

fn groups(now: &Arc<Sample<Scan>>, before: Option<&Arc<Sample<Scan>>>) -> Vec<Group> {
    (0..now.value.nodes.len()).map(|index| Group::at(index, now, before)).collect()
}

impl Group {
    fn at(index: usize, now: &Arc<Sample<Scan>>, before: Option<&Arc<Sample<Scan>>>) -> Self {
        Self {
            now: now.clone(),
            before: before.cloned(),
            index,
            memory_bytes: OnceCell::new(),
            oom_kills: OnceCell::new(),
        }
    }

    fn node(&self) -> &Node {
        &self.now.value.nodes[self.index]
    }

    /// The path, in the form that /proc/PID/cgroup uses.
    pub fn path(&self) -> String {
        self.node().path.to_string_lossy().into_owned()
    }

    /// The systemd unit and the container that the group belongs to.
    pub fn owner(&self) -> Cgroup {
        Cgroup::at(&self.path())
    }

    pub fn is_leaf(&self) -> Option<bool> {
        let is_leaf = self.descendants().next().is_none();
        (!is_leaf || !self.now.value.may_lack_groups_below(self.node())).then_some(is_leaf)
    }

    fn descendants(&self) -> impl Iterator<Item = &Node> {
        self.now.value.nodes[self.index + 1..].iter().take_while(|next| next.path.starts_with(&self.node().path))
    }

    pub fn cpu_seconds(&self) -> Option<f64> {
        Some(rounded(self.node().counters.cpu_microseconds? as f64 / 1e6, 3))
    }

    pub fn throttled_seconds(&self) -> Option<f64> {
        Some(rounded(self.node().counters.throttled_microseconds? as f64 / 1e6, 3))
    }

    /// Returns the CPU use, where 100 is one full core.
    pub fn cpu_percent(&self) -> Option<f64> {
        Some(rounded(self.per_second(|counters| counters.cpu_microseconds)? / 1e4, 1))
    }

    /// The share of the group's scheduler periods in which it used up its quota.
    pub fn throttled_percent(&self) -> Option<f64> {
        let periods = self.per_second(|counters| counters.periods)?;
        let throttled = self.per_second(|counters| counters.throttled_periods)?;
        Some(if periods > 0.0 { rounded((throttled * 100.0 / periods).min(100.0), 1) } else { 0.0 })
    }

    pub fn read_bytes_per_second(&self) -> Option<u64> {
        Some(self.per_second(|counters| Some(counters.io_bytes?[0]))?.round() as u64)
    }

    pub fn write_bytes_per_second(&self) -> Option<u64> {
        Some(self.per_second(|counters| Some(counters.io_bytes?[1]))?.round() as u64)
    }

    /// A counter that fell belongs to a new group of the same name, as after a restart.
    fn per_second(&self, counter: fn(&Counters) -> Option<u64>) -> Option<f64> {
        let (now, then) = (self.node(), self.before.as_ref()?.value.find(&self.node().path)?);
        Some(counter(&now.counters)?.checked_sub(counter(&then.counters)?)? as f64 / (now.at - then.at).as_secs_f64())
    }

    /// The quota, where 100 is one core.
    pub fn cpu_max_percent(&self, host: &Host) -> Option<f64> {
        let (quota, period) = self.quota(host).ok()??;
        let period = period.or_else(|| self.number(host, Controller::Cpu, ["cpu.cfs_period_us"; 2]).ok()?)?;
        (period > 0).then(|| rounded(quota as f64 * 100.0 / period as f64, 1))
    }

    /// Returns the quota, and also its period if the same file has that.
    fn quota(&self, host: &Host) -> FileResult<(u64, Option<u64>)> {
        let parse = |text: &str| {
            let mut words = text.split(' ');
            let quota = parse_amount(words.next()?)?;
            let period = words.next().map(str::parse).transpose().ok()?;
            Some(quota.map(|quota| (quota, period)))
        };
        Ok(self.now.value.parsed(host, self.node(), Controller::Cpu, ["cpu.max", "cpu.cfs_quota_us"], parse)?.flatten())
    }

    /// This includes the group's page cache.
    pub fn memory_bytes(&self, host: &Host) -> Option<u64> {
        let read = || self.number(host, Controller::Memory, ["memory.current", "memory.usage_in_bytes"]).ok()?;
        *self.memory_bytes.get_or_init(read)
    }

    pub fn memory_max_bytes(&self, host: &Host) -> Option<u64> {
        self.number(host, Controller::Memory, MEMORY_MAX).ok()?
    }

    pub fn anonymous_bytes(&self, host: &Host) -> Option<u64> {
        let text = self.text(host, Controller::Memory, ["memory.stat"; 2])?;
        value_of(&text, "anon").or_else(|| value_of(&text, "total_rss"))
    }

    /// This includes the kills in the groups below.
    pub fn oom_kills(&self, host: &Host) -> Option<u64> {
        let own = self.own_oom_kills(host).ok()??;
        if !self.now.value.is_version_1() {
            return Some(own);
        }
        // Version 1 counts a kill only in the victim's own group.
        let add = |sum: u64, node| Some(sum.saturating_add(self.oom_kills_in(host, node).ok()?.unwrap_or(0)));
        self.descendants().try_fold(own, add)
    }

    fn own_oom_kills(&self, host: &Host) -> FileResult<u64> {
        *self.oom_kills.get_or_init(|| self.oom_kills_in(host, self.node()))
    }

    /// Linux counts OOM kills from 4.13 on.
    fn oom_kills_in(&self, host: &Host, node: &Node) -> FileResult<u64> {
        let names = ["memory.events", "memory.oom_control"];
        Ok(self
            .now
            .value
            .parsed(host, node, Controller::Memory, names, |text| Some(value_of(text, "oom_kill")))?
            .flatten())
    }

    pub fn pids(&self, host: &Host) -> Option<u64> {
        self.number(host, Controller::Pids, ["pids.current"; 2]).ok()?
    }

    pub fn pids_max(&self, host: &Host) -> Option<u64> {
        self.number(host, Controller::Pids, PIDS_MAX).ok()?
    }

    /// The share of the last ten seconds in which some task of the group waited for `cpu`, `memory` or `io`.
    pub fn pressure(&self, host: &Host, resource: &str) -> Option<f64> {
        let text = self.text(host, Controller::Core, [&format!("{resource}.pressure"); 2].map(String::as_str))?;
        Some(parse_pressure(&text)?.some.avg10)
    }

    /// Lists the group's own limits that it has hit: `cpu`, `memory` or `pids`. The list is empty only if all three
    /// could be checked.
    pub fn limits_hit(&self, host: &Host) -> Option<Vec<&'static str>> {
        let all = [
            ("cpu", self.is_throttled(host)),
            ("memory", self.has_hit_memory_limit(host)),
            ("pids", self.has_hit_pids_limit(host)),
        ];
        let hits: Vec<_> = all.iter().filter(|(_, is_hit)| *is_hit == Some(true)).map(|(limit, _)| *limit).collect();
        (!hits.is_empty() || all.iter().all(|(_, is_hit)| is_hit.is_some())).then_some(hits)
    }

    fn is_throttled(&self, host: &Host) -> Option<bool> {
        match self.throttled_percent() {
            Some(share) => Some(share > 0.0),
            None => self.quota(host).ok()?.is_none().then_some(false),
        }
    }

    /// A kill is also counted in every group above the victim's, so a kill alone does not show that this group's limit
    /// was hit.
    fn has_hit_memory_limit(&self, host: &Host) -> Option<bool> {
        let is_version_1 = self.now.value.is_version_1();
        let own = self.own_oom_kills(host).ok().flatten();
        if own == Some(0) && !is_version_1 {
            return Some(false);
        }
        if self.number(host, Controller::Memory, MEMORY_MAX).ok()?.is_none() {
            return Some(false);
        }
        // Version 1 counts a kill only in the victim's own group.
        let mut is_known = own.is_some();
        let mut has_kills = |node| {
            let kills = self.oom_kills_in(host, node);
            is_known &= kills.is_ok();
            matches!(kills, Ok(Some(1..)))
        };
        let has_hit_memory_limit = own > Some(0) || (is_version_1 && self.descendants().any(&mut has_kills));
        (has_hit_memory_limit || is_known).then_some(has_hit_memory_limit)
    }

    fn has_hit_pids_limit(&self, host: &Host) -> Option<bool> {
        match self.number(host, Controller::Pids, PIDS_MAX).ok()? {
            Some(most) => Some(self.pids(host)? >= most),
            None => Some(false),
        }
    }

    /// The first few different names among the processes directly in it.
    pub fn process_names(&self, host: &Host) -> Option<Vec<String>> {
        let file = self.now.value.any_directory(self.node())?.join("cgroup.procs");
        let (mut names, mut seen) = (BTreeSet::new(), 0);
        let listed = host.lines(file, |line| {
            if let Ok(pid) = line.parse()
                && let Ok(stat) = Stat::read(host, pid)
            {
                names.insert(stat.name.to_string());
            }
            seen += 1;
            let has_enough = names.len() == PROCESSES_NAMED || seen == PROCESSES_LOOKED_AT;
            if has_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        unless_missing(host, "processes", self.node(), listed).ok()?.map(|_| names.into_iter().collect())
    }

    /// Whether the group holds only FleetMind's own process and its children.
    pub fn is_own(&self, host: &Host) -> bool {
        let Some(directory) = self.now.value.any_directory(self.node()) else { return false };
        let own = std::process::id();
        let mut is_own = false;
        let is_ours = |pid| pid == own || Stat::read(host, pid).is_ok_and(|stat| stat.ppid == own);
        let read = host.lines(directory.join("cgroup.procs"), |line| {
            is_own = line.parse().is_ok_and(is_ours);
            if is_own { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        read.is_ok() && is_own
    }

    fn number(&self, host: &Host, controller: Controller, names: [&str; 2]) -> FileResult<u64> {
        Ok(self.now.value.parsed(host, self.node(), controller, names, parse_amount)?.flatten())
    }

    fn text(&self, host: &Host, controller: Controller, names: [&str; 2]) -> Option<String> {
        self.now.value.parsed(host, self.node(), controller, names, |text| Some(text.to_owned())).ok()?
    }
}

/// Parses a number. The inner `None` stands for any of the ways to write "no limit".
fn parse_amount(text: &str) -> Option<Option<u64>> {
    match text {
        "max" | "-1" => Some(None),
        number => Some(Some(number.parse().ok()?).filter(|number| *number < UNLIMITED_FROM)),
    }
}

/// A group lacks the files of a controller that is not enabled for it, and loses them all when it is removed.
fn unless_missing<T>(host: &Host, what: &str, node: &Node, result: Result<T, ReadError>) -> FileResult<T> {
    match result {
        Err(ReadError { cause: Cause::Missing | Cause::Failed(Errno::NODEV | Errno::OPNOTSUPP), .. }) => Ok(None),
        result => host.known_of(what, "control groups", node.path.display(), result).map(Some).ok_or(Unreadable),
    }
}
