//! The modules that ask other servers. Their targets come from the config alone, never from a caller.

pub mod certs;
pub mod dns;
pub mod http;
pub mod mysql;
pub mod ntp;
pub mod postgres;
pub mod redis;
pub mod tcp;

mod address;
mod attempts;
mod chain;
mod discovery;
mod greeting;
mod handshakes;
mod inventory;
mod listing;
mod network;
mod screen;
mod thread;
mod tls;
mod vigil;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

pub(super) use attempts::SoFar;
pub use handshakes::keep_handshakes_in;
pub use listing::{DiscoveryError, Listing};
pub(super) use thread::{Services, list, probe};

use super::Finding;
use super::config::Patience;
use super::finding::{Scale, Subject, percent, unless_zero};
use super::module::Settings;
use crate::host::rounded;
use crate::text::{redact, shorten_text};
use address::Address;
use attempts::Run;
use discovery::{Discovery, Found};
use network::Network;

const NO_CREDENTIALS: &str = "A route to each target. No credentials.";

pub trait Service: Settings {
    type Target;
    /// What its targets share, made from files.
    type Prepared: Send + 'static;

    /// Those written out in the config.
    fn targets(&self) -> Vec<Self::Target>;

    fn discovery(&self) -> Option<&Discovery> {
        None
    }

    /// `None` if it has no port.
    fn discovered(&self, _: Found) -> Option<Self::Target> {
        None
    }

    fn identify(&self, target: &Self::Target) -> Identity;

    /// It may block.
    fn prepare(&self) -> Result<Self::Prepared, Unmeasured>;

    /// An `Err` may pass, and is tried again. What will not, such as a refused password, is an ERROR finding.
    async fn probe(&self, prepared: &Self::Prepared, target: &Self::Target, attempt: Attempt<'_>) -> Probed;
}

pub type Probed = Result<Vec<Finding>, Unmeasured>;

/// Nothing in it is secret.
pub struct Identity {
    /// The one that the config gives it.
    pub name: Option<String>,
    /// What findings call it if it has no name.
    pub label: String,
    pub host: String,
    pub port: Option<u16>,
}

impl Identity {
    fn at(address: &Address, name: Option<&String>) -> Self {
        let name = name.filter(|name| !name.is_empty()).cloned();
        Self { name, label: address.to_string(), host: address.host.clone(), port: address.port }
    }

    fn of_socket(path: &std::path::Path, name: Option<&String>) -> Self {
        Self { label: path.display().to_string(), ..Self::at(&Address { host: "localhost".into(), port: None }, name) }
    }
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// The target, as findings call it.
    pub name: &'a str,
    pub network: &'a Network,
    pub deadline: tokio::time::Instant,
}

impl<'a> Attempt<'a> {
    fn about(&self, aspect: &'static str) -> Subject<'a> {
        Subject(self.name, aspect)
    }

    /// A limit of zero is none.
    fn timed(&self, aspect: &'static str, what: &str, took: Duration, max_latency_ms: Option<u32>) -> Finding {
        let milliseconds = rounded(took.as_secs_f64() * 1e3, 1);
        let scale = Scale::rising("milliseconds", max_latency_ms.map(f64::from).and_then(unless_zero), None);
        self.about(aspect).measures(milliseconds, scale, format!("{what} in {milliseconds} ms"))
    }

    fn connections(&self, used: Option<f64>, most: Option<f64>, warn_pct: f64) -> Finding {
        let subject = self.about("connections");
        match used.zip(most).and_then(|(used, most)| Some((used, most, percent(used, most)?))) {
            Some((used, most, share)) => {
                let message = format!("{used} of {most} connections are in use, {share}%");
                subject.measures(share, Scale::rising("percent", warn_pct, None), message)
            }
            None => subject.unmeasured("the server does not give its count and its limit"),
        }
    }
}

/// Why there is no measurement. It must hold no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unmeasured(pub String);

impl Unmeasured {
    /// With all of a library's chain of causes.
    fn because(what: &str, error: &(dyn Error + 'static)) -> Self {
        let mut text = what.to_owned();
        for cause in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self(quoted(&text))
    }
}

/// Text that a server sent, made fit for a message.
fn quoted(text: &str) -> String {
    let mut text = redact::text(text.trim()).into_owned();
    shorten_text(&mut text, 300);
    text
}

/// The variable's name is not repeated: people write the password itself there.
fn password_from(variable: Option<&String>) -> Result<Option<String>, Unmeasured> {
    let unset = |_| Unmeasured("the variable that password_env names is not set".into());
    variable.filter(|name| !name.is_empty()).map(|name| std::env::var(name).map_err(unset)).transpose()
}

/// Any service, as the runner sees it.
pub(super) trait AnyService: Send + Sync {
    fn name(&self) -> &'static str;

    /// What would keep it from measuring, as far as files can tell. It may block.
    fn advice(&self) -> Vec<String>;

    fn list(self: Arc<Self>, run: &Run, discovers: bool) -> LocalBoxFuture<'_, Listing>;

    fn probe_all(self: Arc<Self>, run: &Run, patience: Patience) -> LocalBoxFuture<'_, Vec<Finding>>;
}

impl<S: Service> AnyService for S {
    fn name(&self) -> &'static str {
        S::ABOUT.name
    }

    fn advice(&self) -> Vec<String> {
        let discovery = self.discovery().filter(|discovery| discovery.is_set());
        let is_idle = self.targets().is_empty() && discovery.is_none();
        let idle = is_idle.then(|| "it has no targets".to_owned());
        let inventory = discovery.map(Discovery::inventory).unwrap_or_default().into_iter().filter_map(Result::err);
        idle.into_iter()
            .chain(self.prepare().err().map(|why| why.0))
            .chain(inventory.map(|missed| missed.why))
            .collect()
    }

    fn list(self: Arc<Self>, run: &Run, discovers: bool) -> LocalBoxFuture<'_, Listing> {
        async move { listing::of(&*self, run, discovers).await }.boxed_local()
    }

    fn probe_all(self: Arc<Self>, run: &Run, patience: Patience) -> LocalBoxFuture<'_, Vec<Finding>> {
        attempts::probe_all(self, run, patience).boxed_local()
    }
}
