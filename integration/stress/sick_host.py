"""Every tool on a host that is in trouble."""

import errno
import os
import re
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from calls import Landmark, Outcome, attempt, count_of, every_tool, landmarks, wait_until, watching_health
from client import TOKEN, Client, Json
from daemon import Daemon, serve
from lab import Lab
from measure import expect, output
from sections.systemd import booted, served

CALL_TIMEOUT_SECONDS = 10
OFTEN = "--history-interval-seconds=0.2"

MEMORY_CAP_BYTES = 64 << 20
DAY_SECONDS = 86400
SUMMARIES = {"host_overview", "check_run"}
HISTORY = {"read_history", "list_changes"}
SYSTEMD = {"boot_time", "boot_blame", "boot_critical_chain", "list_systemd_units", "unit_status", "list_timers"}


@dataclass(frozen=True)
class Patient:
    """A daemon under a fault."""

    daemon: Daemon
    is_in_force: Callable[[], object]
    # A pattern for how a failure or a gap names the fault. Nothing else excuses a call.
    symptom: str | None = None
    # The tools that may show it; None is all.
    touched: Collection[str] | None = ()
    # Those that must.
    telling: Collection[str] = ()

    def shows(self, outcome: Outcome) -> bool:
        said = outcome.failure or " ".join(gap["why"] for gap in (outcome.result or {}).get("unavailable", []))
        return bool(self.symptom and re.search(self.symptom, said))


Host = Callable[[Lab], AbstractContextManager[Patient]]


def state_in(stat: str) -> str:
    return stat.rpartition(")")[2].split()[0]


@contextmanager
def memory_cap(lab: Lab) -> Iterator[Patient]:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own_v1 = next((path for _, controllers, path in lines if controllers == "memory"), None)
    root = Path(mkdtemp(dir="/mnt"))
    output("mount", "-t", *(["cgroup", "-o", "memory"] if own_v1 else ["cgroup2"]), "cgroup", root)
    group = Path(mkdtemp(prefix="fleetmind-stress-", dir=root / (own_v1 or "/")[1:]))
    try:
        cap = group / ("memory.limit_in_bytes" if own_v1 else "memory.max")
        cap.write_text(str(MEMORY_CAP_BYTES))
        enter = [
            "sh",
            "-c",
            f'echo $$ >{group}/cgroup.procs; exec "$@"',
            "sh",
            str(lab.binary),
            "--state-dir=state",
            OFTEN,
        ]
        with serve(lambda port: [*enter, f"--port={port}"], "/healthz", env={"FLEETMIND_TOKEN": TOKEN}) as daemon:

            def is_capped() -> bool:
                members = (group / "cgroup.procs").read_text().split()
                return str(daemon.pid) in members and int(cap.read_text()) == MEMORY_CAP_BYTES

            yield Patient(daemon, is_capped)
    finally:
        # What the daemon started ends a moment after it.
        for _ in range(100):
            with suppress(OSError):
                group.rmdir()
                break
            time.sleep(0.05)
        output("umount", root)


def few_descriptors(spare: int) -> Host:
    @contextmanager
    def host(lab: Lab) -> Iterator[Patient]:
        with lab.fleetmind(OFTEN) as daemon:
            most = count_of(daemon, "fd") + spare
            # Only its own user may lower its limits, where root lacks CAP_SYS_RESOURCE.
            owner = Path(f"/proc/{daemon.pid}/status").read_text().partition("Uid:")[2].split()[0]
            as_owner = ["setpriv", f"--reuid={owner}", f"--regid={owner}", "--clear-groups"]
            output(*as_owner, "prlimit", f"--pid={daemon.pid}", f"--nofile={most}")
            limits = Path(f"/proc/{daemon.pid}/limits")
            yield Patient(
                daemon,
                lambda: re.search(rf"Max open files +{most} +{most} ", limits.read_text()),
                symptom="Too many open files|unable to open database file",
                touched=None,
            )

    return host


