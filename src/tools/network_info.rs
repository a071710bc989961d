use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::kit::{About, Merging, NoArguments, RecordTool, ToolError, Types};
use crate::answer::Unavailable;
use crate::host::network::{self, Conntrack, Counters, EphemeralPorts, Foremost, Neighbour, Resolvers, Route};
use crate::host::{Host, interface, socket};
use crate::query::Kind;

const ROUTES_SHOWN: usize = 30;
const NEIGHBOURS_SHOWN: usize = 15;

pub struct NetworkInfo;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Of either family, in any table.
    has_default_route: Option<bool>,
    route_count: Option<usize>,
    /// The first 30: default routes, then those that deliver nothing.
    routes: Option<Vec<Route>>,
    #[serde(flatten)]
    resolvers: Resolvers,
    neighbour_count: Option<usize>,
    /// The first 15: default gateways, then those that do not answer.
    neighbours: Option<Vec<Neighbour>>,
    /// Tracked connections. When the table is full, new ones are dropped.
    conntrack: Option<Conntrack>,
    ephemeral_ports: Option<EphemeralPorts>,
    /// Since boot. Call twice to see which are rising.
    counters: Option<Counters>,
}

impl RecordTool for NetworkInfo {
    const ABOUT: &'static About = &About {
        name: "network_info",
        title: "Routes, resolvers and network limits",
        description: "Routes, DNS resolvers, ARP and NDP neighbours, conntrack and ephemeral port use, and retransmit \
            and listen-drop counters. Use it when connections fail, time out or are slow.",
        reads: "rtnetlink or /proc/net, /etc/resolv.conf, /proc/sys/net",
        example: "{}",
    };
    const TYPES: Types = &[("resolvers", Kind::Address), ("upstream_resolvers", Kind::Address)];
    type Arguments = NoArguments;
    type Output = Output;

    fn merging(_: &Map<String, Value>) -> Merging {
        Merging::Whole { bulky: &["routes", "neighbours"] }
    }

    fn run(host: &Host, _: NoArguments) -> Result<Output, ToolError> {
        let interfaces = interface::list(host);
        let routes = network::routes(host, &interfaces);
        let neighbours = network::neighbours(host, &interfaces, routes.as_ref().map_or(&[], |routes| &routes.first));
        Ok(Output {
            has_default_route: routes.as_ref().map(|routes| routes.first.iter().any(Route::is_default)),
            route_count: routes.as_ref().map(|routes| routes.count),
            routes: routes.map(|routes| shown(host, routes, ROUTES_SHOWN, "routes")),
            resolvers: network::resolvers(host),
            neighbour_count: neighbours.as_ref().map(|neighbours| neighbours.count),
            neighbours: neighbours.map(|neighbours| shown(host, neighbours, NEIGHBOURS_SHOWN, "neighbours")),
            conntrack: network::conntrack(host),
            ephemeral_ports: network::ephemeral_ports(host, &socket::list(host)),
            counters: network::counters(host),
        })
    }
}

fn shown<T>(host: &Host, Foremost { mut first, count }: Foremost<T>, most: usize, plural: &str) -> Vec<T> {
    if count > most {
        host.note(format!("{} more {plural}", count - most), Unavailable::SIZE_BUDGET, "list them with ip on the host");
    }
    first.truncate(most);
    first
}
