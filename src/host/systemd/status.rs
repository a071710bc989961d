//! One unit in detail.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use zbus::zvariant::OwnedObjectPath;

use super::properties::Properties;
use super::{UnitName, explain, name, seconds, unit_files, units};
use crate::host::Host;
use crate::text::redact;

/// The commands that a unit runs, in the order that it runs them.
const STARTING: [&str; 6] =
    ["ExecCondition", "ExecStartPre", "ExecStart", "ExecStartPost", "ExecMount", "ExecActivate"];
const STOPPING: [&str; 2] = ["ExecStop", "ExecStopPost"];
const REQUIREMENTS: [&str; 3] = ["Requires", "Requisite", "BindsTo"];

/// What is not set, not limited or not measured is absent.
#[derive(Default, Serialize, JsonSchema)]
pub struct UnitProperties {
    pub active_state: String,
    pub sub_state: String,
    /// When it entered this state. A reload does not count.
    pub since: Option<String>,
    /// `success`, or how it last failed: exit-code, signal, timeout, oom-kill, start-limit-hit.
    pub result: Option<String>,
    /// From the command that failed, or else the main process's last run.
    pub exit_status: Option<i32>,
    pub signal: Option<String>,
    pub failed_command: Option<String>,
    /// Automatic restarts.
    pub restarts: Option<u32>,
    /// The condition or assertion that kept it from starting.
    pub failed_condition: Option<String>,
    /// While its start is queued: the units that must finish starting first.
    pub waiting_for: Option<Vec<String>>,
    /// Units that it needs, directly or not, and that have failed or cannot be loaded.
    pub failed_dependencies: Option<Vec<String>>,
    pub memory_bytes: Option<u64>,
    pub memory_peak_bytes: Option<u64>,
    pub memory_max_bytes: Option<u64>,
    pub tasks: Option<u64>,
    pub tasks_max: Option<u64>,
    pub cpu_seconds: Option<f64>,
    pub main_pid: Option<u32>,
    /// What the service last said of itself.
    pub status_text: Option<String>,
    pub description: Option<String>,
    pub load_state: String,
    pub load_error: Option<String>,
    /// enabled, disabled, static and so on.
    pub unit_file_state: Option<String>,
    /// The unit file, then its drop-ins.
    pub files: Option<Vec<String>>,
    /// True if those files have changed since systemd read them.
    pub needs_reload: Option<bool>,
    pub service_type: Option<String>,
    pub restart_policy: Option<String>,
    pub user: Option<String>,
    pub commands: Option<Vec<String>>,
    /// The names that `Environment=` sets. Their values are never given.
    pub environment_names: Option<Vec<String>>,
    pub requires: Option<Vec<String>>,
    pub triggered_by: Option<Vec<String>>,
    pub cgroup: Option<String>,
}

pub struct Status {
    pub unit: UnitName,
    pub why: String,
    pub properties: UnitProperties,
}

/// The error message for an unknown unit, which suggests the nearest names.
pub struct NoSuchUnit(pub String);

/// Returns `None` if systemd cannot be asked.
pub fn read(host: &Host, unit: &UnitName) -> Option<Result<Status, NoSuchUnit>> {
    let path = name::object_path(unit.as_str());
    let mut all = Properties::default();
    for part in Properties::read_all(host, &[(&path, "Unit"), (&path, &name::type_interface(unit.as_str()))])? {
        all.merge(part);
    }
    let Some(id) = id_if_it_exists(&all).and_then(|id| UnitName::parse(&id).ok()) else {
        return Some(Err(no_such_unit(host, unit)));
    };
    let mut properties = describe(&all);
    if properties.active_state != "active" {
        properties.failed_dependencies = failed_among(host, properties.requires.clone().unwrap_or_default());
    }
    if properties.active_state == "inactive" && has_job(&all) {
        properties.waiting_for = with_jobs(host, all.names("After"));
    }
    Some(Ok(Status { unit: id, why: explain::state(&properties), properties }))
}

/// A unit whose file was deleted is `not-found` too, but may still be running or have failed.
pub(super) fn id_if_it_exists(unit: &Properties) -> Option<String> {
    let is_nothing = unit.text("LoadState")? == "not-found" && unit.text("ActiveState")? == "inactive";
    unit.text("Id").filter(|_| !is_nothing)
}

