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
        ];
        columns.extend(interface::COUNTERS.into_iter().enumerate().map(|(at, name)| {
            let counter = column(name, "", move |i: &Row| i.counters[at]);
            if name.ends_with("packets") { counter } else { counter.lean() }
        }));
        columns
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(interface::list(host).into())
    }
}
