//! The health checks: host modules on staged faults, and service modules against real servers.

mod certificate_forms;
mod chains;
mod commands;
mod config;
mod config_changes;
mod database_sessions;
mod expect;
mod fleet;
mod host_files;
mod host_kernel_log;
mod host_live;
mod host_storage;
mod includes;
mod inventory;
mod local_listeners;
mod mysql;
mod mysql_blocking;
mod mysql_clusters;
mod mysql_logins;
mod names_and_time;
mod newer_servers;
mod one_engine;
mod postgres;
mod postgres_logins;
mod postgres_states;
mod redis;
mod redis_states;
mod resolver;
mod runner;
mod saturation;
mod schedule;
pub mod servers;
mod skill;
mod validate;
mod web;

use std::process::Command;

use crate::support::*;

/// No output may ever hold it.
const PASSWORD: &str = "Swordfish-7";

/// A config file, in a directory of its own.
struct Config(Tree);

impl Config {
    fn of(text: impl AsRef<[u8]>) -> Self {
        Self(Tree::new().file("config.yml", text))
    }

    /// Only these modules, so that the state of the machine that runs the tests plays no part.
    fn only(general: &str, modules: &str) -> Self {
        let off = host_modules().into_iter().filter(|name| !modules.contains(&format!("{name}:")));
        Self::of(format!(
            "{general}\nchecks: {{{} {modules}}}\n",
            off.map(|name| format!("{name}: false, ")).collect::<String>()
        ))
    }

    fn given_to(&self, mut command: Command) -> Command {
        command
            .env("FLEETMIND_CONFIG", self.0.path("config.yml"))
            .env("FLEETMIND_STATE_DIR", self.0.path("state"))
            .env("PW", PASSWORD)
            .env("WRONG", format!("not-{PASSWORD}"));
        command
    }

    fn command(&self) -> Command {
        self.given_to(fleetmind())
    }

    fn daemon(&self) -> Daemon {
        Daemon::spawn(self.command().env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]))
    }

    /// The exit status, and all that was printed.
    fn run(&self, arguments: &[&str]) -> (i32, String) {
        let output = self.command().args(arguments).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!printed.contains(PASSWORD), "{printed}");
        (output.status.code().unwrap(), printed)
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        let (_, printed) = self.run(&[arguments, &["--output", "json"]].concat());
        serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"))
    }

    #[track_caller]
    fn check(&self) -> Report {
        let mut command = self.command();
        command.env("FLEETMIND_CALL_TIMEOUT_SECONDS", "120");
        Report::of(command, "all")
    }
}

/// With no other module, and no other setting.
#[track_caller]
fn check(modules: &str) -> Report {
    Config::only("", modules).check()
}

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(command: Command, module: &str) -> Self {
        let report = call_with(command, "check_run", json!({"module": module, "limit": 10_000}));
        assert!(!report.to_string().contains(PASSWORD), "{report}");
        let findings = report["findings"].as_array().unwrap();
        let identity = |finding: &Value| ["check", "target", "aspect"].map(|field| finding[field].to_string());
        let identities: std::collections::HashSet<_> = findings.iter().map(identity).collect();
        assert_eq!(identities.len(), findings.len(), "two findings have one identity in {report:#}");
        Self(report)
    }

    fn findings(&self) -> &Vec<Value> {
        self.0["findings"].as_array().unwrap()
    }

    /// Those that are not OK, each as `STATUS target aspect`.
    fn faults(&self) -> Vec<String> {
        let line =
            |finding: &Value| ["status", "target", "aspect"].map(|field| finding[field].as_str().unwrap()).join(" ");
        self.findings().iter().filter(|finding| finding["status"] != "OK").map(line).collect()
    }

    /// It has findings, and exactly these are not OK.
    #[track_caller]
    fn assert_faults(&self, expected: &[&str]) -> &Self {
        assert!(!self.findings().is_empty() && self.faults() == expected, "expected {expected:?} in {:#}", self.0);
        self
    }

    #[track_caller]
    fn finding(&self, target: &str, aspect: &str) -> &Value {
        let found = self.findings().iter().find(|finding| finding["target"] == target && finding["aspect"] == aspect);
        found.unwrap_or_else(|| panic!("no {aspect} of {target} in {:#}", self.0))
    }

    #[track_caller]
    fn assert_says(&self, target: &str, aspect: &str, part: &str) -> &Self {
        assert_contains(self.finding(target, aspect)["message"].as_str().unwrap(), part);
        self
    }

    /// Makes the call that a finding suggests, whose result must hold the evidence.
    #[track_caller]
    fn assert_leads_to(&self, target: &str, aspect: &str, command: Command, evidence: &str) -> &Self {
        let next = &self.finding(target, aspect)["next"];
        assert_contains(
            call_with(command, next["tool"].as_str().unwrap(), next["arguments"].clone()).to_string(),
            evidence,
        );
        self
    }
}

/// For a fault that a server takes a moment to show.
#[track_caller]
fn eventually(expected: &[&str], check: impl Fn() -> Report) -> Report {
    let started = std::time::Instant::now();
    wait_for("the findings", || {
        let report = check();
        if started.elapsed().as_secs() > 45 {
            report.assert_faults(expected);
        }
        (report.faults() == expected).then_some(report)
    })
}
