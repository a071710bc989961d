//! `fleetmind targets`.

use anyhow::Result;
use clap::Args;

use super::output::TextOrJson;
use super::{check, render};
use crate::app::runtime::{self, Logging};
use crate::checks::{DiscoveryError, Listing};
use crate::config::settings::Settings;
use crate::text::printable;

#[derive(Args)]
pub struct Arguments {
    /// [default: all]
    module: Option<String>,
    /// Leave out inventories and SRV records
    #[arg(long)]
    no_discover: bool,
    #[command(flatten)]
    format: TextOrJson,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    super::stray_config::refuse(&settings.config_file)?;
    let listing = runtime::run(settings, Logging::Off, async |builder| {
        let toolbox = builder.start_alone()?;
        Ok(toolbox
            .context(check::LONGEST_RUN, None)
            .checks()
            .targets(arguments.module.as_deref(), !arguments.no_discover)
            .await?)
    })?;
    arguments.format.print(&listing, || text(&listing))
}

fn text(listing: &Listing) -> String {
    let table = match listing.count {
        0 => "No service module has a target.".to_owned(),
        _ => render::result(&serde_json::json!({"rows": listing.targets})),
    };
    let error = |DiscoveryError { module, source, error }: &DiscoveryError| {
        printable::text(&format!("Not discovered: {module}: {source}: {error}")).into_owned()
    };
    [table].into_iter().chain(listing.discovery_errors.iter().map(error)).collect::<Vec<_>>().join("\n")
}
