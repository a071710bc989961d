use super::kit::{About, Column, Listing, NoArguments, TableTool, column, container_columns, costly};
use crate::answer::ToolError;
use crate::host::containers::names_of;
use crate::host::socket::{self, Endpoint, OwnedSocket as Row};
use crate::host::{Host, process};
use crate::platform::snap::Snap;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};

pub struct ListSockets;

impl TableTool for ListSockets {
    const ABOUT: &'static About = &About {
        name: "list_sockets",
        title: "Sockets",
        description: "TCP, UDP and Unix sockets with their processes, listeners first. A UDP server's state is unconnected, not listen.",
        source: &sources::SOCKETS,
        example: r#"{"where": ["protocol = tcp"], "group_by": ["state"]}"#,
    };
    const ORDER: &'static [Order] = &[
        Order::Ranked("protocol", &["*", "unix"]),
        Order::Ranked("state", &["listen", "unconnected"]),
        Order::Descending("recv_queue"),
    ];
    const IDENTITY: &'static [&'static str] = &["local_port", "remote_port", "inode", "remote_address"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        // A snap may not see which process holds a socket, so there the user and the unit are shown by default.
        let lean_in_snap = |column: Column<Row>| if Snap::current().is_some() { column.lean() } else { column };
        let mut columns = vec![
            column("protocol", "", |r: &Row| r.socket.protocol()).one_of(&["tcp", "udp", "unix"]).lean(),
            column("state", "", |r: &Row| r.socket.state).one_of(&socket::STATES).lean(),
            column(
                "local_address",
                "0.0.0.0%lo is any address of lo alone. For a Unix socket, its path, or @ and its abstract name.",
                |r: &Row| r.socket.local_address(),
            )
            .compared_as(Kind::SocketAddress)
            .cut_from(|r, _| r.socket.with_interface(r.socket.local.as_ref()?))
            .lean(),
            column("local_port", "", |r: &Row| r.socket.local.as_ref()?.port()).lean(),
            column("remote_address", "", |r: &Row| r.socket.remote.as_ref().map(Endpoint::address))
                .compared_as(Kind::SocketAddress)
                .cut_from(|r, _| r.socket.with_interface(r.socket.remote.as_ref()?))
                .lean(),
            column("remote_port", "", |r: &Row| r.socket.remote.as_ref()?.port()).lean(),
            column("recv_queue", "Bytes not yet read; for a listener, connections not yet accepted.", |r: &Row| {
                r.socket.recv_queue
            })
            .lean(),
            column("send_queue", "Bytes not yet acknowledged; for a listener, its backlog limit.", |r: &Row| {
                r.socket.send_queue
            })
            .lean(),
            costly("pid", "The oldest process that holds it, init last.", |r: &Row, host| {
                Some(r.owners(host).first()?.pid)
            })
            .source(&sources::PROCESS_DETAILS)
            .lean(),
            costly("process", "That process's name.", |r: &Row, host| r.owners(host).first()?.name.clone())
                .source(&sources::PROCESS_DETAILS)
                .cut_from(|r, host| {
                    let owner = r.owners(host).first()?;
                    process::uncut_name(host, owner.pid, owner.name.as_deref()?)
                })
                .lean(),
            column(
                "network_namespace",
                "Absent for the host's own. In another, a binding to one interface is not seen.",
                |r: &Row| Some(r.socket.namespace.as_ref()?.name.clone()),
            )
            .lean(),
            costly("container", "A short id or a name.", |r: &Row, host| r.cgroup(host)?.container)
                .source(&sources::PROCESS_DETAILS)
                .lean(),
            costly("holder_pids", "Every process that holds it.", |r: &Row, host| {
                Some(r.owners(host).iter().map(|owner| owner.pid).collect::<Vec<_>>()).filter(|pids| !pids.is_empty())
            })
            .source(&sources::PROCESS_DETAILS),
            lean_in_snap(costly("user", "Who created it.", |r: &Row, host| Some(host.user_name(r.socket.uid?)))),
            lean_in_snap(costly("unit", "The unit of its process, or else the unit that created it.", Row::unit)),
            column("interface", "The interface that it is bound to, if any.", |r: &Row| r.socket.interface.clone()),
            column("uid", "", |r: &Row| r.socket.uid),
            column("family", "", |r: &Row| r.socket.family()).one_of(&["ipv4", "ipv6", "unix"]),
            column("inode", "", |r: &Row| r.socket.inode),
            column("scope", "From where its local address can be reached.", |r: &Row| r.socket.scope())
                .one_of(&socket::SCOPES),
        ];
        columns.extend(container_columns(|r: &Row, host| Some(names_of(host, &r.cgroup(host)?))));
        columns.extend(tcp_columns());
        columns
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let with_tcp_info = tcp_columns().iter().any(|column| plan.uses(column.name()));
        let sockets = socket::of_every_namespace(host, with_tcp_info, |name| plan.admits("network_namespace", name));
        if plan.uses("local_address") || plan.uses("interface") {
            socket::note_unknown_interfaces(host, &sockets);
        }
        Ok(sockets.into())
    }
}

fn tcp_columns() -> [Column<Row>; 8] {
    [
        costly(
            "rtt_seconds",
            "The smoothed round trip. This and the rest are for TCP in the host's namespace.",
            |r: &Row, host| socket::tcp_info(host, &r.socket)?.rtt_seconds,
        ),
        costly("retransmits", "Segments sent again, in all.", |r: &Row, host| {
            Some(socket::tcp_info(host, &r.socket)?.retransmits)
        }),
        costly("retransmit_percent", "Of all the segments sent.", |r: &Row, host| {
            socket::tcp_info(host, &r.socket)?.retransmit_percent
        }),
        costly("cwnd", "The congestion window, in segments.", |r: &Row, host| {
            Some(socket::tcp_info(host, &r.socket)?.cwnd)
        }),
        costly("send_window_bytes", "What the peer will take. At 0, it does not read.", |r: &Row, host| {
            socket::tcp_info(host, &r.socket)?.send_window_bytes
        }),
        costly("path_mtu", "", |r: &Row, host| Some(socket::tcp_info(host, &r.socket)?.path_mtu)),
        costly("sent_bytes", "Those sent again included.", |r: &Row, host| {
            socket::tcp_info(host, &r.socket)?.sent_bytes
        }),
        costly("received_bytes", "", |r: &Row, host| socket::tcp_info(host, &r.socket)?.received_bytes),
    ]
}
