use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, Context, Merging, NoArguments, RecordTool, Types};
use crate::answer::{Failure, Gap};
use crate::host::network::{
    self, CappedList, Conntrack, Counters, EphemeralPorts, Neighbour, PolicyRule, Resolvers, Route,
};
use crate::host::{Host, interface, socket};
use crate::platform::sources;
use crate::query::Kind;

const ROUTES_SHOWN: usize = 30;
const RULES_SHOWN: usize = 20;
const NEIGHBOURS_SHOWN: usize = 15;

pub struct NetworkInfo;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// For IPv4 or IPv6, in any table.
    has_default_route: Option<bool>,
    route_count: Option<usize>,
    /// The first 30: default routes, then those that deliver nothing.
    routes: Option<Vec<Route>>,
    /// The first 20 rules that choose a table, without the three that every host has.
    policy_rules: Option<Vec<PolicyRule>>,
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
        source: &sources::NETWORK,
        example: "{}",
    };
    const TYPES: Types = &[("resolvers", Kind::Address), ("upstream_resolvers", Kind::Address)];
    type Request = NoArguments;
    type Output = Output;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["routes", "policy_rules", "neighbours"] }
    }

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Output, Failure> {
        context.read(read).await
    }
}

fn read(host: &Host) -> Output {
    let interfaces = interface::list(host);
    let routes = network::routes(host, &interfaces);
    let neighbours = network::neighbours(host, &interfaces, routes.as_ref().map_or(&[], |routes| &routes.first));
    Output {
        has_default_route: routes.as_ref().map(|routes| routes.first.iter().any(Route::is_default)),
        route_count: routes.as_ref().map(|routes| routes.count),
        routes: routes.map(|routes| shown(host, routes, ROUTES_SHOWN, "routes")),
        policy_rules: network::policy_rules(host).map(|rules| shown(host, rules, RULES_SHOWN, "policy rules")),
        resolvers: network::resolvers(host),
        neighbour_count: neighbours.as_ref().map(|neighbours| neighbours.count),
        neighbours: neighbours.map(|neighbours| shown(host, neighbours, NEIGHBOURS_SHOWN, "neighbours")),
        conntrack: network::conntrack(host),
        ephemeral_ports: network::ephemeral_ports(host, &socket::list(host)),
        counters: network::counters(host),
    }
}

fn shown<T>(host: &Host, CappedList { mut first, count }: CappedList<T>, most: usize, plural: &str) -> Vec<T> {
    if count > most {
        host.note(
            Gap::for_size(format!("{} more {plural}", count - most), "list them with ip on the host")
                .in_general(format!("more {plural}")),
        );
    }
    first.truncate(most);
    first
}
