"""A healthy, busy host with real services must raise no finding above OK, and neither must a restart under a silence."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import packing
import report
from fleet_watch import INTERVAL_SECONDS, Subject, Watch, absence
from guest import REPOSITORY, Guest
from node import Node
from report import check, section, wait_for

FILES = Path(__file__).parent / "busy_host"
TWO_INTERVALS = 2 * INTERVAL_SECONDS
HOST_MODULES = {"clock", "cpu", "disk", "kernel", "limits", "memory", "saturation", "units"}
LEAST_BUSY_PERCENT = 30
NICENESS = -15
SETTLING_SECONDS = 300
# What is set aside for the rolling restart, and for the quiet after it.
RESTARTS_SECONDS = 480


@dataclass
class Member:
    name: str
    port: int
    unit: str
    # The units of the services that only this node checks, and the modules that it does so with.
    services: str
    modules: set[str]


MEMBERS = [
    Member("db-1", 8765, "fleetmind", "postgresql mariadb", {"postgres", "mysql"}),
    Member("web-1", 9000, "fleetmind-web", "nginx", {"http", "certs"}),
    Member("cache-1", 9001, "fleetmind-cache", "redis-server redis-server@replica", {"redis"}),
]


def raise_priority(qemu: int) -> None:
    """A guest that this machine's other work keeps waiting is short of CPU, and would rightly say so."""
    for thread in os.listdir(f"/proc/{qemu}/task"):
        os.setpriority(os.PRIO_PROCESS, int(thread), NICENESS)
    # Where the kernel groups tasks by session, only the group's niceness counts against other sessions.
    group = Path(f"/proc/{qemu}/autogroup")
    if group.exists():
        group.write_text(str(NICENESS))


def start_fleet(guest: Guest, deb: Path) -> Watch:
    """The first node is the deb's unit, and the others are copies of it."""
    guest.put(FILES / "config.yml", "/etc/fleetmind/config.yml")
    guest.put(deb, "fleetmind.deb")
    guest.sh("dpkg --install fleetmind.deb")
    token = wait_for("the token", lambda: guest.sh("cat /var/lib/fleetmind/token || true"))
    for member in MEMBERS[1:]:
        flags = f"--node-name {member.name} --port {member.port} --label role={member.name.removesuffix('-1')}"
        guest.sh(f"""cd /usr/lib/systemd/system
            sed 's|^ExecStart=.*|& {flags}|' fleetmind.service >/etc/systemd/system/{member.unit}.service
            systemctl daemon-reload; systemctl start {member.unit}""")
    scraped = {member.name: Node(guest.forwarded[member.port], token) for member in MEMBERS[:2]}
    for node in scraped.values():
        node.status()
        node.wait_for_alive(len(MEMBERS))
    return Watch(scraped, [member.name for member in MEMBERS], section)


def modules_of(member: Member, subjects: set[Subject]) -> set[str]:
    return {finding.split()[0] for node, finding in subjects if node == member.name}


def runs_every_module(watch: Watch, member: Member) -> bool:
    return HOST_MODULES | member.modules | {"expect", "ntp", "tcp"} <= modules_of(member, watch.latest.findings)


def cpu_ticks(guest: Guest) -> list[int]:
    return [int(ticks) for ticks in guest.sh("head -n 1 /proc/stat").split()[1:9]]


def stay_quiet(guest: Guest, watch: Watch, seconds: float) -> None:
    """Only watches, and prints what the nodes cost over the first and the last five minutes."""
    ticks_before, end = cpu_ticks(guest), time.monotonic() + seconds
    edge = min(seconds / 2, 300)
    print_costs(guest, watch, edge)
    watch.until(lambda: False, end - edge - time.monotonic())
    print_costs(guest, watch, edge)
    ticks = [after - before for before, after in zip(ticks_before, cpu_ticks(guest), strict=True)]
    idle, iowait, steal = (100 * ticks[column] / sum(ticks) for column in (3, 4, 7))
    busy = 100 - idle - iowait - steal
    check(
        f"the core was {busy:.0f}% busy, with {iowait:.0f}% iowait and {steal:.0f}% steal", busy >= LEAST_BUSY_PERCENT
    )


def print_costs(guest: Guest, watch: Watch, seconds: float) -> None:
    def cpu_seconds() -> list[float]:
        return [int(guest.show(member.unit, "CPUUsageNSec")) / 1e9 for member in MEMBERS]

    started, before = time.monotonic(), cpu_seconds()
    watch.until(lambda: False, seconds)
    elapsed = time.monotonic() - started
    for member, earlier, later in zip(MEMBERS, before, cpu_seconds(), strict=True):
        status = f"/proc/{guest.show(member.unit, 'MainPID')}/status"
        resident, own = (int(kib) / 1024 for kib in guest.sh(f"grep -E 'VmRSS|RssAnon' {status}").split()[1::3])
        share = 100 * (later - earlier) / elapsed
        section(f"{member.name}: {share:.2f}% of a core over {elapsed:.0f} s; {resident:.1f} MiB, {own:.1f} anonymous")


