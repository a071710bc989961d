"""The snap, from its install to a reboot, as its user would meet it."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import off_loopback
import oracles
import probing
from guest import Guest
from node import ARGUMENTS, CHECKS, PATIENCE_SECONDS, Node
from report import check, same, wait_for
from rows import messages, picked, table, words

SERVICE = "snap.fleetmind.daemon"
TOKEN_FILE = "/var/snap/fleetmind/common/token"
# snapd wants the session that a login would have.
AS_TENANT = "systemctl start user@1000; runuser -u tenant -- env -C /home/tenant XDG_RUNTIME_DIR=/run/user/1000"
NEVER = "none: a snap's confinement"
FLEET_TOKEN = "1234567890123456789012345678901234567890"
# By plug, tools that must ask for it.
NEEDS = {
    "hardware-observe": ["list_block_devices", "list_dmi", "list_pci_devices", "list_sensors", "list_usb_devices"],
    "kernel-module-observe": ["list_kernel_modules", "read_dmesg"],
    "log-observe": ["read_journal"],
    "mount-observe": ["list_mounts"],
    "network-observe": ["list_sockets"],
    "system-observe": ["get_process", "list_processes", "load_info", "system_info"],
}


def install(guest: Guest, snap: Path) -> Node:
    guest.put(snap, "fleetmind.snap")
    guest.sh("snap install --dangerous fleetmind.snap")
    check("it is strict", "confinement: strict" in " ".join(guest.sh("snap info --verbose fleetmind").split()))
    node = Node(guest.forwarded[8765], guest.sh("snap run fleetmind token"), is_snap=True)
    is_private(guest, node)
    same(
        "it is mirrored, for root alone",
        guest.sh(f"stat -c '%U %a' {TOKEN_FILE}; cat {TOKEN_FILE}"),
        f"root 600\n{node.token}",
    )
    same("it runs as snap_daemon", guest.sh(f"ps -o user:16= -p {guest.show(SERVICE, 'MainPID')}"), "snap_daemon")
    guest.sh("cat >/var/snap/fleetmind/common/config.yml", CHECKS.encode())
    guest.sh(f"snap set fleetmind call-timeout-seconds={PATIENCE_SECONDS}")
    node.status()
    return node


def refreshed_from_release(guest: Guest, released: Path, snap: Path) -> None:
    """The first release published the token by default."""
    guest.put(released, "released.snap")
    guest.put(snap, "fleetmind.snap")
    guest.sh("snap install --dangerous released.snap")
    node = Node(guest.forwarded[8765], token_in_config(guest), is_snap=True)
    same("before, an ordinary user can get a token that works", node.status(), 200)
    identity = node.node_id()
    guest.sh("snap install --dangerous fleetmind.snap")
    is_private(guest, node)
    same("the identity is kept", node.node_id(), identity)
    guest.sh("snap remove --purge fleetmind")


def disconnected(guest: Guest, node: Node) -> None:
    answers = {tool: node.call(tool, ARGUMENTS.get(tool)) for tool in node.tools()}
    for tool, answer in answers.items():
        given = f"{len(answer['rows'])} rows" if "rows" in answer else answer.get("error", f"{len(answer)} fields")
        fixes = sorted({note["fix"] for note in answer.get("unavailable", [])})
        print(f"        {tool}: {'; '.join([given, *fixes])}")
    doctor = guest.sh("fleetmind doctor")
    for plug, tools in NEEDS.items():
        command = f"sudo snap connect fleetmind:{plug}"
        silent = [tool for tool in tools if f'"{command}"' not in json.dumps(answers[tool])]
        check(f"doctor, {', '.join(tools)}: {command}", command in doctor and not silent, silent)
    check("doctor says how to get the token", "sudo snap run fleetmind token" in doctor, doctor)


def connected(guest: Guest, node: Node) -> None:
    for plug in NEEDS:
        guest.sh(f"snap connect fleetmind:{plug}")
    node.status()
    oracles.compare_all(node, guest)
    row = node.call("list_sockets", {"where": "local_port = 7070"})["rows"][0]
    same("unasked, a socket has its user and unit", picked(row, "user", "unit"), ["tenant", "listener.service"])
    doctor = guest.sh("fleetmind doctor")
    check("doctor asks for no plug, and names the profile", "snap connect" not in doctor and SERVICE in doctor, doctor)
    print("".join(f"        hidden from {tool}: {what}; {fix}\n" for tool, what, fix in sorted(node.denials)), end="")
    misleading = {denial for denial in node.denials if not denial[2].startswith((NEVER, "see `fleetmind doctor`"))}
    check("whatever is still denied is said to be closed to a snap", node.denials and not misleading, misleading)


def as_ordinary_user(guest: Guest) -> None:
    rows = guest.json(f"{AS_TENANT} fleetmind call list_mounts")["rows"]
    sizes = table([row for row in rows if row["mount_point"] in ("/", "/dev/shm")], "size_bytes")
    same(
        "an ordinary user gets the host's mounts", sizes, words(guest.sh("df -B1 --output=size / /dev/shm | tail -n+2"))
    )
    guest.sh(f"{AS_TENANT} sh -c 'echo port: 1 >mine.yml; cp mine.yml snap/fleetmind/common'")
    call = f"{AS_TENANT} fleetmind call memory_info --config"
    advice = guest.refusal(f"{call} mine.yml")
    check(
        "--config gives a way that works",
        "~/snap/fleetmind/common" in advice and not guest.refusal(f"{call} snap/fleetmind/common/mine.yml"),
        advice,
    )


def installs_the_skill(guest: Guest) -> None:
    advice = guest.refusal(f"{AS_TENANT} fleetmind skill install")
    guest.attempt(f"{AS_TENANT} bash -c {shlex.quote(advice.partition('run: ')[2])}")
    installed = guest.sh("ls /home/tenant/.claude/skills/fleetmind || true").split()
    check("skill install gives a way that works", advice and installed == ["SKILL.md", "references"], advice)


def settings(guest: Guest, node: Node) -> None:
    for setting, message in {
        "port=99999": "the snap's port: invalid value '99999'",
        "bind=192.0.2.1": "no such address",
        "fleet=true bind=0.0.0.0": "no address that a peer can dial",
        "token=short bind=0.0.0.0": "needs 16 characters",
        "publish-token=maybe": "true or false",
    }.items():
        refusal = guest.refusal(f"snap set fleetmind {setting}")
        check(f"{setting} is refused: {message}", message in refusal, refusal)
    same("the refusals changed nothing", guest.sh(f"cat {TOKEN_FILE}"), node.token)

    guest.sh("snap set fleetmind port=9000 token=set-by-hand-on-a-lone-node label.role=db")
    old = Node(guest.forwarded[9000], node.token)
    node.port, node.token = old.port, "set-by-hand-on-a-lone-node"
    same("a new port and token take effect", [node.status(), old.status()], [200, 401])
    same("so does a label", node.rows("list_fleet")[0]["labels"], ["role=db"])
    same("the token is mirrored", guest.sh(f"cat {TOKEN_FILE}"), node.token)
    is_private(guest, node)
    node.token = "written-to-the-file-as-the-manual-says"
    guest.sh(f"tee {TOKEN_FILE} >/dev/null; snap restart fleetmind", node.token.encode())
    is_private(guest, node)
    guest.sh("snap set fleetmind bind=0.0.0.0")
    off_loopback.serves_tls(guest, node, 9000, "/var/snap/fleetmind/common")
    guest.sh("snap set fleetmind bind=127.0.0.1 publish-token=true")
    same("publish-token=true lets any user read it, as the manual says", token_in_config(guest), node.token)

    pid = guest.show(SERVICE, "MainPID")
    guest.sh(f"kill -KILL {pid}")
    wait_for("a restart", lambda: guest.show(SERVICE, "MainPID") not in (pid, "0"))
    same("it restarts on failure", node.status(), 200)


def token_in_config(guest: Guest) -> str:
    return guest.sh(f"{AS_TENANT} snap run --shell fleetmind -c 'snapctl get token'")


def is_private(guest: Guest, node: Node) -> None:
    refusal = guest.refusal(f"{AS_TENANT} fleetmind token")
    check("an ordinary user cannot get the token", not token_in_config(guest) and "use sudo" in refusal, refusal)
    same("root can print it", [guest.sh("snap run fleetmind token"), node.status()], [node.token, 200])


def refreshed(guest: Guest, node: Node, with_probe: Path) -> None:
    identity = node.status() and node.node_id()
    guest.put(with_probe, "next.snap")
    guest.sh("snap install --dangerous next.snap")
    same("a refresh keeps the token and identity", node.status() and node.node_id(), identity)
    probing.is_denied_everything(
        guest,
        lambda attempts: guest.json(f"fleetmind.probe {attempts}"),
        "/var/lib/snapd/hostfs",
        "write=/var/lib/snapd/hostfs/tmp/anyone",
        "write=/dev/shm/anyone",
        # Like printk_ratelimit, a file that log-observe lets a snap write.
        "write=/sys/module/apparmor/parameters/audit",
        "read=/proc/1/mem",
        "read=/etc/shadow",
    )
    node.token = "set-after-the-refresh"
    guest.sh(f"snap set fleetmind token={node.token}; snap revert fleetmind")
    same("a revert keeps the newer token, and the identity", node.status() and node.node_id(), identity)
    same("and `snap get` has it", guest.sh("snap get fleetmind token"), node.token)


def in_a_fleet(guest: Guest, node: Node, binary: Path, scratch: Path) -> None:
    flags = [
        "--fleet",
        "--node-name=outside",
        f"--port={guest.way_back}",
        f"--state-dir={scratch}/state",
        "--config=/dev/null",
    ]
    environment = {"PATH": os.environ["PATH"], "FLEETMIND_TOKEN": FLEET_TOKEN}
    outside = subprocess.Popen([binary, *flags], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        urls = f"join-url=http://127.0.0.1:{guest.way_back} advertise-url=http://127.0.0.1:{node.port}"
        guest.sh(f"snap set fleetmind fleet=true {urls} token={FLEET_TOKEN} previous-token={node.token}")
        same("the previous token is still accepted", node.status(), 200)
        node.token = FLEET_TOKEN
        is_private(guest, node)
        kernels = {("guest", guest.sh("uname -r")), ("outside", os.uname().release)}
        query = {"tool": "system_info", "merge": {"fields": ["node", "kernel_release"]}, "timeout_seconds": 120}
        for name, asked in {"the snap": node, "the other node": Node(guest.way_back, FLEET_TOKEN)}.items():
            asked.wait_for_alive(2)
            rows = asked.call("fleet_query", query)["rows"]
            same(f"fleet_query at {name} has both kernels", table(rows, "node", "kernel_release"), kernels)
        ask = f"fleetmind call fleet_query {shlex.quote(json.dumps(query))}"
        same("`sudo fleetmind call` asks through it", guest.json(ask)["answered"], 2)
        alone = guest.attempt(f"{AS_TENANT} {ask}")
        check("an ordinary user is told it was not asked", alone.returncode == 3 and b"use sudo" in alone.stdout, alone)
    finally:
        outside.terminate()
        outside.wait()


def rebooted(guest: Guest, node: Node) -> None:
    identity = node.node_id()
    guest.sh(oracles.STAGE)
    boot_id = guest.boot_id()
    guest.reboot()
    same("it comes back with its token and identity", node.status() and node.node_id(), identity)
    ours = messages(node.call("read_journal", {"unit": "speaker", "boot": -1}))
    same("read_journal, boot -1: journalctl", ours, sorted(guest.sh("journalctl -u speaker -b -1 -o cat").splitlines()))
    check("it has what was said before the reboot", f"said in boot {boot_id}" in ours, ours)
    reboots = wait_for("the reboot to be recorded", lambda: node.rows("list_changes", {"where": "kind = reboot"}))
    boot_ids = [boot_id, guest.boot_id()]
    same("list_changes: the boot ids", picked(reboots[0], "before", "after"), boot_ids)