pub(super) fn no_such_unit(host: &Host, unit: &UnitName) -> NoSuchUnit {
    let loaded = units::list(host).unwrap_or_default().into_iter().filter(|unit| unit.load_state != "not-found");
    let mut names: BTreeSet<String> = loaded.map(|unit| unit.name).chain(unit_files::installed_names(host)).collect();
    // A link that leads nowhere has a name and is no unit.
    names.remove(unit.as_str());
    if let Some(message) = as_template(host, unit, &names) {
        return NoSuchUnit(message);
    }
    NoSuchUnit(match name::nearest_units(unit.as_str(), &names).as_slice() {
        [] => format!("there is no unit {unit}; search with list_systemd_units"),
        nearest => format!("there is no unit {unit}; the nearest are {}", nearest.join(", ")),
    })
}

/// Explains a name that is a template's, with or without its `@`, and names its instances among `names`.
fn as_template(host: &Host, unit: &UnitName, names: &BTreeSet<String>) -> Option<String> {
    const SHOWN: usize = 8;
    let kind = name::kind(unit.as_str());
    let prefix = format!("{}@", name::without_type(unit.as_str()).trim_end_matches('@'));
    let template = format!("{prefix}.{kind}");
    let is_instance = |name: &&str| name.starts_with(&prefix) && name::kind(name) == kind;
    let instances: Vec<&str> = names.iter().map(String::as_str).filter(is_instance).collect();
    let advice = match instances.len() {
        0 if !host.without_gaps(|| unit_files::all_names(host)).contains(&template) => return None,
        0 => format!("none runs now, and a stopped one is named as in {prefix}NAME.{kind}"),
        1..=SHOWN => format!("ask for one of {}", instances.join(", ")),
        count => format!("ask for one of {} and {} more", instances[..SHOWN].join(", "), count - SHOWN),
    };
    Some(format!("{template} is a template, and only its instances have a state; {advice}"))
}

/// Returns the required units that have failed or cannot be loaded. If one is merely inactive, its own requirements are
/// searched.
fn failed_among(host: &Host, mut required: Vec<String>) -> Option<Vec<String>> {
    const MAX_UNITS: usize = 100;
    let (mut failed, mut seen) = (Vec::new(), BTreeSet::new());
    while !required.is_empty() && seen.len() < MAX_UNITS {
        required.retain(|unit| seen.insert(unit.clone()));
        let states = of_units(host, &required, &[&["ActiveState", "LoadState"], &REQUIREMENTS[..]].concat())?;
        for (unit, state) in std::mem::take(&mut required).into_iter().zip(states) {
            match (state.text("ActiveState").as_deref(), state.text("LoadState").as_deref()) {
                (Some("failed"), _) | (Some("inactive"), Some("not-found" | "masked" | "bad-setting")) => {
                    failed.push(unit)
                }
                (Some("inactive"), _) => required.extend(REQUIREMENTS.iter().flat_map(|kind| state.names(kind))),
                _ => {}
            }
        }
    }
    non_empty(failed)
}

fn with_jobs(host: &Host, units: Vec<String>) -> Option<Vec<String>> {
    let jobs = of_units(host, &units, &["Job"])?;
    non_empty(units.into_iter().zip(jobs).filter(|(_, unit)| has_job(unit)).map(|(name, _)| name).collect())
}

fn has_job(unit: &Properties) -> bool {
    unit.get::<(u32, OwnedObjectPath)>("Job").is_some_and(|(id, _)| id != 0)
}

fn of_units(host: &Host, units: &[String], names: &[&str]) -> Option<Vec<Properties>> {
    let paths: Vec<String> = units.iter().map(|unit| name::object_path(unit)).collect();
    Properties::read(host, &paths.iter().map(|path| (path.as_str(), "Unit")).collect::<Vec<_>>(), names)
}

fn non_empty(items: Vec<String>) -> Option<Vec<String>> {
    Some(items).filter(|items| !items.is_empty())
}

struct Command {
    line: String,
    /// How the command ended: the `CLD_` code of `waitid`, and the exit status or signal.
    ending: (i32, i32),
    may_fail: bool,
}

fn commands(all: &Properties, list: &str) -> Vec<Command> {
    type Run = (String, Vec<String>, bool, u64, u64, u64, u64, u32, i32, i32);
    let command = |(_, arguments, may_fail, .., code, status): Run| Command {
        line: redact::command(arguments.iter().map(String::as_str)),
        ending: (code, status),
        may_fail,
    };
    all.get::<Vec<Run>>(list).unwrap_or_default().into_iter().map(command).collect()
}

