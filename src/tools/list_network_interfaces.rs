use super::kit::{About, Column, Listing, NoArguments, TableTool, column, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::interface::{self, Interface as Row};
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};

pub struct ListNetworkInterfaces;

impl TableTool for ListNetworkInterfaces {
    const ABOUT: &'static About = &About {
        name: "list_network_interfaces",
        title: "Network interfaces",
        description: "Network interfaces with addresses and counters since boot, physical ones first. Use it for a \
            link that is down, a missing address, or errors and drops.",
        source: &sources::NETWORK,
        example: r#"{"where": ["state = up"], "fields": ["name", "addresses", "speed_mbps"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ranked("kind", &["physical", "*", "veth"])];
    const IDENTITY: &'static [&'static str] = &["name"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        let mut columns = vec![
            column("name", "", |i: &Row| i.name.clone()).lean(),
            column("state", "Loopback and tunnels work while unknown.", |i: &Row| i.state.clone())
                .one_of(&interface::STATES)
                .lean(),
            column("addresses", "With their prefix lengths.", |i: &Row| i.addresses.clone())
                .compared_as(Kind::Address)
                .lean(),
            column("mac", "", |i: &Row| i.mac.clone()).lean(),
            column("mtu", "", |i: &Row| i.mtu).lean(),
            costly("speed_mbps", "Absent if the link is down or the driver does not know.", Row::speed_mbps),
            costly("driver", "", Row::driver),
            column("kind", "physical, loopback, bond, bridge, vlan, veth and so on.", |i: &Row| i.kind.clone()),
            column("master", "The bond or bridge that it belongs to.", |i: &Row| i.master.clone()),
            column("admin_up", "True with state down means no carrier.", |i: &Row| i.admin_up),
            column("index", "", |i: &Row| i.index),
            costly("bond_members", "Those that are up.", |i: &Row, host| i.bond_members(host, true)),
            costly("bond_members_down", "", |i: &Row, host| {
                i.bond_members(host, false).filter(|down| !down.is_empty())
            }),
        ];
        columns.extend(queue_columns());
        columns.extend(interface::COUNTERS.into_iter().enumerate().map(|(at, name)| {
            let counter = column(name, "", move |i: &Row| i.counters[at]);
            if name.ends_with("packets") { counter } else { counter.lean() }
        }));
        columns
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let mut interfaces = interface::list(host);
        if queue_columns().iter().any(|column| plan.uses(column.name())) {
            interface::add_queues(host, &mut interfaces);
        }
        Ok(interfaces.into())
    }
}

fn queue_columns() -> [Column<Row>; 5] {
    [
        column("qdisc", "The queueing discipline at the root.", |i: &Row| i.queues.as_ref()?.root.clone()),
        column("other_qdiscs", "Those below it, and for incoming packets.", |i: &Row| {
            Some(Vec::from_iter(i.queues.as_ref()?.others.clone())).filter(|kinds| !kinds.is_empty())
        }),
        column(
            "rate_limit_bits_per_second",
            "The lowest of tbf, htb, cake and netem. It may hold for only some traffic.",
            |i: &Row| i.queues.as_ref()?.rate_limit_bits_per_second,
        ),
        column("qdisc_drops", "Packets, since the qdisc was set.", |i: &Row| i.queues.as_ref()?.drops),
        column("qdisc_backlog_bytes", "", |i: &Row| i.queues.as_ref()?.backlog_bytes),
    ]
}
