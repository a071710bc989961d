"""The helper under its unit and its profile, and what only a whole kernel can stage: NVMe, AppArmor, NFS, bonds."""

import json
import re
from collections.abc import Callable

import probing
from guest import Guest
from node import Json, Node
from report import check, same, wait_for

SOCKET = "/run/fleetmind-helper/socket"
RULES = """
nft 'add table inet lab; add chain inet lab input { type filter hook input priority 0; }
     add rule inet lab input tcp dport { 2049, 7071 } counter drop'
iptables-nft -A INPUT -p tcp --dport 7072 -j REJECT; iptables-legacy -A INPUT -p tcp --dport 7073 -j DROP
"""
LISTED = "nft --stateless list ruleset 2>/dev/null; iptables-legacy -S"
# The disk is a real SCSI device to the kernel, which powers it down when it is idle.
SLEEPING_DISK = """
modprobe scsi_debug; udevadm settle; cd /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*:*/
echo 200 >power/autosuspend_delay_ms; echo auto >power/control; ls block
"""
CONFINED = """
cp /usr/bin/cat /opt/confined; echo x >/etc/lab-secret
echo 'profile lab /opt/confined { /usr/** rm, /opt/confined rm, /etc/ld.so.cache r, }' | apparmor_parser --replace
/opt/confined /etc/lab-secret || true
"""


def turned_on(guest: Guest, node: Node) -> None:
    fix = node.call("list_firewall_rules")["unavailable"][0]["fix"]
    guest.sh(RULES + fix.removeprefix("sudo ").split(";")[0])
    wait_for("its socket", lambda: not guest.refusal(f"test -S {SOCKET}"))
    label = guest.sh(f"ps -o label= -p {guest.show('fleetmind-helper', 'MainPID')}")
    same("the command in the gap turns the helper on, under its profile", label, "fleetmind-helper (enforce)")
    answers = [node.call("list_firewall_rules", {"port": port}) for port in (7070, 7071, 7072, 7073)]
    outcomes = [answer.get("ipv4", {}).get("in", answer) for answer in answers]
    same(
        "the outcomes of nft, iptables and its legacy backend", outcomes, ["accepted", "dropped", "rejected", "dropped"]
    )


def profiles(guest: Guest, node: Node) -> None:
    guest.sh(
        "systemd-run --quiet --unit=spinner --uid=tenant -p Type=exec perl -e 'length sprintf q(%e), rand while 1'"
    )
    profile = node.call("profile_process", {"unit": "spinner", "seconds": 5})
    named = [share["function"] for share in profile.get("functions", []) if "function" in share]
    check("a profile names another user's functions", any(name.startswith("Perl_") for name in named), profile)
    guest.sh("systemctl stop spinner")
    stack = node.call("list_threads", {"unit": "listener", "fields": "kernel_stack"})
    check("a kernel stack", "ep_poll" in json.dumps(stack) or "epoll" in json.dumps(stack), stack)


def disks(guest: Guest, node: Node) -> None:
    def health(name: str) -> Json:
        return node.rows("list_block_devices", {"where": f"name = {name}"})[0]

    theirs = guest.json("smartctl --json --all /dev/nvme0n1 || true")
    expected = ["ok", theirs["temperature"]["current"], theirs["nvme_smart_health_information_log"]["percentage_used"]]
    ours = health("nvme0n1")
    same(
        "an NVMe drive's health", [ours.get(key) for key in ("health", "temperature_celsius", "wear_percent")], expected
    )
    guest.monitor("qom-set /machine/peripheral/controller smart_critical_warning 4")
    failing = wait_for("the warning", lambda: health("nvme0n1").get("problems"))
    same("its critical warning", failing, ["its reliability is degraded"])
    overview = node.call("host_overview", {"wait_seconds": 120})
    check("the first look has it", "drives nvme0n1: its reliability is degraded" in json.dumps(overview), overview)
    guest.monitor("qom-set /machine/peripheral/controller smart_critical_warning 0")

    name = guest.sh(SLEEPING_DISK)
    power = f"cat /sys/block/{name}/device/power/runtime_"
    wait_for("the disk to sleep", lambda: guest.sh(power + "status") == "suspended")
    awake_for = guest.sh(power + "active_time")
    wait_for("a fresh answer", lambda: health(name).get("health") == "asleep")
    same("asking for its health does not wake a sleeping disk", guest.sh(power + "active_time"), awake_for)
    guest.sh(f"smartctl --health /dev/{name} || true")
    check("a plain smartctl does", guest.sh(power + "active_time") != awake_for)
    guest.sh(f"echo on >/sys/block/{name}/device/power/control")
    awake = wait_for("a fresh answer", lambda: row if (row := health(name)).get("health") != "asleep" else None)
    same("once awake, a SCSI disk is asked", awake.get("health", awake), "ok")
    guest.sh("udevadm settle; modprobe --remove scsi_debug")