fn describe(all: &Properties) -> UnitProperties {
    let redacted = |name| all.text(name).map(|text| redact::text(&text).into_owned());
    let has_failed = all.text("Result").is_some_and(|result| result != "success");
    // Nothing runs after a failure, so an earlier status that is not 0 was one that the unit counts as success.
    let last_failure = |lists: &[&str]| {
        let mut runs = lists.iter().flat_map(|list| commands(all, list));
        runs.rfind(|run| has_failed && run.ending.1 != 0 && !run.may_fail)
    };
    let failed = last_failure(&STARTING).or_else(|| last_failure(&STOPPING));
    let main_ending = || all.get("ExecMainCode").zip(all.get("ExecMainStatus"));
    let (exit_status, signal) = match failed.as_ref().map(|run| run.ending).or_else(main_ending) {
        Some((libc::CLD_EXITED, status)) => (Some(status), None),
        Some((libc::CLD_KILLED | libc::CLD_DUMPED, signal)) => (None, Some(explain::signal_name(signal))),
        _ => (None, None),
    };
    let variable_name = |assignment: String| assignment.split('=').next().map(str::to_owned);
    let active_state = all.text("ActiveState").unwrap_or_default();
    UnitProperties {
        active_state: active_state.clone(),
        sub_state: all.text("SubState").unwrap_or_default(),
        since: all.time(units::since_property(&active_state)).map(|time| time.to_string()),
        result: all.text("Result"),
        exit_status,
        signal,
        failed_command: failed.map(|run| run.line),
        restarts: all.get("NRestarts"),
        failed_condition: failed_condition(all, "Condition").or_else(|| failed_condition(all, "Assert")),
        waiting_for: None,
        failed_dependencies: None,
        memory_bytes: all.amount("MemoryCurrent"),
        memory_peak_bytes: all.amount("MemoryPeak"),
        memory_max_bytes: all.amount("MemoryMax"),
        tasks: all.amount("TasksCurrent"),
        tasks_max: all.amount("TasksMax"),
        cpu_seconds: all.amount("CPUUsageNSec").map(|nanoseconds| seconds(nanoseconds / 1000)),
        main_pid: all.get("MainPID").filter(|pid| *pid != 0),
        status_text: redacted("StatusText"),
        description: redacted("Description"),
        load_state: all.text("LoadState").unwrap_or_default(),
        load_error: all
            .get::<(String, String)>("LoadError")
            .map(|(_, message)| redact::text(&message).into_owned())
            .filter(|text| !text.is_empty()),
        unit_file_state: all.text("UnitFileState"),
        files: non_empty(all.text("FragmentPath").into_iter().chain(all.names("DropInPaths")).collect()),
        needs_reload: all.get("NeedDaemonReload").filter(|needs| *needs),
        service_type: all.text("Type").filter(|_| all.text("Restart").is_some()),
        restart_policy: all.text("Restart"),
        user: all.text("User"),
        commands: non_empty(commands(all, "ExecStart").into_iter().map(|run| run.line).collect()),
        environment_names: non_empty(all.names("Environment").into_iter().filter_map(variable_name).collect()),
        requires: non_empty(REQUIREMENTS.into_iter().flat_map(|kind| all.names(kind)).collect()),
        triggered_by: non_empty(all.names("TriggeredBy")),
        cgroup: all.text("ControlGroup"),
    }
}

/// `kind` is `Condition` or `Assert`. Of several alternatives (`|`), all have failed if the whole has.
fn failed_condition(all: &Properties, kind: &str) -> Option<String> {
    all.microseconds_of(&format!("{kind}Timestamp")).filter(|_| all.get(&format!("{kind}Result")) == Some(false))?;
    let tests = all.get::<Vec<(String, bool, bool, String, i32)>>(&format!("{kind}s")).unwrap_or_default();
    let failed =
        tests.into_iter().filter(|(.., state)| *state < 0).min_by_key(|(_, is_alternative, ..)| *is_alternative);
    let (test, _, is_negated, value, _) = failed?;
    Some(format!("{test}={}{}", if is_negated { "!" } else { "" }, redact::text(&value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_are_absent_and_use_near_a_limit_is_pointed_out() {
        let numbers = [
            ("MemoryCurrent", u64::MAX),
            ("MemoryMax", u64::MAX),
            ("ActiveEnterTimestamp", 0),
            ("TasksCurrent", 19),
            ("TasksMax", 20),
        ];
        let unit = describe(
            &Properties::of(&numbers).with("ActiveState", "active").with("SubState", "running").with("MainPID", 0u32),
        );
        assert_eq!((unit.memory_bytes, unit.memory_max_bytes, unit.main_pid, &unit.since), (None, None, None, &None));
        assert_eq!(explain::state(&unit), "active (running); at 95% of its task limit");
    }
}