def bad_state_directory(is_full: bool, from_the_start: bool) -> Host:
    @contextmanager
    def host(lab: Lab) -> Iterator[Patient]:
        disk, mounted = Path(mkdtemp(dir="/mnt")), Path(mkdtemp(dir="/mnt")) / "disk"
        output("mkfs.ext4", "-q", "-m0", mounted, "400M")
        output("mount", "-o", "loop,errors=remount-ro", mounted, disk)
        device = Path(output("findmnt", "-no", "source", disk).strip()).name

        def spoil() -> None:
            if is_full:
                subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k"], capture_output=True, check=False)
            else:
                Path(f"/sys/fs/ext4/{device}/trigger_fs_error").write_text("stress")

        def refuses_writes() -> bool:
            try:
                (disk / "probe").write_bytes(bytes(1 << 20))
            except OSError as error:
                return error.errno == (errno.ENOSPC if is_full else errno.EROFS)
            return False

        if from_the_start:
            spoil()
        with lab.fleetmind(OFTEN, state_dir=f"{disk}/state") as daemon:
            if not from_the_start:
                client = Client(daemon)
                wait_until(lambda: client.call("read_history", {}).get("total"), "the recorder to start")
                spoil()
            symptom = "writing has stopped|no state directory"
            yield Patient(daemon, refuses_writes, symptom, touched=HISTORY | SUMMARIES, telling=HISTORY)
        output("umount", "--lazy", disk)
        mounted.unlink()

    return host


@contextmanager
def busy_cores(lab: Lab) -> Iterator[Patient]:
    with ExitStack() as running:
        stats = []
        for _ in range(8 * len(os.sched_getaffinity(0))):
            spinner = running.enter_context(subprocess.Popen(["bash", "-c", "while ((SECONDS < 120)); do :; done"]))
            running.callback(spinner.terminate)
            stats.append(Path(f"/proc/{spinner.pid}/stat"))
        daemon = running.enter_context(lab.fleetmind(OFTEN))
        yield Patient(daemon, lambda: all(state_in(stat.read_text()) == "R" for stat in stats))


@contextmanager
def hung_mount(lab: Lab) -> Iterator[Patient]:
    place = mkdtemp(dir="/mnt")

    def hangs() -> bool:
        return subprocess.run(["timeout", "0.5", "stat", "-f", place], check=False).returncode == 124

    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = "fd=0,rootmode=40000,user_id=0,group_id=0,allow_other"
        subprocess.run(["mount", "-i", "-t", "fuse.test", "-o", options, "hung", place], stdin=device, check=True)
        with lab.fleetmind(OFTEN) as daemon:
            try:
                yield Patient(daemon, hangs, "unresponsive", {"list_mounts", *SUMMARIES}, telling={"list_mounts"})
            finally:
                device.close()
    output("umount", "--lazy", place)


@contextmanager
def frozen_bus(lab: Lab) -> Iterator[Patient]:
    with booted(lab, fill="true") as inside, served(inside) as daemon:
        Client(daemon).call("list_systemd_units", {}, lambda table: table["rows"])
        bus = int(output(*inside, "systemctl", "show", "--value", "-p", "MainPID", "dbus"))
        expect(bus > 0, "the lab's bus to run", bus)
        output(*inside, "sh", "-c", f"kill -STOP {bus}")
        yield Patient(
            daemon,
            lambda: state_in(output(*inside, "cat", f"/proc/{bus}/stat")) == "T",
            symptom="unresponsive",
            touched=SYSTEMD | SUMMARIES | {"list_changes"},
            telling=SYSTEMD,
        )


def sees_both_steps(daemon: Daemon) -> bool:
    client, days, end = Client(daemon), set[int](), time.monotonic() + 5
    while not days >= {365, -365} and time.monotonic() < end:
        if now := client.call("read_history", {}).get("until"):
            days.add(round((datetime.fromisoformat(now).timestamp() - time.time()) / DAY_SECONDS))
        time.sleep(0.05)
    return days >= {365, -365}


