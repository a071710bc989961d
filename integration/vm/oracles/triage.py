"""The tools of a first look, and those of the recorded past."""

import json
import random
import secrets

from guest import Guest
from node import PATIENT, Json, Node
from report import check, eventually, same, wait_for
from rows import picked, table, words

from .registry import oracle


def is_hidden(what: str, answer: Json) -> None:
    """For what a snap can never read."""
    notes = json.dumps(answer.get("unavailable"))
    check(
        f"{what}: no rows, and says that a snap may not", not answer["rows"] and "a snap's confinement" in notes, answer
    )


@oracle
def host_overview(node: Node, guest: Guest) -> None:
    answer = node.call("host_overview", PATIENT)
    identity = picked(answer["identity"], "hostname", "kernel_release", "os_name")
    same(
        "host_overview: uname, os-release",
        identity,
        guest.sh("uname -n; uname -r; . /etc/os-release; echo $PRETTY_NAME").splitlines(),
    )
    first = [answer["worst"], *picked(answer["next"][0], "tool", "arguments")]
    same("host_overview: leads to the failed unit", first, ["BAD", "unit_status", {"unit": "broken.service"}])


@oracle
def disk_usage(node: Node, guest: Guest) -> None:
    guest.sh("""for top in /srv/data /home/tenant /var/log; do
        install -d -m 700 -o tenant $top/private; head -c 300K /dev/zero >$top/private/big; done; sync""")
    for path in ("/srv/data", "/home/tenant/private", "/var/log/private"):
        answer = node.call("disk_usage", {"path": path})
        if node.is_snap and path != "/var/log/private":
            is_hidden(f"disk_usage of {path}", answer)
        else:
            ours = [table(answer["rows"], "size_bytes", "path"), answer["complete"]]
            same(f"disk_usage: du {path}", ours, [words(guest.sh(f"du -axB1 {path}")), True])
    guest.sh(
        "systemd-run --quiet --unit=holder --uid=tenant -p StandardInput=file:/srv/data/private/big sleep infinity"
    )
    pid = int(guest.show("holder", "MainPID"))
    wait_for("it to open the file", lambda: not guest.refusal(f"readlink /proc/{pid}/fd/0 | grep big"))
    guest.sh("rm /srv/data/private/big")
    deleted = node.call("disk_usage", {"path": "/srv/data"}).get("deleted_open")
    guest.sh("systemctl stop holder")
    if node.is_snap:
        check("disk_usage: does not claim that no deleted file is open", deleted is None, deleted)
    else:
        same(
            "disk_usage: a deleted file's holder",
            table(deleted or [], "path", "pid"),
            {("/srv/data/private/big", str(pid))},
        )


@oracle
def list_cgroups(node: Node, guest: Guest) -> None:
    answer = node.call("list_cgroups", {"where": "unit = listener.service", "fields": ["path", "pids", "pids_max"]})
    if node.is_snap:
        is_hidden("list_cgroups", answer)
    else:
        theirs = tuple(guest.show("listener", name) for name in ("ControlGroup", "TasksCurrent", "TasksMax"))
        same("list_cgroups: systemctl", table(answer["rows"], "path", "pids", "pids_max"), {theirs})


@oracle
def network_info(node: Node, guest: Guest) -> None:
    guest.sh("echo nameserver 127.0.0.9 >/etc/resolv.conf")
    answer = node.call("network_info")
    guest.sh(": >/etc/resolv.conf")
    routes = [route for route in answer["routes"] if route["family"] == "ipv4" and "table" not in route]
    ours = {(route["destination"].removesuffix("/32"), route["interface"]) for route in routes}
    same("network_info: ip route", ours, table(guest.json("ip -j route"), "dst", "dev"))
    ports = [str(port) for port in picked(answer["ephemeral_ports"], "first", "last")]
    same("network_info: sysctl", ports, guest.sh("sysctl -n net.ipv4.ip_local_port_range").split())
    same("network_info: resolv.conf", answer.get("resolvers"), ["127.0.0.9"])
    neighbours = table(guest.json("ip -4 -j neighbour"), "dst", "lladdr")
    check(
        "network_info: ip neighbour", neighbours and neighbours <= table(answer["neighbours"], "address", "mac"), answer
    )


@oracle
def list_packages(node: Node, guest: Guest) -> None:
    answer = node.call("list_packages", {"where": "manager = dpkg", "limit": 1000})
    snaps = table(node.rows("list_packages", {"where": "manager = snap"}), "name", "revision")
    if node.is_snap:
        is_hidden("list_packages", answer)
    else:
        theirs = words(guest.sh("dpkg-query --show --showformat='${Package} ${Version}\\n'"))
        same("list_packages: dpkg-query", table(answer["rows"], "name", "version"), theirs)
        same("list_packages: snap list", snaps, words(guest.sh("snap list | awk 'NR > 1 {print $1, $3}'")))


@oracle
def read_history(node: Node, guest: Guest) -> None:
    query = {"metrics": ["filesystem_available_bytes:/srv/data"]}
    guest.sh(f"head -c {random.randrange(1, 9)}M /dev/zero >/srv/data/filler; sync")
    available = int(guest.sh("df -B1 --output=avail /srv/data").split()[-1])

    def latest() -> list[float]:
        series = node.call("read_history", query | {"since": "30s"}).get("series", [])
        return [one["last"] for one in series if abs(one["last"] - available) < 100]

    eventually("read_history: comes to what df says", latest)
    processes = node.call("read_history", {"at": "now"}).get("processes", [])
    theirs = words(guest.sh("ps -eo pid=,comm="))
    check(
        "read_history: has the daemon among the top processes, as ps does",
        any(name == "fleetmind" for _, name in table(processes, "pid", "name") & theirs),
        processes,
    )


@oracle
def list_changes(node: Node, guest: Guest) -> None:
    name, port = f"lab{secrets.token_hex(3)}", random.randrange(2000, 7000)
    # Only what comes after the recorder's first look is a change.
    wait_for("the recorder's first look", lambda: node.call("read_history", {"metrics": "load1"}).get("series"))
    guest.sh(f"""mkdir /mnt/{name}; mount --bind /srv/data /mnt/{name}; ip address add 127.0.7.7/32 dev lo
        systemd-run --quiet --unit={name} systemd-socket-activate --listen=127.0.0.1:{port} true""")
    made = {("mount", f"/mnt/{name}"), ("listener", f"tcp 127.0.0.1:{port}"), ("address", "127.0.7.7/32")}
    try:
        eventually(
            "list_changes: a new mount, listener and address",
            lambda: made <= table(node.rows("list_changes"), "kind", "subject"),
        )
    finally:
        guest.sh(f"umount /mnt/{name}; ip address del 127.0.7.7/32 dev lo; systemctl stop {name}")
