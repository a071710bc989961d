//! Lists the targets by host and port alone. Nothing else of a DSN or a URL is shown.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Identify, Identity, ServiceCheck, ServiceRun, discovery};
use crate::text::redact;

#[derive(Default, Serialize, JsonSchema)]
pub struct Listing {
    pub count: usize,
    pub targets: Vec<Listed>,
    /// Sources whose targets are not in the list.
    pub discovery_errors: Vec<DiscoveryError>,
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    pub module: &'static str,
    /// If the config gives it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// config, ansible_inventory or dns_srv.
    pub source: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct DiscoveryError {
    pub module: &'static str,
    /// The inventory's path, or the record's name.
    pub source: String,
    pub error: String,
}

pub(super) async fn of<S: ServiceCheck>(service: &S, run: &ServiceRun, discovers: bool) -> Listing {
    let module = S::ABOUT.name;
    let (discovered, failures) = if discovers { discovery::discover(service, run).await } else { Default::default() };
    let listed = |(target, source): (S::Target, _)| {
        let Identity { name, host, port, .. } = target.identity();
        Listed { module, name: name.map(|name| redact::text(&name).into_owned()), host, port, source }
    };
    let targets: Vec<_> =
        service.targets().into_iter().map(|target| (target, "config")).chain(discovered).map(listed).collect();
    let errors =
        failures.into_iter().map(|failure| DiscoveryError { module, source: failure.source, error: failure.why });
    Listing { count: targets.len(), targets, discovery_errors: errors.collect() }
}

impl Listing {
    pub(super) fn joined(parts: Vec<Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.count += part.count;
            all.targets.extend(part.targets);
            all.discovery_errors.extend(part.discovery_errors);
            all
        })
    }
}
