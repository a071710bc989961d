use fleetmind_actors::fleet::{Cut, Status};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::kit::{self, About, Column, Context, Listing, NoArguments, Reach, TableTool, Uses, column, schema};
use crate::answer::{Failure, ToolError};
use crate::fleet::ROSTER_TIMEOUT;
use crate::fleet::expected::ExpectedNode;
use crate::host::Host;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan, Scheme};

pub struct ListFleet;

/// The tool has no arguments. `fetch` fills in the roster.
pub struct Request {
    roster: Vec<ExpectedNode>,
    is_cut_off: bool,
}

impl kit::Request for Request {
    type Arguments = NoArguments;

    fn parse(_: NoArguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { roster: Vec::new(), is_cut_off: false })
    }
}

#[derive(Serialize, JsonSchema)]
struct Heading {
    /// This node can reach no other, so the roster may lack some, and their statuses may be old.
    cut_off: Option<bool>,
    /// How many nodes are lost, on whichever page they are. It is left out if none is.
    lost_count: Option<usize>,
    /// The same for the nodes that have left.
    left_count: Option<usize>,
}

fn status(node: &ExpectedNode) -> &'static str {
    match node.member.status {
        Status::Alive => "alive",
        Status::Left => "left",
        Status::Lost | Status::Unconfirmed => "lost",
    }
}

impl TableTool for ListFleet {
    const ABOUT: &'static About = &About {
        name: "list_fleet",
        title: "The fleet",
        description: "Every node that this one knows, the living first. Their names and labels are for fleet_query.",
        source: &sources::FLEET,
        example: r#"{"where": ["status != alive"]}"#,
    };
    const REACH: Reach = Reach::Roster;
    const ORDER: &'static [Order] = &[Order::Ranked("status", &["alive", "lost", "left"])];
    const IDENTITY: &'static [&'static str] = &["node", "node_id"];
    type Request = Request;
    type Row = ExpectedNode;

    fn columns() -> Vec<Column<ExpectedNode>> {
        vec![
            column("node", "Its name; nodes that share one get the start of their id added.", |n: &ExpectedNode| {
                n.member.peer.name().to_owned()
            })
            .lean(),
            column("node_id", "", |n: &ExpectedNode| n.member.peer.node_id.clone()).lean(),
            column("advertise_url", "", |n: &ExpectedNode| {
                Some(n.member.peer.advertise_url.clone()).filter(|url| !url.is_empty())
            })
            .lean(),
            column("status", "left said goodbye; lost has not been heard from.", status)
                .one_of(&["alive", "left", "lost"])
                .lean(),
            column("self", "The node that answers.", |n: &ExpectedNode| n.member.is_self).lean(),
            column("labels", "Each as key=value.", |n: &ExpectedNode| {
                n.member.peer.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>()
            })
            .lean(),
            column("version", "", |n: &ExpectedNode| n.member.peer.version.clone())
                .compared_as(Kind::Version(Scheme::Plain))
                .lean(),
            column("last_seen_seconds", "How long ago.", |n: &ExpectedNode| n.member.last_seen_seconds).lean(),
            column(
                "clock_offset_seconds",
                "How far its clock is ahead, give or take the network's delay.",
                |n: &ExpectedNode| n.member.clock_offset_seconds,
            )
            .lean(),
            column("silenced", "A silence covers its absence.", |n: &ExpectedNode| n.absence_silenced_by.is_some())
                .lean(),
            column("ephemeral", "It is forgotten once it has gone.", |n: &ExpectedNode| n.member.peer.ephemeral).lean(),
            column(
                "cut",
                "In a mesh: outbound if the answering node cannot dial it, inbound if it cannot dial that one.",
                |n: &ExpectedNode| n.member.cut.map(|cut| if cut == Cut::Outbound { "outbound" } else { "inbound" }),
            )
            .one_of(&["outbound", "inbound"])
            .lean(),
            column("overdue", "Gone for longer than roster_retention_seconds.", |n: &ExpectedNode| n.member.is_overdue),
            column("started_at", "When its daemon started, by its own clock.", |n: &ExpectedNode| {
                n.member.peer.joined_at
            }),
        ]
    }

    async fn fetch(context: &Context<'_>, _: Request, _: Uses<'_>) -> Result<Request, Failure> {
        let fleet = context.fleet;
        // One call to a whole fleet must not make every node gather a roster.
        if !context.is_for_a_node {
            fleet.registry.prepare_roster(ROSTER_TIMEOUT).await?;
        }
        let roster = fleet.expected_nodes().await?;
        context.note(fleet.link_gap().into_iter().chain(fleet.roster_gaps().await?));
        Ok(Request { roster, is_cut_off: fleet.is_cut_off() })
    }

    fn list(_: &Host, request: &Request, _: &Plan) -> Result<Listing<ExpectedNode>, ToolError> {
        let count = |wanted| {
            Some(request.roster.iter().filter(|node| status(node) == wanted).count()).filter(|count| *count > 0)
        };
        let heading = Heading {
            cut_off: request.is_cut_off.then_some(true),
            lost_count: count("lost"),
            left_count: count("left"),
        };
        Listing::with_head(request.roster.clone(), heading)
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
