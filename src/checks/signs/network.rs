//! What keeps this host from reaching others.

use serde_json::json;

use super::Sign;
use crate::checks::kit::HOST;
use crate::checks::rows_where;
use crate::host::Host;
use crate::host::interface::{self, Interface};
use crate::host::network::{self, Route};

pub fn read(host: &Host) -> Vec<Sign> {
    let mut interfaces = interface::list(host);
    // Under a host root, the routes' gap says already that netlink is out of reach.
    host.without_gaps(|| interface::add_queues(host, &mut interfaces));
    let mut signs: Vec<Sign> = interfaces.iter().filter_map(link_down).collect();
    signs.extend(interfaces.iter().filter_map(shaping));
    signs.extend(of_routes(host, &interfaces));
    signs
}

/// Whether the interface has an address other than a loopback or link-local one.
fn is_in_use(interface: &Interface) -> bool {
    let has_address = interface.addresses.iter().flatten().any(|address| !address.starts_with("fe80:"));
    has_address && interface.kind.as_deref() != Some("loopback")
}

/// Bridges do not count, since a host that has only IPv6 may still have Docker's.
fn uses_ipv4(interface: &Interface) -> bool {
    let is_routable = |address: &String| !address.contains(':') && !address.starts_with("169.254.");
    !matches!(interface.kind.as_deref(), Some("loopback" | "bridge"))
        && interface.addresses.iter().flatten().any(is_routable)
}

fn link_down(link: &Interface) -> Option<Sign> {
    // A bridge with nothing attached, such as Docker's, has no carrier either.
    let is_down = matches!(link.state.as_deref(), Some("down" | "lowerlayerdown"));
    (is_down && is_in_use(link) && link.kind.as_deref() != Some("bridge")).then(|| {
        let state = if link.admin_up == Some(false) { "is set down" } else { "has no carrier" };
        let call = ("list_network_interfaces", rows_where("name", &link.name));
        Sign::culprit("link_down", &link.name, format!("{} has an address but {state}", link.name), call)
    })
}

/// netem is for tests, so on a host in service it has been forgotten. A limit counts only while packets queue behind it.
fn shaping(link: &Interface) -> Option<Sign> {
    let queues = link.queues.as_ref()?;
    let effect = match queues.rate_limit_bits_per_second.filter(|_| queues.backlog_bytes > Some(0)) {
        _ if queues.has("netem") => "netem delays or drops its packets".to_owned(),
        Some(bits) => format!("packets queue behind a limit of {} kbit/s", bits / 1000),
        None => return None,
    };
    let message = format!("on {}, {effect}; dropped so far: {}", link.name, queues.drops.unwrap_or_default());
    Some(Sign::culprit("shaping", &link.name, message, ("list_network_interfaces", rows_where("name", &link.name))))
}

fn of_routes(host: &Host, interfaces: &[Interface]) -> Vec<Sign> {
    let Some(routes) = network::routes(host, interfaces) else { return Vec::new() };
    let defaults: Vec<&Route> = routes.first.iter().filter(|route| route.is_default()).collect();
    let (mut signs, call) = (Vec::new(), || ("network_info", json!({})));
    // This is only a symptom, since some hosts have no default route on purpose.
    if defaults.is_empty() && interfaces.iter().any(is_in_use) {
        signs.push(Sign::symptom("no_default_route", HOST, "there is no default route".to_owned(), call()));
    } else if defaults.iter().all(|route| route.family != "ipv4") && interfaces.iter().any(uses_ipv4) {
        signs.push(Sign::symptom("no_default_route", HOST, "there is no IPv4 default route".to_owned(), call()));
    }
    let mut silent = network::neighbours(host, interfaces, &routes.first).map(|all| all.first).unwrap_or_default();
    silent.retain(|neighbour| neighbour.is_silent() && defaults.iter().any(|route| neighbour.is_gateway_of(route)));
    // Many hosts live with a dead IPv6 gateway beside a sound IPv4 one.
    let names_culprit = silent.len() >= defaults.len();
    for gateway in silent {
        let message = format!("the default gateway {} does not answer", gateway.address);
        signs.push(Sign { names_culprit, ..Sign::symptom("gateway", &gateway.address.to_string(), message, call()) });
    }
    signs
}
