//! What a PostgreSQL server's statistics mean. Those of its WAL are judged in `replication`.

use serde_json::json;

use super::statistics::{NO_GRANT, Row, Rows, Statistics};
use super::{Postgres, replication};
use crate::answer::Status;
use crate::checks::kit::{Finding, Subject, TargetName, Thresholds, percent, show_amount, unless_zero};

/// A coordinator ends a prepared transaction within moments, so one of this age has been forgotten.
const FORGOTTEN_PREPARED_SECONDS: f64 = 3600.0;

pub(super) fn judge(settings: &Postgres, statistics: &Statistics, target_name: TargetName) -> Vec<Finding> {
    let overview = &statistics.overview;
    let version = overview.text("version").unwrap_or_default();
    let role = if overview.is("is_replica") { "replica" } else { "primary" };
    let (connected, most) = (overview.number("connections"), overview.number("max_connections"));
    let mut findings = vec![
        target_name.about("reachability").is(Status::Ok, format!("version {version} answers, as a {role}")),
        target_name.connections(connected, most, settings.conn_warn_pct),
        settings.locks(overview, &statistics.longest_wait, target_name.about("locks")),
    ];
    findings.extend(settings.cache(overview, target_name));
    findings.extend(overview.text("corrupt_databases").map(|names| {
        target_name
            .about("checksums")
            .is(Status::Bad, format!("a page failed its checksum within the last day, in {names}"))
    }));
    findings.extend(overview.number("oldest_prepared_seconds").map(f64::round).map(|seconds| {
        let message = format!("its oldest prepared transaction has been open for {}", show_amount(seconds, "seconds"));
        target_name.about("prepared").measures(
            seconds,
            Thresholds::rising("seconds", FORGOTTEN_PREPARED_SECONDS, None),
            message,
        )
    }));
    findings.extend(replication::judge(settings, statistics, target_name));
    findings.extend(each_row(target_name.about("wraparound"), &statistics.oldest_database, |row, subject| {
        settings.wraparound(row, subject)
    }));
    findings
}

pub(super) fn each_row(
    subject: Subject,
    rows: &Rows,
    judge: impl Fn(&Row, Subject) -> Option<Finding>,
) -> Vec<Finding> {
    match rows {
        Ok(rows) => rows.iter().filter_map(|row| judge(row, subject)).collect(),
        Err(why) => vec![subject.unmeasured(why)],
    }
}

impl Postgres {
    /// The server does not say how much memory it uses, only how well its cache serves.
    fn cache(&self, overview: &Row, target_name: TargetName) -> Option<Finding> {
        let hits = overview.number("hits")?;
        let share = percent(hits, hits + overview.number("misses")?)?;
        let message = format!(
            "its {} of shared_buffers have held {share}% of the blocks that it read",
            overview.text("shared_buffers")?
        );
        Some(target_name.about("memory").measures(
            share,
            Thresholds::falling("percent", unless_zero(self.cache_hit_warn_pct), None),
            message,
        ))
    }

    /// A statement's text is never read, since it holds data.
    fn locks(&self, overview: &Row, longest_wait: &Rows, subject: Subject) -> Finding {
        let row = match longest_wait.as_deref() {
            _ if !overview.is("has_grant") => return subject.unmeasured(NO_GRANT),
            Err(why) => return subject.unmeasured(why),
            Ok([]) => {
                let limit = show_amount(self.blocked_warn_seconds, "seconds");
                return subject.is(Status::Ok, format!("no statement has waited {limit} for a lock"));
            }
            Ok([row, ..]) => row,
        };
        let text = |column| row.text(column).filter(|text| !text.is_empty());
        let holder = match text("holder_pid").as_deref() {
            None => String::new(),
            Some("0") => ", behind a prepared transaction".to_owned(),
            Some(pid) => {
                let owner = ["usename", "application_name"].into_iter().filter_map(text).collect::<Vec<_>>().join(", ");
                format!(", behind session {pid} ({owner}), which is {}", text("state").unwrap_or("running".into()))
            }
        };
        let seconds = row.number("seconds").unwrap_or_default().max(0.0).floor();
        let message = format!(
            "statements that wait for a lock: {}; the first has waited {}{holder}",
            text("waiting").unwrap_or_default(),
            show_amount(seconds, "seconds")
        );
        subject
            .measures(
                seconds,
                Thresholds::rising("seconds", self.blocked_warn_seconds, self.blocked_crit_seconds),
                message,
            )
            .with_next("list_database_sessions", json!({"target": subject.0, "limit": 10}))
    }

    fn wraparound(&self, row: &Row, subject: Subject) -> Option<Finding> {
        let age = row.number("age")?;
        let thresholds =
            Thresholds::rising("transactions", self.wraparound_warn_age as f64, self.wraparound_crit_age as f64);
        Some(subject.measures(
            age,
            thresholds,
            format!("the oldest database, {}, has an age of {age}", row.text("datname")?),
        ))
    }
}
