//! A service module's targets, and what findings call them.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Address, Finding, Subject, Thresholds, Unmeasured, percent, unless_zero};
use crate::config::conform::VARIABLE;
use crate::host::rounded;

pub trait Identify {
    fn identity(&self) -> Identity;
}

/// What may be shown of a target. Nothing in it is secret.
pub struct Identity {
    /// The name that the config or the inventory gives it.
    pub name: Option<String>,
    /// What findings call it if it has no name.
    pub label: String,
    pub host: String,
    pub port: Option<u16>,
}

impl Identity {
    pub fn at(address: &Address, name: Option<&String>) -> Self {
        let name = name.filter(|name| !name.is_empty()).cloned();
        Self { name, label: address.to_string(), host: address.host.clone(), port: address.port }
    }

    pub fn of_socket(path: &Path, name: Option<&String>) -> Self {
        Self { label: path.display().to_string(), ..Self::at(&Address { host: "localhost".into(), port: None }, name) }
    }
}

/// A target that is only a host and a port.
pub struct Endpoint {
    pub address: Address,
    /// The inventory's name for it, where that is not its address.
    pub alias: Option<String>,
    pub is_discovered: bool,
}

impl Endpoint {
    /// The targets that the config lists. `port` is for those that give none.
    pub fn all(addresses: &[Address], port: u16) -> Vec<Self> {
        addresses
            .iter()
            .map(|address| Self { address: address.or_port(port), alias: None, is_discovered: false })
            .collect()
    }
}

impl Identify for Endpoint {
    fn identity(&self) -> Identity {
        Identity::at(&self.address, self.alias.as_ref())
    }
}

// The keys that a database's target takes beside its `dsn`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct DatabaseTarget {
    /// What findings call it. Without one, its host and port.
    pub name: Option<String>,
    /// The environment variable that holds the password.
    #[schemars(extend("format" = VARIABLE))]
    pub password_env: Option<String>,
}

/// The error does not repeat the variable's name, since people write the password itself there by mistake.
pub fn password_from(variable: Option<&String>) -> Result<Option<String>, Unmeasured> {
    let unset = |_| Unmeasured("the variable that password_env names is not set".into());
    variable.filter(|name| !name.is_empty()).map(|name| std::env::var(name).map_err(unset)).transpose()
}

/// What findings call a target. It also makes the findings that several modules give alike.
#[derive(Clone, Copy)]
pub struct TargetName<'a>(pub &'a str);

impl<'a> TargetName<'a> {
    pub fn about(self, aspect: &'static str) -> Subject<'a> {
        Subject(self.0, aspect)
    }

    /// Says that `what` happened within `took`. A `max_latency_ms` of zero sets no limit.
    pub fn latency(self, aspect: &'static str, what: &str, took: Duration, max_latency_ms: Option<u32>) -> Finding {
        let milliseconds = rounded(took.as_secs_f64() * 1e3, 1);
        let thresholds = Thresholds::rising("milliseconds", max_latency_ms.map(f64::from).and_then(unless_zero), None);
        self.about(aspect).measures(milliseconds, thresholds, format!("{what} in {milliseconds} ms"))
    }

    pub fn connections(self, used: Option<f64>, most: Option<f64>, warn_pct: f64) -> Finding {
        let subject = self.about("connections");
        match used.zip(most).and_then(|(used, most)| Some((used, most, percent(used, most)?))) {
            Some((used, most, share)) => {
                let message = format!("{used} of {most} connections are in use, {share}%");
                subject.measures(share, Thresholds::rising("percent", warn_pct, None), message)
            }
            None => subject.unmeasured("the server does not give its count and its limit"),
        }
    }
}
