//! What keeps connections from being made, in either direction.

use serde_json::json;

use super::leads::{Leads, Urgency};
use crate::checks::rows_where;
use crate::host::Host;
use crate::host::interface::{self, Interface};
use crate::host::network::{self, Route};
use crate::host::socket::{self, Endpoint, OwnedSocket};

const PORTS_NEARLY_GONE_PERCENT: f64 = 80.0;

pub fn read(host: &Host, leads: &mut Leads) {
    let sockets = socket::list(host);
    for socket in &sockets.found {
        check_listen_queue(socket, leads);
    }
    if let Some(ports) = network::ephemeral_ports(host, &sockets)
        && let Some((share, destination)) = ports.used_percent.zip(ports.busiest_destination)
        && share >= PORTS_NEARLY_GONE_PERCENT
    {
        let to = [format!("remote_address = {}", destination.ip()), format!("remote_port = {}", destination.port())];
        let call = ("list_sockets", json!({"where": to, "group_by": ["pid", "process", "state"], "limit": 10}));
        let message = format!("connections to {destination} have {share:.0}% of the ephemeral ports");
        leads.saturated(Urgency::Culprit, "ephemeral_ports", message, call);
    }
    let interfaces = interface::list(host);
    check_links(&interfaces, leads);
    check_routes(host, &interfaces, leads);
}

fn check_listen_queue(OwnedSocket { socket, .. }: &OwnedSocket, leads: &mut Leads) {
    let (Some("listen"), Some(local), Some(waiting), Some(backlog)) =
        (socket.state, &socket.local, socket.recv_queue, socket.send_queue)
    else {
        return;
    };
    // The kernel queues one connection more than the backlog, so the queue is full only above it.
    if waiting > backlog {
        let (place, mut arguments) = match local {
            Endpoint::Inet(address) => (address.to_string(), rows_where("local_port", &address.port().to_string())),
            Endpoint::Unix(path) => (path.to_string(), rows_where("local_address", path)),
        };
        arguments["where"] = json!([arguments["where"][0], "state = listen"]);
        let message = format!("the listen queue of {place} is full: {waiting} connections wait to be accepted");
        leads.saturated(Urgency::Culprit, "listen_queue", message, ("list_sockets", arguments));
    }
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

fn check_links(interfaces: &[Interface], leads: &mut Leads) {
    // A bridge with nothing attached, such as Docker's, has no carrier either.
    for link in interfaces.iter().filter(|link| is_in_use(link) && link.kind.as_deref() != Some("bridge")) {
        if let Some("down" | "lowerlayerdown") = link.state.as_deref() {
            let state = if link.admin_up == Some(false) { "is set down" } else { "has no carrier" };
            let call = ("list_network_interfaces", rows_where("name", &link.name));
            leads.unusual(Urgency::Culprit, "link_down", format!("{} has an address but {state}", link.name), call);
        }
    }
}

fn check_routes(host: &Host, interfaces: &[Interface], leads: &mut Leads) {
    let Some(routes) = network::routes(host, interfaces) else { return };
    let defaults: Vec<&Route> = routes.first.iter().filter(|route| route.is_default()).collect();
    let call = || ("network_info", json!({}));
    // This is only a symptom, since some hosts have no default route on purpose.
    if defaults.is_empty() && interfaces.iter().any(is_in_use) {
        leads.unusual(Urgency::Symptom, "no_default_route", "there is no default route".to_owned(), call());
    } else if defaults.iter().all(|route| route.family != "ipv4") && interfaces.iter().any(uses_ipv4) {
        leads.unusual(Urgency::Symptom, "no_default_route", "there is no IPv4 default route".to_owned(), call());
    }
    let mut silent = network::neighbours(host, interfaces, &routes.first).map(|all| all.first).unwrap_or_default();
    silent.retain(|neighbour| neighbour.is_silent() && defaults.iter().any(|route| neighbour.is_gateway_of(route)));
    // Many hosts live with a dead IPv6 gateway beside a sound IPv4 one.
    let urgency = if silent.len() >= defaults.len() { Urgency::Culprit } else { Urgency::Symptom };
    for gateway in silent {
        leads.unusual(urgency, "gateway", format!("the default gateway {} does not answer", gateway.address), call());
    }
}
