//! Health checks: one file for each module, and the one registry, config and runner that every route to them shares.

mod config;
mod explain;
mod finding;
mod host;
mod module;
mod report;
mod runner;
mod service;
mod validation;

use std::sync::LazyLock;

pub use config::reference as config_reference;
pub use explain::{Explanation, Key, explain};
pub use finding::{Finding, percent};
pub use host::rows_where;
pub use module::Module;
pub use report::Report;
pub use runner::{Checks, Runner};
pub use service::{DiscoveryError, Listing, keep_handshakes_in};
pub use validation::{Starter, Validation, validate};

use crate::text::suggest;

static REGISTRY: LazyLock<Vec<Module>> = LazyLock::new(|| {
    vec![
        Module::host::<host::disk::Disk>(),
        Module::host::<host::memory::Memory>(),
        Module::host::<host::cpu::Cpu>(),
        Module::host::<host::units::Units>(),
        Module::host::<host::raid::Raid>(),
        Module::host::<host::sensors::Sensors>(),
        Module::host::<host::kernel::Kernel>(),
        Module::host::<host::limits::Limits>(),
        Module::host::<host::clock::Clock>(),
        Module::service::<service::certs::Certs>(),
        Module::service::<service::http::Http>(),
        Module::service::<service::tcp::Tcp>(),
        Module::service::<service::dns::Dns>(),
        Module::service::<service::ntp::Ntp>(),
        Module::service::<service::postgres::Postgres>(),
        Module::service::<service::mysql::Mysql>(),
        Module::service::<service::redis::Redis>(),
    ]
});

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

/// Whether the name is any module's, configured or not.
pub fn check_name(module: Option<&str>) -> Result<(), String> {
    chosen(module).map_or(Ok(()), |name| find(&name).map(drop))
}

/// The one module that a `module` argument names, or `None` for all of them.
fn chosen(module: Option<&str>) -> Option<String> {
    module.map(|name| name.trim().to_lowercase()).filter(|name| !matches!(name.as_str(), "" | "all"))
}
