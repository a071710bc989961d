use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{About, AwaitedTool, Context, Merging, ToolError};
use crate::answer::Unavailable;
use crate::checks::{self, DiscoveryError, Listing};
use crate::query::Order;
use crate::workers::Failure;

pub struct CheckTargets;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    module: Option<String>,
    /// Include inventories and SRV records; default true
    discover: Option<bool>,
}

impl AwaitedTool for CheckTargets {
    const ABOUT: &'static About = &About {
        name: "check_targets",
        title: "Check targets",
        description: "The hosts that the service checks would ask. It asks none of them.",
        reads: "the config file, inventories, SRV records",
        example: r#"{"discover": false}"#,
    };
    const MERGING: Merging = Merging::Each("targets", &[Order::Ascending("module"), Order::Ascending("host")]);
    type Arguments = Arguments;
    type Output = Listing;

    fn notes_for_merge(listing: &Listing) -> Vec<Unavailable> {
        let note = |DiscoveryError { module, source, error }: &DiscoveryError| {
            Unavailable::new(format!("the targets of {module} from {source}"), error, "correct it on that node")
        };
        listing.discovery_errors.iter().map(note).collect()
    }

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        checks::check_name(arguments.module.as_deref()).map_err(ToolError)
    }

    async fn run(context: Context<'_>, arguments: Arguments) -> Result<Listing, Failure> {
        context.runner().targets(arguments.module.as_deref(), arguments.discover.unwrap_or(true)).await
    }
}
