//! Timers, with all their times on the wall clock.

use jiff::{SignedDuration, Timestamp};
use rustix::time::ClockId;
use zbus::zvariant::OwnedObjectPath;

use super::properties::Properties;
use super::{name, seconds, units};
use crate::host::Host;
use crate::host::clock;

const BEGAN: &str = "InactiveExitTimestampMonotonic";
const ENDED: &str = "InactiveEnterTimestampMonotonic";
const CHECKED: &str = "ConditionTimestampMonotonic";

pub struct Timer {
    pub unit: String,
    pub active_state: String,
    pub activates: Option<String>,
    pub next_at: Option<Timestamp>,
    pub last_at: Option<Timestamp>,
    /// The result of the last run of the unit that the timer activates.
    pub last_result: Option<String>,
    pub schedule: Vec<String>,
}

impl Timer {
    pub fn has_last_run_failed(&self) -> bool {
        !matches!(self.last_result.as_deref(), None | Some("success" | "running" | "waiting" | "skipped"))
    }
}

struct Now {
    wall: Timestamp,
    /// The monotonic clock, which stands still during a suspend.
    monotonic: u64,
    boottime: u64,
}

pub fn list(host: &Host) -> Option<Vec<Timer>> {
    among(host, &units::list(host)?)
}

/// Reads the timers among units that have been listed already.
pub fn among(host: &Host, units: &[units::Unit]) -> Option<Vec<Timer>> {
    let timers: Vec<_> = units.iter().filter(|unit| unit.kind() == "timer" && unit.load_state != "not-found").collect();
    let properties =
        Properties::read_all(host, &timers.iter().map(|timer| (timer.path.as_str(), "Timer")).collect::<Vec<_>>())?;
    let now = Now {
        wall: Timestamp::now(),
        monotonic: clock::microseconds(ClockId::Monotonic),
        boottime: clock::microseconds(ClockId::Boottime),
    };

    let targets: Vec<String> = properties.iter().map(|timer| timer.text("Unit").unwrap_or_default()).collect();
    let objects: Vec<_> =
        targets.iter().map(|target| (name::object_path(target), name::type_interface(target))).collect();
    let of_targets = |interface: Option<&str>, names| {
        let objects = objects.iter().map(|(path, own)| (path.as_str(), interface.unwrap_or(own)));
        Properties::read(host, &objects.collect::<Vec<_>>(), names)
    };
    // The job is asked for first: if it is gone by then, the answers that follow show how it ended.
    let (states, results) =
        (of_targets(Some("Unit"), &["Job", "ActiveState", BEGAN, ENDED, CHECKED])?, of_targets(None, &["Result"])?);

    let timer = |(((unit, timer), state), result): (((&&units::Unit, &Properties), &Properties), &Properties)| Timer {
        unit: unit.name.clone(),
        active_state: unit.active_state.clone(),
        activates: timer.text("Unit"),
        next_at: next_at(timer, &now),
        last_at: timer.time("LastTriggerUSec"),
        last_result: last_result(timer, state, result),
        schedule: schedule(timer),
    };
    Some(timers.iter().zip(&properties).zip(&states).zip(&results).map(timer).collect())
}

fn next_at(timer: &Properties, now: &Now) -> Option<Timestamp> {
    // A timer that wakes the system counts the time that it sleeps.
    let own_clock = if timer.get("WakeSystem") == Some(true) { now.boottime } else { now.monotonic };
    let by_monotonic = timer.microseconds_of("NextElapseUSecMonotonic").and_then(|microseconds_of| {
        let from_now = SignedDuration::from_micros(i64::try_from(microseconds_of).ok()? - own_clock as i64);
        // The time is cut to the millisecond, since the clocks were not read at quite the same instant.
        Timestamp::from_millisecond(now.wall.checked_add(from_now).ok()?.as_millisecond()).ok()
    });
    [timer.time("NextElapseUSecRealtime"), by_monotonic].into_iter().flatten().min()
}

/// systemd reports `success` even for a unit that has not run, so the timestamps are checked first.
fn last_result(timer: &Properties, state: &Properties, result: &Properties) -> Option<String> {
    let fired = timer.microseconds_of("LastTriggerUSecMonotonic");
    let has_job = state.get::<(u32, OwnedObjectPath)>("Job").is_some_and(|(id, _)| id != 0);
    // A unit that was running already when the timer fired is not started again, and that run counts.
    let has_run = state.microseconds_of(BEGAN).max(state.microseconds_of(ENDED)) >= fired;
    let verdict = match state.text("ActiveState")?.as_str() {
        "activating" => "running",
        "inactive" if has_job => "waiting",
        "inactive" if !has_run && state.microseconds_of(CHECKED) >= fired => "skipped",
        "inactive" if !has_run => "did-not-start",
        "inactive" if state.microseconds_of(BEGAN).is_none() => return None,
        _ => return result.text("Result").map(|result| result.replace("exec-condition", "skipped")),
    };
    Some(verdict.to_owned())
}

fn schedule(timer: &Properties) -> Vec<String> {
    let calendars = timer.get::<Vec<(String, String, u64)>>("TimersCalendar").unwrap_or_default();
    let intervals = timer.get::<Vec<(String, u64, u64)>>("TimersMonotonic").unwrap_or_default();
    let intervals =
        intervals.into_iter().map(|(base, span, _)| format!("{}={}", base.replace("USec", "Sec"), seconds(span)));
    calendars.into_iter().map(|(base, when, _)| format!("{base}={when}")).chain(intervals).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(timer: Properties) -> Option<String> {
        let now =
            Now { wall: "2026-03-10T12:00:00Z".parse().unwrap(), monotonic: 1_000_000_000, boottime: 37_000_000_000 };
        next_at(&timer, &now).map(|time| time.to_string())
    }

    #[test]
    fn a_monotonic_timer_is_placed_by_its_own_clock() {
        let at = |microseconds_of| {
            Properties::of(&[("NextElapseUSecRealtime", 0), ("NextElapseUSecMonotonic", microseconds_of)])
        };
        assert_eq!(next(at(1_600_000_000).with("WakeSystem", false)).unwrap(), "2026-03-10T12:10:00Z");
        assert_eq!(next(at(37_060_000_000).with("WakeSystem", true)).unwrap(), "2026-03-10T12:01:00Z");
        let with_calendar = at(1_600_000_000).with("NextElapseUSecRealtime", 1_773_144_300_000_000u64);
        assert_eq!(next(with_calendar).unwrap(), "2026-03-10T12:05:00Z");
    }

    #[test]
    fn sentinels_are_no_times() {
        let idle = Properties::of(&[
            ("NextElapseUSecRealtime", u64::MAX),
            ("NextElapseUSecMonotonic", u64::MAX),
            ("LastTriggerUSec", 0),
        ]);
        assert_eq!(idle.time("LastTriggerUSec"), None);
        assert_eq!(next(idle), None);
    }
}
