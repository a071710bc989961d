//! The health checks: one file for each module, and the registry that every list of them is made from.

pub mod signs;

mod config;
mod coverage;
mod engine;
mod expect;
mod explain;
mod kit;
mod report;
mod rules;
mod runner;
mod served_certificates;
mod validation;

use std::sync::LazyLock;

pub use config::{Labels, reference as config_reference};
pub use coverage::NotCovered;
pub use engine::{CONFIG_CHECK, Checks, Node};
pub use expect::{Queried, TableQuery};
pub use explain::{Explanation, Key, explain};
#[cfg(test)]
pub use kit::Subject;
pub use kit::certificate_chain::{Authorities, Certificate as ChainCertificate};
pub use kit::handshake_budget::save as save_handshakes;
pub use kit::sessions::{SESSION_STATES, Session as DatabaseSession};
pub use kit::tls_refusal::in_words as refusal_in_words;
pub use kit::{DiscoveryError, Finding, Listing, Module, keep_handshakes_in, percent, rows_where};
pub use report::Report;
pub use rules::Silence;
pub use runner::{Runner, Wanted};
pub use served_certificates::{Served, served_certificates};
pub use validation::{DaemonUser, Validation, Validator};

use crate::text::suggest;

/// Declares each module's file in `host/` or `service/`, and lists the module.
macro_rules! modules {
    (host { $($host:ident::$host_type:ident,)+ } service { $($service:ident::$service_type:ident,)+ }) => {
        mod host {
            $(pub mod $host;)+
        }
        mod service {
            $(pub mod $service;)+
        }
        static REGISTRY: LazyLock<Vec<Module>> = LazyLock::new(|| {
            vec![$(Module::host::<host::$host::$host_type>(),)+ $(Module::service::<service::$service::$service_type>(),)+ Module::expect()]
        });
    };
}

modules! {
    host {
        disk::Disk,
        memory::Memory,
        cpu::Cpu,
        units::Units,
        drives::Drives,
        raid::Raid,
        zfs::Zfs,
        btrfs::Btrfs,
        bonding::Bonding,
        sensors::Sensors,
        kernel::Kernel,
        limits::Limits,
        saturation::Saturation,
        locks::Locks,
        clock::Clock,
        signs::Signs,
    }
    service {
        certs::Certs,
        http::Http,
        tcp::Tcp,
        dns::Dns,
        ntp::Ntp,
        postgres::Postgres,
        mysql::Mysql,
        redis::Redis,
    }
}

pub fn registry() -> &'static [Module] {
    &REGISTRY
}

pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    registry().iter().map(|module| module.about.name)
}

/// The module of this name, or else a message with the nearest name.
pub fn find(name: &str) -> Result<&'static Module, String> {
    let found = registry().iter().find(|module| module.about.name.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| suggest::unknown("module", name, names()))
}

/// Refuses a `module` argument that names no module. The module need not be configured.
pub fn check_name(module: Option<&str>) -> Result<(), String> {
    chosen(module).map_or(Ok(()), |name| find(&name).map(drop))
}

/// The one module that a `module` argument names, or `None` for all of them.
fn chosen(module: Option<&str>) -> Option<String> {
    module.map(|name| name.trim().to_lowercase()).filter(|name| !matches!(name.as_str(), "" | "all"))
}
