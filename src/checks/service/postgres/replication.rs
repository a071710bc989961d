//! Whether a PostgreSQL server's WAL gets to where it should: to replicas, slots, subscribers and the archive.

use super::Postgres;
use super::health::each_row;
use super::statistics::{NO_GRANT, Row, Statistics};
use crate::answer::Status;
use crate::checks::kit::{Finding, Subject, TargetName, Thresholds, show_amount, unless_zero};

/// A delayed standby is on time while its last replayed commit is no older than its delay and this.
const DELAY_MARGIN_SECONDS: f64 = 60.0;

pub(super) fn judge(settings: &Postgres, statistics: &Statistics, target_name: TargetName) -> Vec<Finding> {
    let Statistics { overview, standby, replicas, slots, failing_archiver, stopped_subscriptions, .. } = statistics;
    let replication = target_name.about("replication");
    let mut findings =
        [
            each_row(replication, standby, |row, subject| Some(settings.standby(row, subject))),
            each_row(replication, replicas, |row, subject| settings.replica(row, subject)),
            each_row(target_name.about("slots"), slots, |row, subject| settings.slot(row, subject)),
            each_row(target_name.about("archive"), failing_archiver, |row, subject| {
                settings.failing_archiver(row, subject)
            }),
            each_row(target_name.about("subscriptions"), stopped_subscriptions, |row, subject| {
                Some(subject.is(
                    Status::Bad,
                    format!("the subscription {} is enabled, and has no worker", row.text("subname")?),
                ))
            }),
        ]
        .concat();
    if overview.is("is_replica") && overview.is("is_aurora") {
        findings
            .push(replication.is(Status::Ok, "it is an Aurora reader, which is sent no WAL; its lag is not measured"));
    }
    if let Ok(replicas) = replicas
        && !overview.is("is_replica")
    {
        findings.extend(synchronous(overview, replicas, target_name.about("synchronous")));
    }
    findings
}

fn synchronous(overview: &Row, replicas: &[Row], subject: Subject) -> Option<Finding> {
    let needed = standbys_needed(overview.raw("synchronous_names")?)?;
    if !overview.is("has_grant") {
        return Some(subject.unmeasured(NO_GRANT));
    }
    let present = replicas.iter().filter(|row| matches!(row.raw("sync_state"), Some("sync" | "quorum"))).count();
    let waiting = overview.number("waiting_commits").unwrap_or_default();
    let message = format!("synchronous standbys: {present}, and it needs {needed}");
    let finding = if present >= needed {
        subject.is(Status::Ok, message)
    } else if waiting == 0.0 && matches!(overview.raw("synchronous_commit"), Some("off" | "local")) {
        subject.is(Status::Warn, format!("{message}; a commit that asks for them would hang"))
    } else {
        subject.is(Status::Bad, format!("{message}, so commits hang; {waiting} wait now"))
    };
    Some(finding.with_value(present as f64, "standbys"))
}

/// Reads `synchronous_standby_names`, which is `[FIRST|ANY] N (names)`, or bare names of which one is needed.
fn standbys_needed(names: &str) -> Option<usize> {
    let lower = names.trim().to_lowercase();
    let count = lower.split_once('(').and_then(|(head, _)| {
        head.strip_prefix("first").or(head.strip_prefix("any")).unwrap_or(head).trim().parse().ok()
    });
    (!lower.is_empty()).then_some(count.unwrap_or(1))
}

/// Where in the WAL a segment begins. Its name is its timeline, the upper half of its position, and its number within
/// that half, each as eight hexadecimal digits.
fn segment_start(name: &str, segment_bytes: f64) -> Option<f64> {
    let part = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok().map(f64::from);
    Some(part(8)? * 2f64.powi(32) + part(16)? * segment_bytes)
}

impl Postgres {
    fn behind(&self, who: &str, lag: f64, subject: Subject) -> Finding {
        let thresholds = Thresholds::rising("bytes", self.lag_warn_bytes as f64, self.lag_crit_bytes as f64);
        subject.measures(lag.max(0.0), thresholds, format!("{who} is {} behind", show_amount(lag.max(0.0), "bytes")))
    }

    fn standby(&self, row: &Row, subject: Subject) -> Finding {
        if row.raw("pid").is_none() {
            return self.standby_without_stream(row, subject);
        }
        let Some(state) = row.text("status") else { return subject.unmeasured(NO_GRANT) };
        let delay = row.number("delay_seconds").and_then(unless_zero);
        let is_on_time =
            delay.zip(row.number("replay_age_seconds")).is_some_and(|(delay, age)| age <= delay + DELAY_MARGIN_SECONDS);
        let (who, lag) = if row.is("is_paused") {
            ("its replay is paused, and", "lag")
        } else if row.is("is_delaying") || is_on_time {
            ("it delays its replay on purpose, and its copy of the WAL", "unreceived")
        } else {
            ("its replay", "lag")
        };
        let measured = row.number(lag).map(|lag| self.behind(who, lag, subject));
        let measured = measured.filter(|finding| state == "streaming" || !finding.is_ok());
        measured.unwrap_or_else(|| subject.is(Status::Warn, format!("it is not in step yet; its state is {state}")))
    }

