use fleetmind_actors::fleet::{Member, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{About, Column, Needs, TableTool, ToolError, column};
use crate::answer::Unavailable;
use crate::host::Host;
use crate::query::{Kind, Order, Plan, Scheme};

pub struct ListFleet;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The toolbox supplies these. They are not in the schema, so no caller can pass them.
    #[schemars(skip)]
    roster: Vec<Node>,
    #[schemars(skip)]
    doubts: Vec<Unavailable>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    member: Member,
    is_self: bool,
    clock_offset_seconds: Option<f64>,
}

impl From<Member> for Node {
    fn from(mut member: Member) -> Self {
        // No column shows them, and they are most of its size.
        member.peer.tools = None;
        Self { is_self: member.is_self, clock_offset_seconds: member.clock_offset_seconds, member }
    }
}

impl TableTool for ListFleet {
    const ABOUT: &'static About = &About {
        name: "list_fleet",
        title: "The fleet",
        description: "Every node that this one knows, lost ones first. Use it to see which hosts there are, and their \
            names and labels for fleet_query.",
        reads: "this node's roster",
        example: r#"{"where": ["status != alive"]}"#,
    };
    const NEEDS: Needs = Needs::Roster;
    const ORDER: &'static [Order] = &[Order::Ranked("status", &["lost", "left"])];
    const IDENTITY: &'static [&'static str] = &["node", "node_id"];
    type Arguments = Arguments;
    type Row = Node;

    fn columns() -> Vec<Column<Node>> {
        vec![
            column("node", "Its name; nodes that share one get the start of their id added.", |n: &Node| {
                n.member.peer.name().to_owned()
            })
            .lean(),
            column("node_id", "", |n: &Node| n.member.peer.node_id.clone()).lean(),
            column("advertise_url", "", |n: &Node| {
                Some(n.member.peer.advertise_url.clone()).filter(|url| !url.is_empty())
            })
            .lean(),
            column("status", "left said goodbye; lost has not been heard from.", |n: &Node| match n.member.status {
                Status::Alive => "alive",
                Status::Left => "left",
                Status::Lost | Status::Unconfirmed => "lost",
            })
            .one_of(&["alive", "left", "lost"])
            .lean(),
            column("self", "The node that answers.", |n: &Node| n.is_self).lean(),
            column("labels", "Each as key=value.", |n: &Node| {
                n.member.peer.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>()
            })
            .lean(),
            column("version", "", |n: &Node| n.member.peer.version.clone())
                .compared_as(Kind::Version(Scheme::Plain))
                .lean(),
            column("last_seen_seconds", "How long ago.", |n: &Node| n.member.last_seen_seconds).lean(),
            column(
                "clock_offset_seconds",
                "How far its clock is ahead, give or take the network's delay.",
                |n: &Node| n.clock_offset_seconds,
            )
            .lean(),
            column("started_at", "When its daemon started, by its own clock.", |n: &Node| n.member.peer.joined_at),
        ]
    }

    fn rows(host: &Host, arguments: Arguments, _: &Plan) -> Result<Vec<Node>, ToolError> {
        arguments.doubts.into_iter().for_each(|doubt| host.note(doubt.what, doubt.why, doubt.fix));
        Ok(arguments.roster)
    }
}
