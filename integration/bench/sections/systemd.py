"""The systemd and journal tools on a real systemd, beside its own commands."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from client import TOKEN, Client, Json, Plausible
from daemon import Daemon, serve
from lab import Lab
from measure import expect, medians, output, wall_ms
from report import Row, Table

UNITS = 200
ENTRIES = 500_000
SUMMARISED = 100_000
FIELDS = "--output-fields=MESSAGE,PRIORITY,UNIT,SYSLOG_IDENTIFIER,_COMM,_PID,_SYSTEMD_UNIT"
FILL = f"""
systemctl start $(seq -f 'step@%g' {UNITS})
{{ echo '<3>checksum mismatch'; seq {ENTRIES} | sed 's/.*/request & served in 12 ms/'; echo done; }} | systemd-cat -t app
until journalctl -t app -n 1 -o cat | grep -qx done; do sleep 0.2; done
"""


@contextmanager
def booted(lab: Lab, fill: str = FILL) -> Iterator[list[str]]:
    """Yields the words that run a command inside the lab."""
    with TemporaryDirectory() as directory:
        units = Path(directory, "files/etc/systemd/system")
        units.mkdir(parents=True)
        Path(directory, "journal").mkdir()
        (units / "step@.service").write_text("[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n")
        script = Path(__file__).parents[2] / "labs/systemd"
        command = [script, "boot", lab.tools.parent / "systemd-lab.tar", directory, lab.binary]
        with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
            init = supervisor.stdout.readline().decode().strip() if supervisor.stdout else ""
            expect(init.isdigit(), "the lab to boot", init)
            inside = ["nsenter", "--target", init, "--mount", "--pid", "--cgroup"]
            output(*inside, "sh", "-c", "until systemctl is-system-running --wait; do sleep 0.1; done")
            output(*inside, "sh", "-ec", fill)
            yield inside


@contextmanager
def served(inside: list[str]) -> Iterator[Daemon]:
    command = [*inside, "/usr/local/bin/fleetmind"]
    pid = 0
    try:
        with serve(lambda port: [*command, f"--port={port}"], "/healthz", env={"FLEETMIND_TOKEN": TOKEN}) as entered:
            pid = int(output("pgrep", "--parent", str(entered.pid)))
            yield replace(entered, pid=pid)
    finally:
        # With nsenter gone it is this process's child, and the lab cannot end until it is reaped.
        if pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def has_rows(least: int) -> Plausible:
    return lambda answer: len(answer["rows"]) >= least


def is_whole(answer: Json) -> bool:
    return bool(answer["scanned"] > SUMMARISED and "unavailable" not in answer)


def run(lab: Lab) -> Table:
    def timed(script: str) -> float:
        """Timed by a shell that is already inside, so that entering the lab is not charged to the peer."""
        start, end = output(
            *inside, "bash", "-ec", f"a=$EPOCHREALTIME; {script} >/dev/null; echo $a $EPOCHREALTIME"
        ).split()
        return (float(end) - float(start)) * 1000

    rows = []
    with booted(lab) as inside, served(inside) as daemon:
        journal, like_journalctl = f"journalctl -o json --all --reverse {FIELDS}", Fraction(13, 10)
        # All of it would take journalctl longer than the ten seconds that it is given.
        mark = output(*inside, "journalctl", "-o", "json", "--grep", f"^request {ENTRIES - SUMMARISED} ")
        since = f"@{int(json.loads(mark)['__REALTIME_TIMESTAMP']) // 1_000_000}"
        summary: Json = {"summarize": True, "since": since}
        in_memory: Json = {"where": ["in_memory = true"], "limit": 1000}
        cases: list[tuple[str, str, Json, Plausible, str, str, Fraction]] = [
            ("", "boot_blame", {"limit": 1000}, has_rows(UNITS), "systemd-analyze blame", "", Fraction(1)),
            ("", "list_systemd_units", in_memory, has_rows(UNITS), "systemctl list-units --all", "", Fraction(1)),
            (", the last 50", "read_journal", {"lines": 50}, has_rows(50), journal, "-n 50", like_journalctl),
            (
                ", one rare line",
                "read_journal",
                {"match": "checksum"},
                has_rows(1),
                journal,
                "-g checksum",
                like_journalctl,
            ),
            (
                f", summary of the last {SUMMARISED:,} or more",
                "read_journal",
                summary,
                is_whole,
                journal,
                f"-S {since}",
                like_journalctl,
            ),
        ]
        client, peak_before = Client(daemon), 0.0
        version = output(*inside, "systemctl", "--version").partition("\n")[0]
        for what, tool, arguments, plausible, peer, flags, share in cases:
            peak_before = daemon.memory_mib("VmHWM")
            ours, theirs = medians(
                partial(wall_ms, partial(client.call, tool, arguments, plausible)),
                partial(timed, f"{peer} {flags}"),
                rounds=3 if "summarize" in arguments else 5,
            )
            name = "journalctl" if peer == journal else peer
            rows.append(Row(f"`{tool}`{what}", "ms", ours, (f"`{name}`", theirs), share=share))
        rows.append(Row("peak resident, before the summary", "MiB", peak_before))
        rows.append(Row("peak resident, after it", "MiB", daemon.memory_mib("VmHWM")))
    return Table(f"Elapsed time on {version}, with {UNITS} more services and {ENTRIES:,} journal entries.", rows)
