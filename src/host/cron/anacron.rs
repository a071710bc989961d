//! The jobs of /etc/anacrontab, which run once in a period of days, whenever something starts anacron.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};

use super::crontab::{BLANKS, Variables, take_word};
use super::files::shown_field;
use super::schedule::Schedule;
use super::timing::Timing;
use super::{Invocation, Job, MAX_JOBS, Reader, Runner, command};
use crate::host::systemd;
use crate::text::shorten_text;

const TABLE: &str = "/etc/anacrontab";
const STAMPS: &str = "/var/spool/anacron";
/// Anacron is started at most hourly, so this many starts cover every hour of a day.
const STARTS_TRIED: usize = 48;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Period {
    days: i32,
    months: i32,
    delay_minutes: i32,
    /// cronie's START_HOURS_RANGE.
    hours: Range<i8>,
    /// The name of the file in which anacron keeps the day of the last run.
    identifier: String,
    /// When anacron itself is started.
    starts: Option<Schedule>,
}

pub(super) struct Line {
    number: usize,
    /// The period, the period as written and the command. A line that anacron skips has none.
    job: Option<(Period, String, String)>,
    variables: Variables,
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = Line> {
    let (mut variables, mut hours, mut continued) = (Variables::default(), 0..24, String::new());
    text.split('\n').zip(1..).filter_map(move |(line, number)| {
        continued.push_str(line.strip_suffix('\\').unwrap_or(line));
        if line.ends_with('\\') {
            return None;
        }
        let line = std::mem::take(&mut continued);
        let line = line.trim_start_matches(BLANKS);
        let variable = line.split_once('=').map(|(name, value)| (name.trim_end_matches(BLANKS), value));
        match variable.filter(|(name, _)| !name.contains(BLANKS)) {
            _ if line.trim_ascii().is_empty() || line.starts_with('#') => {}
            Some(("START_HOURS_RANGE", value)) => {
                let range = value.split_once('-').and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
                hours = range.unwrap_or(0..24);
            }
            Some((name, value)) => variables.set(name, value),
            None => return Some(Line { number, job: job(line, hours.clone()), variables: variables.clone() }),
        }
        None
    })
}

fn job(mut rest: &str, hours: Range<i8>) -> Option<(Period, String, String)> {
    let [period, delay, identifier] = std::array::from_fn(|_| take_word(&mut rest));
    let number = |text: &str| text.parse().ok().filter(|_| text.starts_with(|c: char| c.is_ascii_digit()));
    let (days, months) = match period {
        "@daily" => (1, 0),
        "@weekly" => (7, 0),
        "@monthly" => (0, 1),
        "@yearly" | "@annually" => (0, 12),
        days => (number(days)?, 0),
    };
    let schedule = match (days, months) {
        (1, _) => "anacron: daily".to_owned(),
        (_, 0) => format!("anacron: every {days} days"),
        _ => format!("anacron: {}", &period[1..]),
    };
    let period =
        Period { days, months, delay_minutes: number(delay)?, hours, identifier: identifier.to_owned(), starts: None };
    (!rest.is_empty() && !identifier.contains('/')).then(|| (period, schedule, rest.to_owned()))
}

pub(super) fn is_installed(reader: &Reader) -> bool {
    match reader.walker.follow("/usr/sbin/anacron").end {
        Ok(program) => program.inode.mode & 0o111 != 0,
        Err(stop) => !stop.is_absence(),
    }
}

/// When anacron is started, and why it is not.
fn starts(reader: &Reader, jobs: &[Job]) -> (Option<Schedule>, Option<String>) {
    let host = reader.host;
    let is_starter = |job: &&Job| {
        ["/etc/cron.d/anacron", "/etc/cron.hourly/0anacron"].iter().any(|path| job.source == Path::new(path))
    };
    let starter = jobs.iter().filter(is_starter).min_by_key(|job| job.is_ignored());
    let schedule = starter.and_then(|starter| match (&starter.timing, &starter.runner) {
        (Timing::At(schedule), _) => Some(*schedule),
        (_, Runner::RunParts { parent: Some(parent), .. }) => jobs[*parent].timing.schedule(),
        _ => None,
    });
    // Where systemd runs, Debian's cron job does nothing, and a timer of the same hours takes its place.
    let has_timer = ["usr/lib", "lib"].iter().any(|top| host.exists(format!("{top}/systemd/system/anacron.timer")));
    let why_not = if !is_installed(reader) {
        Some("anacron is not installed".to_owned())
    } else if has_timer && systemd::is_booted(host) {
        let link = host.link("etc/systemd/system/timers.target.wants/anacron.timer");
        link.is_err_and(|error| error.is_missing()).then(|| "anacron.timer is not enabled".to_owned())
    } else {
        starter.filter(|starter| starter.is_ignored()).map(|starter| {
            format!(
                "{}, which starts anacron, is ignored: {}",
                starter.source.display(),
                starter.ignored_because.join("; ")
            )
        })
    };
    (schedule, why_not)
}

pub(super) fn add_jobs(reader: &Reader, jobs: &mut Vec<Job>) {
    let (starts, why_not_started) = starts(reader, jobs);
    let read = |path: &Path| {
        let way = reader.walker.follow(path);
        let is_root_controlled = way.is_root_controlled();
        let text = reader.text_of(path, &*reader.found(path, way)?)?;
        let to_job = |Line { number, job, variables }| {
            let blank = Job { source: path.to_owned(), line: Some(number), is_root_controlled, ..Job::default() };
            let Some((period, schedule, command)) = job else {
                return Job {
                    ignored_because: vec![format!("line {number} is neither a job nor a variable")],
                    ..blank
                };
            };
            let mut shown = command::without_secrets(&command);
            shorten_text(&mut shown, command::MAX_SHOWN_BYTES);
            Job {
                user: Some("root".to_owned()),
                schedule: Some(shown_field(&schedule)),
                command: Some(shown),
                script: command::script(&command),
                ignored_because: Vec::from_iter(why_not_started.clone()),
                timing: Timing::Every(Period { starts, ..period }),
                runner: Runner::Anacron(Rc::new(Invocation { user: "root".to_owned(), command, variables })),
                ..blank
            }
        };
        Some(lines(&text).take(MAX_JOBS).map(to_job).collect())
    };
    let room = MAX_JOBS.saturating_sub(jobs.len());
    jobs.extend(reader.gather(vec![TABLE.into()], room, read));
}

/// What anacron keeps of a job's last run.
pub(super) enum Stamp {
    Unreadable,
    None,
    Of { day: Date, written_at: Option<Timestamp> },
}

impl Period {
    pub fn stamp(&self, reader: &Reader) -> Stamp {
        let path = Path::new(STAMPS).join(&self.identifier);
        let file = match reader.walker.reach(&path).end {
            Ok(file) => file,
            Err(stop) if stop.is_absence() => return Stamp::None,
            Err(stop) => {
                stop.note(reader.host, "anacron's last run", &path);
                return Stamp::Unreadable;
            }
        };
        let Some(bytes) =
            reader.host.known_of("anacron's last run", "files", path.display(), file.head(reader.host, 8))
        else {
            return Stamp::Unreadable;
        };
        Date::strptime("%Y%m%d", bytes).map_or(Stamp::None, |day| Stamp::Of { day, written_at: file.inode.modified_at })
    }

    /// The earliest time at which the job can start. Anacron may add a random delay.
    pub fn next_after(&self, stamp: &Stamp, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let due = match stamp {
            Stamp::Unreadable => return None,
            // Anacron takes a day in the future for a fault of the clock, and runs the job.
            Stamp::Of { day, .. } if *day <= zone.to_datetime(now).date() => {
                let period = Span::new().try_days(self.days).ok()?.try_months(self.months).ok()?;
                let midnight = zone.to_timestamp(day.checked_add(period).ok()?.into()).ok()?;
                midnight.checked_sub(SignedDuration::from_secs(1)).ok()?
            }
            _ => now,
        };
        let (starts, delay) = (self.starts?, SignedDuration::from_mins(self.delay_minutes.into()));
        // An anacron that has started already may still be waiting out the delay.
        let first = starts.next_after(due.max(now.checked_sub(delay).ok()?), zone);
        let starts = std::iter::successors(first, |start| starts.next_after(*start, zone)).take(STARTS_TRIED);
        starts
            .filter_map(|start| start.checked_add(delay).ok())
            .find(|run| self.hours.contains(&zone.to_datetime(*run).hour()))
    }
}