@contextmanager
def stepped_clock(lab: Lab) -> Iterator[Patient]:
    """Only the daemon's clock is stepped, a year each way in turn, since the machine's is not this run's to set."""
    library = next(line for line in output("dpkg", "-L", "libfaketime").split() if line.endswith("MT.so.1"))
    output("mount", "-t", "tmpfs", "shm", "/dev/shm")
    with TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        offset = Path(directory, "offset")
        offset.write_text("+0")
        faked = {"FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        env = {"FLEETMIND_TOKEN": TOKEN, "LD_PRELOAD": library, **faked}
        steps = "for _ in $(seq 200); do for by in +365d -365d; do sleep 0.3; echo $by >new; mv new offset; done; done"
        with (
            serve(
                lambda port: [lab.binary, f"--port={port}", "--state-dir=state", OFTEN], "/healthz", env=env
            ) as daemon,
            subprocess.Popen(["sh", "-c", steps], cwd=directory) as stepper,
        ):
            try:
                yield Patient(daemon, lambda: sees_both_steps(daemon))
            finally:
                stepper.kill()


HOSTS: dict[str, Host] = {
    "A memory cap of 64 MiB": memory_cap,
    "Twelve descriptors left": few_descriptors(12),
    "Five descriptors left": few_descriptors(5),
    "A state directory that is full": bad_state_directory(is_full=True, from_the_start=True),
    "One that fills": bad_state_directory(is_full=True, from_the_start=False),
    "One that is read-only": bad_state_directory(is_full=False, from_the_start=True),
    "One that turns read-only": bad_state_directory(is_full=False, from_the_start=False),
    "Eight busy loops on each core": busy_cores,
    "A hung mount": hung_mount,
    "A frozen D-Bus": frozen_bus,
    "A clock that steps both ways": stepped_clock,
}


def examine(patient: Patient, marks: list[Landmark], callers: int) -> str:
    daemon = patient.daemon

    def judged(client: Client, mark: Landmark) -> Outcome:
        outcome = attempt(client, mark.tool, mark.arguments)
        if patient.shows(outcome):
            expect(patient.touched is None or mark.tool in patient.touched, f"{mark.tool} to be untouched", outcome)
        else:
            expect(outcome.result and mark.is_right(outcome.result), f"the right answer from {mark.tool}", outcome)
        return outcome

    def rounds(_: int) -> list[Outcome]:
        client = Client(daemon)
        others = [Landmark(tool, arguments, bool) for tool, arguments in every_tool(client)]
        return [judged(client, mark) for mark in (others + marks) * 2]

    def is_told_by_all() -> bool:
        def is_told(tool: str, arguments: Json) -> bool:
            return patient.shows(attempt(Client(daemon), tool, arguments))

        arguments = dict(every_tool(Client(daemon)))
        with ThreadPoolExecutor(callers) as pool:
            return all(pool.map(is_told, patient.telling, [arguments[tool] for tool in patient.telling]))

    wait_until(patient.is_in_force, "the fault to take hold")
    if patient.telling:
        wait_until(is_told_by_all, f"{sorted(patient.telling)} to tell of the fault")
    with watching_health(daemon) as health, ThreadPoolExecutor(callers) as pool:
        outcomes = [outcome for some in pool.map(rounds, range(callers)) for outcome in some]
    expect(patient.is_in_force(), "the fault to last", "a host that recovered")
    slowest = max(outcome.seconds for outcome in outcomes)
    expect(slowest < CALL_TIMEOUT_SECONDS + 1, "every call to keep to its deadline", slowest)
    affected = sum(map(patient.shows, outcomes))
    expect(affected < len(outcomes) / 2, "most calls to be unaffected", f"{affected} of {len(outcomes)} that were")
    return (
        f"{len(outcomes)} calls, of which {affected} named the fault; the slowest took {slowest:.1f} s, "
        f"and /healthz {max(health, default=0) * 1000:.0f} ms"
    )


def run(lab: Lab) -> Iterator[str]:
    with landmarks() as marks:
        # The systemd lab has processes and mounts of its own.
        in_lab = [mark for mark in marks if mark.tool in {"memory_info", "system_info", "list_network_interfaces"}]
        in_lab += [Landmark(tool, {}, lambda table: table["rows"]) for tool in ("list_processes", "read_journal")]
        for name, host in HOSTS.items():
            with host(lab) as patient:
                # Each caller takes a descriptor.
                said = examine(patient, in_lab if host is frozen_bus else marks, 1 if "descriptors" in name else 4)
            yield f"{name}: {said}."
