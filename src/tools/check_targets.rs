use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool};
use crate::answer::{Failure, Gap, ToolError};
use crate::checks::{self, DiscoveryError, Listing};
use crate::platform::sources;
use crate::query::Order;

pub struct CheckTargets;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    module: Option<String>,
    /// Include inventories and SRV records; default true
    discover: Option<bool>,
}

impl kit::Request for Arguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        checks::check_name(arguments.module.as_deref()).map_err(ToolError)?;
        Ok(arguments)
    }
}

impl RecordTool for CheckTargets {
    const ABOUT: &'static About = &About {
        name: "check_targets",
        title: "Check targets",
        description: "The hosts that the service checks would ask. It asks none of them.",
        source: &sources::CONFIG,
        example: r#"{"discover": false}"#,
    };
    const PAGED_LIST: Option<&str> = Some("targets");
    type Request = Arguments;
    type Output = Listing;

    fn beside_rows(listing: &Listing) -> BesideRows {
        let gap = |DiscoveryError { module, source, error }: &DiscoveryError| {
            Gap::failed(format!("the targets of {module} from {source}"), error, "correct it on that node")
        };
        BesideRows { gaps: listing.discovery_errors.iter().map(gap).collect(), ..BesideRows::default() }
    }

    fn merging(_: &Arguments) -> Merging {
        Merging::Each("targets", &[Order::Ascending("module"), Order::Ascending("host")])
    }

    async fn run(context: &Context<'_>, arguments: Arguments) -> Result<Listing, Failure> {
        context.checks().targets(arguments.module.as_deref(), arguments.discover.unwrap_or(true)).await
    }
}
