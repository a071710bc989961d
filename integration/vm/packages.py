"""The tarball's binary started plainly as root, and the deb under its unit."""

import json
import re
from functools import partial
from pathlib import Path

import helper_unit
import off_loopback
import oracles
import probing
from guest import Guest
from node import CHECKS, PATIENCE_SECONDS, Node
from report import check, same, wait_for

WHERE_ANYONE_MAY = ["write=/tmp/anyone", "write=/dev/shm/anyone", "write=/run/lock/anyone"]


def configure(guest: Guest, checks: str = CHECKS) -> None:
    config = f"port: 9000\ncall_timeout_seconds: {PATIENCE_SECONDS}\n{checks}"
    guest.sh("mkdir -p /etc/fleetmind; cat >/etc/fleetmind/config.yml", config.encode())


def install_deb(guest: Guest, deb: Path) -> Node:
    guest.put(deb, "fleetmind.deb")
    guest.sh("dpkg --install fleetmind.deb")
    wait_for("the service's token", lambda: not guest.refusal("test -s /var/lib/fleetmind/token"))
    return started(guest)


def purge_deb(guest: Guest) -> None:
    guest.sh("rm /etc/fleetmind/config.yml; dpkg --purge fleetmind")


def started(guest: Guest) -> Node:
    node = Node(guest.forwarded[9000], guest.sh("fleetmind token"))
    same("the token that `fleetmind token` prints is accepted", node.status(), 200)
    return node


def sees_all(node: Node, guest: Guest) -> None:
    oracles.compare_all(node, guest)
    pid = int(guest.show("listener", "MainPID"))
    same("a socket's pid", node.rows("list_sockets", {"where": "local_port = 7070"})[0].get("pid"), pid)
    details = node.call("get_process", {"pid": pid})
    check("nothing of another user's process is unavailable", "unavailable" not in details, details)
    check("no tool was denied anything", not node.denials, node.denials)


def plainly(guest: Guest, tarball: Path) -> None:
    guest.put(tarball, "fleetmind.tar.gz")
    guest.sh("tar -xf fleetmind.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir")
    configure(guest)
    pid = guest.sh("fleetmind serve </dev/null >plain.log 2>&1 & echo $!")
    node = started(guest)
    same("it runs as an id that no account has", guest.sh(f"ps -o user= -p {pid}"), "65520")
    sees_all(node, guest)
    identity = node.node_id()
    guest.sh(f"kill {pid}; tail --pid={pid} -f /dev/null")

    def probe(attempts: str) -> dict[str, str]:
        return dict(guest.json(f"{probing.PROBE} {attempts}"))

    guest.sh("systemd-sysusers; systemctl daemon-reload; systemctl start fleetmind")
    same("the tarball's unit takes over the token and identity", node.status() and node.node_id(), identity)
    probing.is_denied_everything(guest, probe, "/proc/1/root")
    for attempt, outcome in probe("write=/tmp/anyone read=/etc/shadow read=/proc/1/mem").items():
        same(f"succeeds, as the threat model says: {attempt}", outcome, "done")
    guest.sh("""systemctl stop fleetmind; rm -r /tmp/anyone /var/lib/fleetmind; userdel fleetmind
        tar -tf fleetmind.tar.gz | grep -v '/$' | sed 's|^[^/]*|/usr/local|' | xargs rm""")


def probe_as_the_service(guest: Guest, attempts: str) -> dict[str, str]:
    edit = f"s|^ExecStart=.*|ExecStart={probing.PROBE} {attempts}|; s|^Type=.*|Type=oneshot|; /^Restart/d"
    guest.sh(f"""sed '{edit}' /usr/lib/systemd/system/fleetmind.service >/run/systemd/system/probe.service
        systemctl daemon-reload; systemctl start probe""")
    own_lines = f"journalctl --unit=probe -o cat | grep '^{{' | tail -n1 | grep -F '{attempts.split()[-1]}' || true"
    return dict(json.loads(wait_for("its answer", lambda: guest.sh(own_lines))))


def with_the_helper(guest: Guest, deb: Path) -> None:
    configure(guest)
    node = install_deb(guest, deb)
    guest.sh(oracles.STAGE)
    helper_unit.try_all(guest, node, partial(probe_as_the_service, guest))
    purge_deb(guest)


def under_the_unit(guest: Guest, deb: Path) -> None:
    configure(guest)
    node = install_deb(guest, deb)
    pid = guest.show("fleetmind", "MainPID")
    same(
        "its user and profile",
        guest.sh(f"ps -o user:16=,label= -p {pid}").split(),
        ["fleetmind", "fleetmind", "(enforce)"],
    )
    caps = guest.sh("cd /sys/fs/cgroup/system.slice/fleetmind.service; cat memory.max cpu.max")
    same("its memory and CPU are capped", caps.split(), [str(256 << 20), "50000", "100000"])
    check("its own view is read-only", guest.sh(f"findmnt --task {pid} -no VFS-OPTIONS /").startswith("ro"))
    sees_all(node, guest)
    stored = wait_for("a stored batch", lambda: guest.json("fleetmind call list_changes")["rows"])
    served = node.rows("list_changes")
    check(
        "`sudo fleetmind call` reads the service's history",
        stored[-1]["subject"] in {row["subject"] for row in served},
        stored,
    )
    same(
        "and leaves its files the service's", guest.sh("find /var/lib/fleetmind -printf '%u\\n' | sort -u"), "fleetmind"
    )
    exposure = re.findall(r"exposure level.*: ([\d.]+)", guest.sh("systemd-analyze security fleetmind"))[0]
    check(f"systemd-analyze security: {exposure}, at most 2.6", float(exposure) <= 2.6)

    around = ["write=/proc/1/root/tmp/anyone", "read=/proc/1/mem"]
    probing.is_denied_everything(
        guest, partial(probe_as_the_service, guest), "/proc/1/root", *WHERE_ANYONE_MAY, *around
    )

    identity = node.node_id()
    guest.sh("echo FLEETMIND_BIND=0.0.0.0 >/etc/fleetmind/environment; dpkg --install fleetmind.deb")
    check("an upgrade restarts it", guest.show("fleetmind", "MainPID") not in (pid, "0"))
    same("an upgrade keeps the token and identity", node.status() and node.node_id(), identity)
    off_loopback.serves_tls(guest, node, 9000, "/var/lib/fleetmind")
    guest.sh("rm /etc/fleetmind/environment")
    purge_deb(guest)
    left = guest.sh("pgrep --uid fleetmind || true; find /etc /var/lib -name 'fleetmind*'")
    check("a purge leaves nothing", not left, left)
