"""`list_waits` on a crowded host beside ps, and how much `profile_process` slows its subject."""

import signal
import subprocess
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from client import Client
from daemon import Daemon
from lab import Lab
from measure import expect, medians
from report import Row, Table

from .processes import PROCESSES, ps_aux

REPEATS = 3
PROFILE_SECONDS = 1
PROFILE_ROUNDS = 25


def list_waits(daemon: Daemon, rows: int) -> float:
    call = partial(
        Client(daemon).call, "list_waits", {}, lambda table: table["total"] == rows and "unavailable" not in table
    )
    return daemon.cpu_ms_per(call, REPEATS)


def crowded(lab: Lab) -> list[Row]:
    command = [str(lab.tools / "sleepers"), str(PROCESSES)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sleepers,
        lab.fleetmind("--no-history") as daemon,
    ):
        expect(sleepers.stdout and sleepers.stdout.readline(), f"{PROCESSES} sleepers", "a failed fork")
        calm, ps = medians(partial(list_waits, daemon, 0), ps_aux)
        with TemporaryDirectory() as directory:
            # The child waits for the lock that its own parent holds.
            lock = f"{directory}/lock"
            with subprocess.Popen(["flock", "--close", lock, "flock", lock, "true"]) as deadlocked:
                try:
                    client = Client(daemon)
                    found = any(client.call("list_waits", {})["total"] == 2 for _ in range(10))
                    expect(found, "the deadlock", "no such rows")
                    stuck, ps_again = medians(partial(list_waits, daemon, 2), ps_aux)
                finally:
                    deadlocked.kill()
    return [
        Row("CPU per call, nothing stuck", "ms", calm, ("ps aux", ps), None, Fraction(1)),
        Row("CPU per call, with a flock to trace", "ms", stuck, ("ps aux", ps_again), None, Fraction(1)),
    ]


def turn_ms(subject: subprocess.Popen[bytes], meanwhile: Callable[[], object]) -> float:
    """How long the subject takes for a million turns of its loop."""

    def turns() -> int:
        subject.send_signal(signal.SIGUSR1)
        return int(subject.stdout.readline() if subject.stdout else "")

    before, started = turns(), time.perf_counter()
    meanwhile()
    return (time.perf_counter() - started) * 1e9 / (turns() - before)


def profiled(lab: Lab) -> Row:
    with (
        TemporaryDirectory() as directory,
        lab.fleetmind("--no-history", "--helper", f"--helper-socket={Path(directory, 'helper')}") as daemon,
        subprocess.Popen([lab.tools / "spinner"], stdout=subprocess.PIPE) as subject,
    ):
        try:
            expect(subject.stdout and subject.stdout.readline(), "the spinner", "no line")
            Path(directory).chmod(0o755)
            arguments = {"pid": subject.pid, "seconds": PROFILE_SECONDS}
            profile = partial(
                Client(daemon).call,
                "profile_process",
                arguments,
                lambda result: result["functions"][0]["function"] == "main",
            )
            with_it, without = medians(
                partial(turn_ms, subject, profile),
                partial(turn_ms, subject, partial(time.sleep, PROFILE_SECONDS)),
                rounds=PROFILE_ROUNDS,
            )
        finally:
            subject.kill()
    return Row(
        "a million turns of a loop, while it is profiled",
        "ms",
        with_it,
        ("left alone", without),
        None,
        Fraction(102, 100),
    )


def run(lab: Lab) -> Table:
    method = (
        f"`list_waits` with {PROCESSES:,} processes that each sleep on an empty pipe, which is its costliest idle case. "
        f"The profiled loop takes turns of {PROFILE_SECONDS} s with and without `profile_process`, {PROFILE_ROUNDS} times."
    )
    return Table(method, [*crowded(lab), profiled(lab)])
