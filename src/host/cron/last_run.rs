//! When each job last ran, from the line that cron logs as it starts one: `(user) CMD (command)`.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::anacron::Stamp;
use super::timing::Timing;
use super::{Job, Reader, Runner, logs};
use crate::answer::Gap;
use crate::text::redact;

/// This is long enough for a monthly job.
const LOOK_BACK: SignedDuration = SignedDuration::from_hours(35 * 24);
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);

/// Cron logs a control character as `^X`, and a byte beyond ASCII in octal.
fn as_logged(command: &str) -> String {
    command.bytes().fold(String::new(), |mut logged, byte| {
        match byte {
            0..0x20 | 0x7f => logged.extend(['^', char::from(byte ^ 0x40)]),
            0x80.. => drop(write!(logged, "\\{byte:03o}")),
            _ => logged.push(char::from(byte)),
        }
        logged
    })
}

/// Takes out what Debian's cron may log before the command: the job's pid in brackets, and the blanks that the crontab
/// has there. It also takes out backslashes, since the crons differ in which of them they keep.
fn normalised(message: &str) -> String {
    let Some((user, rest)) = message.split_once(" CMD (") else { return String::new() };
    let after_pid = rest.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    let mut command = after_pid.filter(|(pid, _)| pid.parse::<u32>().is_ok()).map_or(rest, |(_, command)| command);
    while let Some(after) = command.strip_prefix(' ').or(command.strip_prefix("^I")) {
        command = after;
    }
    format!("{user} {}", command.replace('\\', ""))
}

struct Search<'s> {
    jobs: &'s mut [Job],
    /// The jobs by their log line, which is redacted as the log's own lines are.
    by_message: HashMap<String, Vec<usize>>,
    zone: Option<&'s TimeZone>,
    /// The jobs that are not ignored, and of which no run has been found.
    unfound: usize,
    oldest_seen: Option<Timestamp>,
}

impl Search<'_> {
    fn take(&mut self, time: Timestamp, message: &str) {
        self.oldest_seen = Some(self.oldest_seen.map_or(time, |oldest| oldest.min(time)));
        let Some(indexes) = self.by_message.get(&normalised(message)) else { return };
        let has_active = indexes.iter().any(|index| !self.jobs[*index].is_ignored());
        for index in indexes {
            let job = &mut self.jobs[*index];
            // The line does not say which crontab it is from. Among jobs with one command, the schedule tells.
            let fits = || {
                job.timing
                    .schedule()
                    .zip(self.zone)
                    .is_some_and(|(schedule, zone)| schedule.fits(zone.to_datetime(time)))
            };
            if indexes.len() > 1 && (!fits() || (has_active && job.is_ignored())) {
                continue;
            }
            self.unfound -= usize::from(job.last_at.is_none() && !job.is_ignored());
            job.last_at = job.last_at.max(Timestamp::from_second(time.as_second()).ok());
        }
    }
}

pub(super) fn add(reader: &Reader, jobs: &mut [Job], zone: Option<&TimeZone>) {
    add_from_logs(reader, jobs, zone);
    for index in 0..jobs.len() {
        let job = &jobs[index];
        jobs[index].last_at = match (&job.runner, &job.timing) {
            (_, Timing::Every(period)) => match period.stamp(reader) {
                Stamp::Of { written_at, .. } => written_at,
                Stamp::None | Stamp::Unreadable => None,
            },
            // A script that has changed since then may not have been there, or not been executable.
            (Runner::RunParts { parent: Some(parent), changed_at }, _) => {
                jobs[*parent].last_at.filter(|ran| changed_at.is_some_and(|changed| changed <= *ran))
            }
            _ => job.last_at,
        };
    }
}

fn add_from_logs(reader: &Reader, jobs: &mut [Job], zone: Option<&TimeZone>) {
    let (mut by_message, mut unfound) = (HashMap::<String, Vec<usize>>::new(), 0);
    for (index, job) in jobs.iter().enumerate() {
        if let Runner::Cron(invocation) = &job.runner {
            let message = format!("({}) CMD ({})", invocation.user, as_logged(&invocation.command));
            by_message.entry(normalised(&redact::text(&message))).or_default().push(index);
            unfound += usize::from(!job.is_ignored());
        }
    }
    if by_message.is_empty() {
        return;
    }
    let host = reader.host;
    let mut search = Search { jobs, by_message, zone, unfound, oldest_seen: None };
    let give_up = Instant::now() + MAX_SEARCH_TIME.min(host.time_left() / 2);
    let since = Timestamp::now().saturating_sub(LOOK_BACK).unwrap_or_default();
    let mut is_cut_short = false;
    // When an ignored job last ran tells since when it has been broken, so its run is looked for too.
    let has_ignored = search.jobs.iter().any(|job| job.is_ignored() && matches!(job.runner, Runner::Cron(_)));
    logs::each_line_of_cron(host, reader.daemon.log_name, since, &mut |time, message| {
        search.take(time, message);
        is_cut_short = Instant::now() > give_up;
        if is_cut_short || (search.unfound == 0 && !has_ignored) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    let what = "last_at of the jobs that lack it";
    match search.oldest_seen {
        None => {
            let why = "the logs that could be read hold no line of cron from the last 35 days; that does not prove that none ran";
            host.note(Gap::absent(what, why, "see that cron logs its jobs, and that the journal or syslog keeps them"));
        }
        Some(oldest) if search.unfound > 0 => {
            let how = if is_cut_short { "was searched" } else { "was found" };
            let gap = Gap::truncated(
                what,
                "they are not in the part of cron's log that was read",
                "look further back with read_journal or read_log",
            );
            host.note(Gap {
                why: format!("cron's log {how} back to {oldest:.0}, and has no run of them"),
                ..gap.in_general(what)
            });
        }
        Some(_) => {}
    }
}
