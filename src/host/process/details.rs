//! What is read only when one process is looked at closely.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Process, Stat};
use crate::host::{Host, ReadError, field_value};
use crate::text::redact;

#[derive(Serialize, JsonSchema)]
pub struct Details {
    pub working_directory: Option<String>,
    /// Its AppArmor profile or SELinux context.
    pub security_label: Option<String>,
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
    pub fn executable(&self, host: &Host) -> Option<String> {
        self.link(host, "executable", "exe")
    }

    /// Kernel threads and zombies have no such link.
    fn link(&self, host: &Host, what: &str, name: &str) -> Option<String> {
        match host.link(self.path(name)) {
            Err(error) if error.is_missing() && self.stat().virtual_bytes == 0 => None,
            result => self.known(host, what, result).map(|path| redact::text(&path.to_string_lossy()).into_owned()),
        }
    }

    pub fn details(&self, host: &Host) -> Details {
        let number = |name| self.known(host, name, host.parsed(self.path(name), |text| text.parse().ok()));
        // Without a security module the file cannot be read, or says one of these.
        let is_label = |label: &String| !matches!(label.as_str(), "" | "unconfined" | "kernel");
        Details {
            working_directory: self.link(host, "working_directory", "cwd"),
            security_label: host.text(self.path("attr/current")).ok().filter(is_label),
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
