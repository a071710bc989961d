//! What is read only when one process is looked at closely.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Process, Stat};
use crate::host::{Host, ReadError, field_value, optional};
use crate::text::redact;

#[derive(Serialize, JsonSchema)]
pub struct Details {
    /// Ends in ` (deleted)` if the file was replaced after the process started.
    pub executable: Option<String>,
    pub working_directory: Option<String>,
    /// The kernel function that it sleeps in.
    pub waiting_in: Option<String>,
    /// The process with the highest score is killed first when memory runs out.
    pub oom_score: Option<i64>,
    pub oom_score_adj: Option<i64>,
    /// Keyed by the names in /proc/PID/limits, such as open_files.
    pub limits: Option<BTreeMap<String, Limit>>,
}

/// A bound that is left out is unlimited.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Limit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
    /// True when there is no bound at all.
    pub unlimited: Option<bool>,
    pub unit: Option<String>,
}

impl Process {
    pub fn details(&self, host: &Host) -> Details {
        // Kernel threads and zombies have neither link.
        let link = |what, name| match host.link(self.path(name)) {
            Err(error) if error.is_missing() && self.stat().virtual_bytes == 0 => None,
            result => self.known(host, what, result).map(|path| redact::text(&path.to_string_lossy()).into_owned()),
        };
        let number = |name| self.known(host, name, host.parsed(self.path(name), |text| text.parse().ok()));
        Details {
            executable: link("executable", "exe"),
            working_directory: link("working_directory", "cwd"),
            waiting_in: self
                .known(host, "waiting_in", optional(host.text(self.path("wchan"))))
                .flatten()
                .filter(|name| !matches!(name.as_str(), "" | "0")),
            oom_score: number("oom_score"),
            oom_score_adj: number("oom_score_adj"),
            limits: self.limits(host),
        }
    }

    /// Returns the soft limit, unless it is unlimited.
    pub fn open_files_limit(&self, host: &Host) -> Option<u64> {
        self.limits(host)?.get("open_files")?.soft
    }

    fn limits(&self, host: &Host) -> Option<BTreeMap<String, Limit>> {
        // The file is empty once the process is ending.
        let parse = |text: &str| Some(parse_limits(text)).filter(|limits| !limits.is_empty() || text.is_empty());
        self.known(host, "limits", host.parsed(self.path("limits"), parse)).filter(|limits| !limits.is_empty())
    }
}

/// The process that an id belongs to. Threads have a directory in /proc too, though it is not listed.
pub fn process_of_thread(host: &Host, id: u32) -> Result<u32, ReadError> {
    Stat::read(host, id)?;
    host.parsed(format!("proc/{id}/status"), |status| field_value(status, "Tgid")?.parse().ok())
}

fn parse_limits(text: &str) -> BTreeMap<String, Limit> {
    let parse_line = |line: &str| {
        let words: Vec<&str> = line.strip_prefix("Max ")?.split_whitespace().collect();
        let bounds = words.iter().position(|word| *word == "unlimited" || word.parse::<u64>().is_ok())?;
        let (soft, hard) = (words[bounds].parse().ok(), words.get(bounds + 1)?.parse().ok());
        let unit = words.get(bounds + 2).map(|unit| (*unit).to_owned());
        Some((words[..bounds].join("_"), Limit { soft, hard, unlimited: soft.is_none().then_some(true), unit }))
    };
    text.lines().filter_map(parse_line).collect()
}
