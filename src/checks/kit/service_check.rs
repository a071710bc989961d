//! What a service module implements. Its targets come from the config alone, never from a caller.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::sessions::{self, Sessions};
use super::{
    About, Discoverer, Finding, Identify, Identity, Listing, Network, ProbeError, RetryPolicy, ServiceRun, Settings,
    Sheet, TargetName, Unmeasured, attempts, listing, sanitize,
};

/// A module that asks other servers. `self` is its settings.
pub trait ServiceCheck: Settings {
    const ABOUT: &'static About;
    const ACCESS: Access = Access { needs: "A route to each target. No credentials.", grant: None };
    /// Set this, and write `sessions`, if its targets are databases.
    const HAS_SESSIONS: bool = false;
    type Target: Identify;
    /// What all its targets share, such as TLS settings that are loaded from files.
    type Prepared: Send + 'static;
    type Snapshot;

    /// The targets that are written out in the config.
    fn targets(&self) -> Vec<Self::Target>;

    /// How further targets are found, if the module takes the keys of discovery.
    fn discovery(&self) -> Option<Discoverer<'_, Self::Target>> {
        None
    }

    /// Runs once before the targets are asked. It may block.
    fn prepare(&self) -> Result<Self::Prepared, Unmeasured>;

    /// Asks one target. It must not block, and is dropped at the attempt's deadline.
    async fn observe(
        &self,
        prepared: &Self::Prepared,
        target: &Self::Target,
        attempt: Attempt<'_>,
    ) -> Result<Self::Snapshot, ProbeError>;

    /// Lists one database's sessions, under the same rules as `observe`.
    async fn sessions(&self, _: &Self::Prepared, _: &Self::Target, _: Attempt<'_>) -> Result<Sessions, ProbeError> {
        Ok(Sessions::default())
    }

    /// Compares the snapshot with the settings. It asks no server, and does not read the clock.
    fn judge(&self, snapshot: &Self::Snapshot, target: &Self::Target, target_name: TargetName) -> Vec<Finding>;
}

/// What a module needs of the servers that it asks.
#[derive(Clone, Copy)]
pub struct Access {
    /// The least access that it works with.
    pub needs: &'static str,
    /// Statements that grant just that, to paste into the server's own client.
    pub grant: Option<&'static str>,
}

/// One try at one target.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub network: &'a Network,
    pub deadline: tokio::time::Instant,
}

/// A [`ServiceCheck`] without its types, as the runner holds it.
pub trait AnyServiceCheck: Send + Sync {
    /// What would keep the module from measuring, as far as files can tell. It may block.
    fn advice(&self) -> Vec<String>;

    fn list(self: Arc<Self>, run: &ServiceRun, discovers: bool) -> LocalBoxFuture<'_, Listing>;

    fn probe_all(self: Arc<Self>, run: &ServiceRun, retry_policy: RetryPolicy, sheet: Sheet) -> LocalBoxFuture<'_, ()>;

    /// See [`sessions::of`]. A module that asks no databases has no targets here.
    fn sessions<'a>(
        self: Arc<Self>,
        run: &'a ServiceRun,
        only: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Vec<(String, Option<Sessions>)>>;
}

impl<S: ServiceCheck> AnyServiceCheck for S {
    fn advice(&self) -> Vec<String> {
        let discovery = self.discovery().map(|discoverer| discoverer.settings).filter(|discovery| discovery.is_set());
        let mut advice = Vec::new();
        if self.targets().is_empty() && discovery.is_none() {
            advice.push("it has no targets".to_owned());
        }
        let mut names = HashSet::new();
        for Identity { name, label, .. } in self.targets().iter().map(Identify::identity) {
            let name = name.unwrap_or(label);
            if !names.insert(name.clone()) {
                let name = sanitize(&name);
                advice
                    .push(format!("findings tell its targets called {name} apart only by their order; name each one"));
            }
        }
        advice.dedup();
        advice.extend(self.prepare().err().map(|why| why.0));
        let inventory = discovery.map(|discovery| discovery.inventory()).unwrap_or_default();
        advice.extend(inventory.into_iter().filter_map(Result::err).map(|failure| failure.why));
        advice
    }

    fn list(self: Arc<Self>, run: &ServiceRun, discovers: bool) -> LocalBoxFuture<'_, Listing> {
        async move { listing::of(&*self, run, discovers).await }.boxed_local()
    }

    fn probe_all(self: Arc<Self>, run: &ServiceRun, retry_policy: RetryPolicy, sheet: Sheet) -> LocalBoxFuture<'_, ()> {
        attempts::probe_all(self, run, retry_policy, sheet).boxed_local()
    }

    fn sessions<'a>(
        self: Arc<Self>,
        run: &'a ServiceRun,
        only: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Vec<(String, Option<Sessions>)>> {
        async move { if S::HAS_SESSIONS { sessions::of(self, run, only).await } else { Vec::new() } }.boxed_local()
    }
}
