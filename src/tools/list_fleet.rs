use fleetmind_actors::fleet::{Member, Status};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::kit::{self, About, Column, Context, Listing, NoArguments, Reach, TableTool, column, schema};
use crate::answer::{Failure, ToolError};
use crate::fleet::ROSTER_TIMEOUT;
use crate::host::Host;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan, Scheme};

pub struct ListFleet;

/// The tool has no arguments. `fetch` fills in the roster.
pub struct Request {
    roster: Vec<Member>,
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
}

impl TableTool for ListFleet {
    const ABOUT: &'static About = &About {
        name: "list_fleet",
        title: "The fleet",
        description: "Every node that this one knows, lost ones first. Use it to see which hosts there are, and their \
            names and labels for fleet_query.",
        source: &sources::FLEET,
        example: r#"{"where": ["status != alive"]}"#,
    };
    const REACH: Reach = Reach::Roster;
    const ORDER: &'static [Order] = &[Order::Ranked("status", &["lost", "left"])];
    const IDENTITY: &'static [&'static str] = &["node", "node_id"];
    type Request = Request;
    type Row = Member;

    fn columns() -> Vec<Column<Member>> {
        vec![
            column("node", "Its name; nodes that share one get the start of their id added.", |n: &Member| {
                n.peer.name().to_owned()
            })
            .lean(),
            column("node_id", "", |n: &Member| n.peer.node_id.clone()).lean(),
            column("advertise_url", "", |n: &Member| Some(n.peer.advertise_url.clone()).filter(|url| !url.is_empty()))
                .lean(),
            column("status", "left said goodbye; lost has not been heard from.", |n: &Member| match n.status {
                Status::Alive => "alive",
                Status::Left => "left",
                Status::Lost | Status::Unconfirmed => "lost",
            })
            .one_of(&["alive", "left", "lost"])
            .lean(),
            column("self", "The node that answers.", |n: &Member| n.is_self).lean(),
            column("labels", "Each as key=value.", |n: &Member| {
                n.peer.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>()
            })
            .lean(),
            column("version", "", |n: &Member| n.peer.version.clone()).compared_as(Kind::Version(Scheme::Plain)).lean(),
            column("last_seen_seconds", "How long ago.", |n: &Member| n.last_seen_seconds).lean(),
            column(
                "clock_offset_seconds",
                "How far its clock is ahead, give or take the network's delay.",
                |n: &Member| n.clock_offset_seconds,
            )
            .lean(),
            column("started_at", "When its daemon started, by its own clock.", |n: &Member| n.peer.joined_at),
        ]
    }

    async fn fetch(context: &Context<'_>, _: Request) -> Result<Request, Failure> {
        let fleet = context.fleet;
        // One call to a whole fleet must not make every node gather a roster.
        if !context.is_for_a_node {
            fleet.registry.prepare_roster(ROSTER_TIMEOUT).await?;
        }
        let roster = fleet.registry.members().await?;
        context.note(fleet.link_gap().into_iter().chain(fleet.roster_gaps().await?));
        Ok(Request { roster, is_cut_off: fleet.is_cut_off() })
    }

    fn list(_: &Host, request: &Request, _: &Plan) -> Result<Listing<Member>, ToolError> {
        Listing::with_head(request.roster.clone(), Heading { cut_off: request.is_cut_off.then_some(true) })
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
