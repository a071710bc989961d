//! The next run of each job, in the zone that its cron uses.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::anacron::Period;
use super::daemon::Flavour;
use super::schedule::Schedule;
use super::{Job, Reader, Runner};

const ZONES: &str = "/usr/share/zoneinfo";
const MAX_ZONE_BYTES: u64 = 64 << 10;

#[derive(Clone, Default)]
pub(super) enum Timing {
    /// It runs at boot, with another job, or never.
    #[default]
    None,
    At(Schedule),
    Every(Period),
}

impl Timing {
    pub fn schedule(&self) -> Option<Schedule> {
        if let Self::At(schedule) = self { Some(*schedule) } else { None }
    }
}

#[derive(Clone)]
enum NamedZone {
    Found(TimeZone),
    /// The C library then uses UTC.
    NoSuchZone,
    Unknown,
}

/// Any user can set CRON_TZ, so no file is read for it but one of the system's zones.
fn named_zone(reader: &Reader, name: &str) -> NamedZone {
    let name = name.strip_prefix(':').unwrap_or(name);
    let name = name.strip_prefix(ZONES).map_or(name, |name| name.trim_start_matches('/'));
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_+-/".contains(c));
    if name.starts_with('/') || name.contains("..") {
        return NamedZone::Unknown;
    }
    match is_plain.then(|| reader.walker.follow(Path::new(ZONES).join(name)).end) {
        Some(Ok(file)) if file.inode.is_file() => {
            let rules = file.bytes(reader.host, MAX_ZONE_BYTES).ok();
            rules.and_then(|rules| TimeZone::tzif("job", &rules).ok()).map_or(NamedZone::Unknown, NamedZone::Found)
        }
        Some(Err(stop)) if !stop.is_absence() => NamedZone::Unknown,
        _ => TimeZone::posix(name).map_or(NamedZone::NoSuchZone, NamedZone::Found),
    }
}

pub(super) fn add_next_runs(reader: &Reader, jobs: &mut [Job], host_zone: Option<&TimeZone>, now: Timestamp) {
    let mut zones: HashMap<Rc<str>, NamedZone> = HashMap::new();
    for index in 0..jobs.len() {
        if let Runner::RunParts { parent: Some(parent), .. } = jobs[index].runner {
            jobs[index].next_at = jobs[parent].next_at;
        }
        let job = &mut jobs[index];
        let cron_tz = job.invocation().and_then(|invocation| invocation.variables.cron_tz.clone());
        job.next_at = match (&job.timing, cron_tz) {
            _ if job.is_ignored() => None,
            (Timing::None, _) => job.next_at,
            (Timing::Every(period), _) => {
                host_zone.and_then(|zone| period.next_after(&period.stamp(reader), now, zone))
            }
            (Timing::At(schedule), _) if schedule.is_random => None,
            (Timing::At(schedule), Some(name)) if reader.daemon.flavour == Flavour::Cronie => {
                let schedule = schedule.by_the_clock_alone();
                match zones.entry(name.clone()).or_insert_with(|| named_zone(reader, &name)) {
                    NamedZone::Found(zone) => schedule.next_after(now, zone),
                    NamedZone::NoSuchZone => {
                        job.warnings.push("CRON_TZ names no zone of this host, so the schedule is in UTC".to_owned());
                        schedule.next_after(now, &TimeZone::UTC)
                    }
                    NamedZone::Unknown => None,
                }
            }
            (Timing::At(schedule), cron_tz) => {
                if cron_tz.is_some() {
                    job.warnings
                        .push("Debian's cron ignores CRON_TZ, so the schedule is in the host's zone".to_owned());
                }
                host_zone.and_then(|zone| schedule.next_after(now, zone))
            }
        };
    }
}