def what_needs_a_whole_kernel(guest: Guest, node: Node) -> None:
    guest.sh(CONFINED)
    kernel = node.call("kernel_info")
    same("the security module", [kernel.get("security_module"), kernel.get("security_mode")], ["apparmor", "enforcing"])
    denials = [[each["subject"], each["operation"], each.get("object")] for each in kernel.get("recent_denials", [])]
    check("its denial", ["lab", "open (r)", "/etc/lab-secret"] in denials, kernel)

    guest.sh("""modprobe nfsv4; mkdir -p /mnt/nfs; systemd-run --quiet --unit=mounter flock /run/lab.lock \\
        mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /mnt/nfs""")
    wait_for("the mount", lambda: not guest.refusal("pgrep -x mount"))
    guest.sh("systemd-run --quiet --unit=behind flock /run/lab.lock true")
    chain = wait_for("the waits", lambda: len(rows := node.rows("list_waits")) >= 3 and rows or None)
    told = [[row["kind"], row.get("root"), row.get("object")] for row in chain]
    expected = [["disk", "mount", "NFS"], ["child", "mount", None], ["lock", "mount", "/run/lab.lock (flock)"]]
    same("a lock leads to a mount whose NFS server does not answer", told, expected)
    guest.sh("systemctl stop behind mounter; systemctl reset-failed")

    guest.sh("""ip link add lab0 type bond miimon 100; for n in 1 2; do ip link add lab$n type veth peer name far$n
        ip link set lab$n master lab0; done; ip link set far1 up; ip link set lab0 up
        tc qdisc add dev far1 root netem delay 5ms rate 3mbit""")
    bond = wait_for("the bond", lambda: [r for r in node.rows("list_network_interfaces") if r.get("bond_members")])[0]
    same("a bond's members", [bond["bond_members"], bond.get("bond_members_down")], [["lab1"], ["lab2"]])
    far = node.rows("list_network_interfaces", {"where": "name = far1"})[0]
    same("netem and its rate", [far["qdisc"], far.get("rate_limit_bits_per_second")], ["netem", 3_000_000])
    guest.sh("for n in 0 1 2; do ip link delete lab$n; done")


def withstands_the_daemon(guest: Guest, probe: Callable[[str], dict[str, str]]) -> None:
    pid, before = guest.show("fleetmind-helper", "MainPID"), guest.sh(LISTED)
    at_the_helper = [f"{name}={pid}" for name in ("signal", "take-descriptor", "write-memory", "trace")]
    more = ["open-firewall", "write=/run/fleetmind-helper/new", *at_the_helper]
    probing.is_denied_everything(guest, probe, "/proc/1/root", *more)
    state = guest.sh(probing.STATE)
    same("the daemon's user sends it anything at all", list(probe(f"flood-helper={SOCKET}").values()), ["done"])
    same("the guest and its firewall are as they were", [guest.sh(probing.STATE), guest.sh(LISTED)], [state, before])
    same("the helper still runs", guest.show("fleetmind-helper", "MainPID"), pid)
    refusal = guest.refusal(
        f"runuser -u tenant -- perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; connect S, sockaddr_un q({SOCKET}) or die $!'"
    )
    check("another user cannot connect", "Permission denied" in refusal, refusal)


def try_all(guest: Guest, node: Node, probe: Callable[[str], dict[str, str]]) -> None:
    turned_on(guest, node)
    profiles(guest, node)
    disks(guest, node)
    what_needs_a_whole_kernel(guest, node)
    denied = guest.sh("""dmesg | grep 'apparmor="DENIED".*profile="fleetmind-helper"' || true""")
    check("its profile has denied it nothing", not denied, denied)
    exposure = re.findall(r"exposure level.*: ([\d.]+)", guest.sh("systemd-analyze security fleetmind-helper"))[0]
    print(f"        systemd-analyze security fleetmind-helper: {exposure}")
    withstands_the_daemon(guest, probe)
    guest.sh("systemctl disable --now fleetmind-helper; nft flush ruleset; iptables-legacy -F")