def restart_under_silence(guest: Guest, watch: Watch, member: Member) -> None:
    """Each step lasts until the fleet shows it, so that the silence has something to hold back."""

    def shows(what: str, script: str, holds: Callable[[set[Subject]], object]) -> None:
        guest.sh(script)
        held = watch.until(lambda: holds(set(watch.latest.faults)), TWO_INTERVALS)
        check(f"{member.name}: {what}", held, watch.latest.faults)

    def is_up_without_services(faults: set[Subject]) -> bool:
        return member.modules <= modules_of(member, faults)

    def is_healthy(faults: set[Subject]) -> bool:
        return runs_every_module(watch, member) and not modules_of(member, faults)

    start = int(guest.sh("date +%s"))
    silence = guest.json(f"fleetmind fleet silence {member.name} --for 15m --reason 'a restart' --output json")
    watch.silences[member.name] = start, math.inf
    # In a fleet the restart would load only the silenced node's host. Here all three nodes watch that host's core.
    of_core = guest.json("fleetmind fleet silence '*' --check cpu --for 15m --reason 'a restart' --output json")
    watch.cpu_silences.append((start, math.inf))
    shows("its absence is seen", f"systemctl stop {member.unit} {member.services}", lambda f: absence(member.name) in f)
    shows("it is back, and finds its services down", f"systemctl start {member.unit}", is_up_without_services)
    shows("its services are back", f"systemctl start {member.services}", is_healthy)
    shows("the core has calmed down", "true", lambda faults: not faults)
    guest.sh(f"fleetmind fleet unsilence {silence['id']}; fleetmind fleet unsilence {of_core['id']}")
    watch.silences[member.name] = watch.cpu_silences[-1] = start, int(guest.sh("date +%s")) - 1


def stage_faults(guest: Guest, watch: Watch) -> None:
    section("Two faults, which must be found")
    guest.sh("cat /dev/zero >/srv/data/full 2>/dev/null || true; systemctl stop nginx")
    staged = {("db-1", "disk /srv/data space"): "BAD", ("web-1", "expect nginx runs count"): "BAD"}
    watch.until(lambda: staged.keys() <= watch.raised.keys(), TWO_INTERVALS)
    watch.read_changes()
    for subject, status in staged.items():
        check(f"/metrics has {subject}", watch.raised.get(subject) == status, watch.raised)
        check(f"list_changes has {subject}", watch.recorded.get(subject) == status, watch.recorded)


def start_services(guest: Guest, binary: Path, seconds: float) -> None:
    section("Starting the services and their load")
    guest.put(binary, "fleetmind")
    for script in ("services", "load"):
        guest.put(FILES / script, f"start-{script}")
    install = "apt-get install --yes --quiet=2 --no-install-recommends /root/services/*.deb"
    guest.sh(f"DEBIAN_FRONTEND=noninteractive {install}")
    guest.sh(f"./start-services ./fleetmind; rm fleetmind; ./start-load {seconds + 1800:.0f}")


def watch_throughout(guest: Guest, watch: Watch, seconds: float) -> None:
    ready = watch.until(lambda: all(runs_every_module(watch, member) for member in MEMBERS), TWO_INTERVALS)
    check(
        f"every node runs its modules, with {len(watch.latest.findings)} findings in all", ready, watch.latest.findings
    )
    # Setting the guest up saturates its core, and the findings of that minute are true.
    settled = watch.until(lambda: not watch.latest.faults, SETTLING_SECONDS)
    check("the load of setting up has passed", settled, watch.latest.faults)
    watch.begin(int(guest.sh("date +%s")))
    started = time.monotonic()
    section("Watching")
    # The restarts come late, so that the daemons' memory is measured after most of the time.
    stay_quiet(guest, watch, max(seconds - (time.monotonic() - started) - RESTARTS_SECONDS, INTERVAL_SECONDS))
    free_kib = int(guest.sh("grep MemFree /proc/meminfo").split()[1])
    check(f"the page cache is full: {free_kib >> 10} MiB are free", free_kib < 256 << 10)
    failed_rounds = guest.sh("sort /run/failed-rounds | uniq -c")
    check("every round of the load succeeded", not failed_rounds, failed_rounds)
    section("A rolling restart of the nodes and their services")
    for member in MEMBERS:
        restart_under_silence(guest, watch, member)
    watch.until(lambda: False, max(started + seconds - time.monotonic(), INTERVAL_SECONDS))
    watch.read_changes()
    for member in MEMBERS:
        recorded = modules_of(member, watch.recorded_under_silence)
        check(f"{member.name}: list_changes has the outage", member.modules <= recorded, recorded)
    for (finding, unit), (lowest, highest) in sorted(watch.ranges.items()):
        print(f"        {finding}: {lowest:g} to {highest:g} {unit}")
    minutes = (time.monotonic() - started) / 60
    check(f"{watch.scrapes} scrapes in {minutes:.1f} minutes raised nothing", not watch.raised, watch.raised)
    check("list_changes has nothing above OK outside the silences", not watch.recorded, watch.recorded)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("minutes", type=float, nargs="?", default=60)
    parser.add_argument("--directory", type=Path, default=REPOSITORY / "target/lab", help="where the image is kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        binary = scratch / "fleetmind"
        subprocess.run(["strip", "-o", binary, arguments.binary], check=True)
        deb, _ = packing.pack_deb_and_tarball(binary, scratch)
        guest = Guest(arguments.directory, scratch)
        with guest.running():
            raise_priority(int((arguments.directory / "pid").read_text()))
            start_services(guest, binary, arguments.minutes * 60)
            watch = start_fleet(guest, deb)
            watch_throughout(guest, watch, arguments.minutes * 60)
            stage_faults(guest, watch)
    return report.conclude()


if __name__ == "__main__":
    sys.exit(main())
