//! The processes that use the most, and those in trouble.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::leads::{Leads, List, Urgency};
use super::output::name;
use crate::checks::signs::processes::{self as signs, label};
use crate::host::process::{self, IoRates, Process};
use crate::host::{Host, containers, rounded};
use crate::text::readable;

const SHOWN: usize = 3;
/// The busiest process becomes a lead once it reaches one of these.
const NOTABLE_CPU_PERCENT: f64 = 20.0;
const NOTABLE_IO_BYTES_PER_SECOND: u64 = 128 * 1024;

#[derive(Default, Serialize, JsonSchema)]
pub struct Consumer {
    pid: u32,
    name: String,
    unit: Option<String>,
    container: Option<String>,
    container_name: Option<String>,
    image: Option<String>,
    pod: Option<String>,
    /// 100 is one core.
    cpu_percent: Option<f64>,
    /// That of its children which have ended meanwhile.
    children_cpu_percent: Option<f64>,
    rss_bytes: Option<u64>,
    read_bytes_per_second: Option<u64>,
    write_bytes_per_second: Option<u64>,
}

impl Consumer {
    /// Leaves out what `list_containers` can tell, to make room.
    pub fn shorten(&mut self) {
        (self.image, self.pod) = (None, None);
    }

    fn of(host: &Host, process: &Process) -> Self {
        let cgroup = process.cgroup(host);
        let container = cgroup.and_then(|cgroup| cgroup.container.as_ref()).map(name);
        // A container's unit only repeats its id.
        let unit = cgroup.and_then(|cgroup| cgroup.unit.as_ref()).filter(|_| container.is_none()).map(name);
        // The names only help to read the id, so a runtime that cannot be read does not make the overview incomplete.
        let names = cgroup.map(|cgroup| containers::names_if_readable(host, cgroup)).unwrap_or_default();
        let [container_name, image, pod] = [names.container_name, names.image, names.pod].map(|text| text.map(name));
        let (pid, name) = (process.stat().pid, name(&*process.stat().name));
        Self { pid, name, unit, container, container_name, image, pod, ..Self::default() }
    }
}

fn follow_up_call(process: &Process) -> (&'static str, Value) {
    ("get_process", json!({"pid": process.stat().pid}))
}

/// Returns the processes with the highest `amount`, leaving out those with none.
fn top(all: &[Process], amount: impl Fn(&Process) -> Option<f64>) -> Vec<(&Process, f64)> {
    let mut ranked: Vec<_> =
        all.iter().filter_map(|each| Some((each, amount(each).filter(|amount| *amount > 0.0)?))).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.truncate(SHOWN);
    ranked
}

/// Returns a test for FleetMind's own process and its children, which are busy only because of this call.
fn own_process_filter(host: &Host) -> impl Fn(&Process) -> bool {
    let own = process::own_pid(host);
    move |process| own.is_some_and(|own| [process.stat().pid, process.stat().ppid].contains(&own))
}

/// Returns the top processes by CPU, and those by memory.
pub fn busiest(host: &Host, leads: &mut Leads) -> Option<(Vec<Consumer>, Vec<Consumer>)> {
    let all = Some(process::list(host, true)).filter(|all| !all.is_empty())?;
    let is_own = own_process_filter(host);
    let by_cpu = top(&all, |each| Some(each.cpu_percent()? + each.children_cpu_percent()?).filter(|_| !is_own(each)));
    if let Some((first, percent)) = by_cpu.first().filter(|(_, percent)| *percent >= NOTABLE_CPU_PERCENT) {
        let (tool, arguments) = follow_up_call(first);
        let who = if first.children_cpu_percent() > first.cpu_percent() {
            " and its short-lived children use"
        } else {
            " uses"
        };
        leads.suggest(
            Urgency::Busy,
            format!("{}{who} {}% of a core", label(first), rounded(*percent, 1)),
            tool,
            arguments,
        );
    }
    leads.add_signs(List::Unusual, signs::of(&all));
    let by_memory = top(&all, |each| Some(each.rss_bytes()? as f64));
    Some((
        by_cpu
            .iter()
            .map(|(each, _)| Consumer {
                cpu_percent: each.cpu_percent(),
                children_cpu_percent: each.children_cpu_percent().filter(|percent| *percent > 0.0),
                ..Consumer::of(host, each)
            })
            .collect(),
        by_memory
            .iter()
            .map(|(each, _)| Consumer { rss_bytes: each.rss_bytes(), ..Consumer::of(host, each) })
            .collect(),
    ))
}

pub fn by_io(host: &Host, leads: &mut Leads) -> Option<Vec<Consumer>> {
    let mut all = process::list(host, false);
    let is_own = own_process_filter(host);
    all.retain(|each| !each.stat().is_kernel_thread && !is_own(each));
    process::measure_io(host, &all.iter().collect::<Vec<_>>());
    all.retain(|each| each.io_rates(host).is_some());
    let total = |rates: IoRates| rates.read_bytes_per_second.saturating_add(rates.write_bytes_per_second) as f64;
    let busiest = top(&all, |each| each.io_rates(host).map(total));
    if let Some((first, rate)) = busiest.first().filter(|(_, rate)| *rate >= NOTABLE_IO_BYTES_PER_SECOND as f64) {
        let (tool, arguments) = follow_up_call(first);
        let why = format!("{} reads and writes {}/s", label(first), readable::bytes(*rate));
        leads.suggest(Urgency::Busy, why, tool, arguments);
    }
    let consumer = |(each, _): &(&Process, f64)| Consumer {
        read_bytes_per_second: each.io_rates(host).map(|rates| rates.read_bytes_per_second),
        write_bytes_per_second: each.io_rates(host).map(|rates| rates.write_bytes_per_second),
        ..Consumer::of(host, each)
    };
    (!all.is_empty()).then(|| busiest.iter().map(consumer).collect())
}