    /// The role may not read primary_conninfo, which can hold a password. But a standby has a received position only
    /// once it has tried to stream, so one without was not meant to, or has not got so far.
    fn standby_without_stream(&self, row: &Row, subject: Subject) -> Finding {
        // Before version 12 the server does not show whether it has a restore_command.
        let may_have_archive = row.raw("has_archive") != Some("f");
        match row.number("replayed_past_stream") {
            None if row.is("is_paused") => subject.is(Status::Warn, "its replay is paused"),
            None if may_have_archive => self.fed_from_archive(row, subject),
            None if row.is("is_delaying") => subject.is(
                Status::Ok,
                "it delays its replay on purpose, and will stream once it has replayed the WAL that it has",
            ),
            Some(bytes) if bytes > 0.0 && row.is("has_archive") => {
                subject.is(Status::Warn, "it is not streaming from any server, and has fallen back on the archive")
            }
            _ => subject.is(Status::Bad, "it is a replica, and is not streaming from any server"),
        }
    }

    fn fed_from_archive(&self, row: &Row, subject: Subject) -> Finding {
        let Some(age) = row.number("replay_age_seconds") else {
            return subject.is(Status::Ok, "it is fed from the archive, and has replayed no commit since it started");
        };
        let late = (age - row.number("delay_seconds").unwrap_or_default()).max(0.0).round();
        let message = format!(
            "it is fed from the archive, and its last commit is {} old",
            show_amount(age.max(0.0).round(), "seconds")
        );
        subject.measures(
            late,
            Thresholds::rising("seconds", unless_zero(self.archive_replay_warn_seconds), None),
            message,
        )
    }

    /// Only what a replica has received counts here, since its primary cannot tell a delay on purpose from a fault.
    fn replica(&self, row: &Row, subject: Subject) -> Option<Finding> {
        match row.raw("state") {
            None => Some(subject.unmeasured(NO_GRANT)),
            Some("streaming" | "catchup") => {
                let who = format!("the replica {}", row.text("name").unwrap_or_default());
                Some(self.behind(&who, row.number("lag")?, subject))
            }
            // It is a backup, or a subscriber's first copy of a table.
            Some(_) => None,
        }
    }

    fn held_wal(&self) -> Thresholds {
        Thresholds::rising("bytes", self.slot_warn_bytes as f64, self.slot_crit_bytes as f64)
    }

    fn slot(&self, row: &Row, subject: Subject) -> Option<Finding> {
        let name = row.text("slot_name")?;
        if row.raw("wal_status") == Some("lost") || row.is("is_conflicting") || row.raw("invalidation_reason").is_some()
        {
            return Some(subject.is(Status::Bad, format!("the slot {name} has lost WAL or rows that it needs")));
        }
        let (held, kind) = (row.number("held")?.max(0.0), if row.is("active") { "active" } else { "inactive" });
        let message = format!("the {kind} slot {name} holds back {} of WAL", show_amount(held, "bytes"));
        let measured = subject.measures(held, self.held_wal(), &message);
        Some(match measured.is_ok() && row.raw("wal_status") == Some("unreserved") {
            true => subject
                .is(Status::Warn, format!("{message}, and will lose it at the next checkpoint"))
                .with_value(held, "bytes"),
            false => measured,
        })
    }

    fn failing_archiver(&self, row: &Row, subject: Subject) -> Option<Finding> {
        let file = row.text("last_failed_wal")?;
        let start = row.number("segment_bytes").and_then(|bytes| segment_start(row.raw("last_failed_wal")?, bytes));
        let Some(held) = row.number("wal_end").zip(start).map(|(end, start)| (end - start).max(0.0)) else {
            return Some(subject.is(Status::Warn, format!("it fails to archive {file}")));
        };
        let message = format!("it fails to archive {file}, which holds back {} of WAL", show_amount(held, "bytes"));
        let status = if held >= self.slot_crit_bytes as f64 { Status::Bad } else { Status::Warn };
        Some(subject.is(status, message).with_value(held, "bytes"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_synchronous_standby_names_gives_its_count() {
        let forms = ["", " ", "a, b", "*", "2 (a, b)", "FIRST 3(a,b,c)", "Any 2 (*)", "\"any 2 (a)\"", "7"];
        assert_eq!(
            forms.map(standbys_needed),
            [None, None, Some(1), Some(1), Some(2), Some(3), Some(2), Some(1), Some(1)]
        );
    }

    #[test]
    fn a_segments_name_gives_its_position() {
        assert_eq!(segment_start("0000000700000002000000A1", 16_777_216.0), Some(0x2_A100_0000_u64 as f64));
        assert_eq!(segment_start("00000007.history", 16_777_216.0), None);
    }
}
