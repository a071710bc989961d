"""What the recorder costs, and how fast a month of it is read."""

import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from client import Client, Json
from daemon import get
from lab import Lab
from measure import TIMEOUT_SECONDS, expect, medians, wall_ms
from report import Row, Table

PROCESSES = 500
AWAKE = 50
INTERVAL_SECONDS = 10
# A whole round of the rarest survey, and two writes.
SAMPLES = 12
CONFIG_FILES = 2000
DAY_MS = 86_400_000
# Each works for long enough between two samples that the recorder must read it.
WORKERS = f"""
import os, select, time
for _ in range({AWAKE} - 1):
    if os.fork() == 0:
        break
while not select.select([0], [], [], 3)[0]:
    until = time.process_time() + 0.002
    while time.process_time() < until:
        pass
"""


@contextmanager
def crowd(lab: Lab) -> Iterator[None]:
    command = [str(lab.tools / "sleepers"), str(PROCESSES - AWAKE)]
    with (
        subprocess.Popen([sys.executable, "-c", WORKERS], stdin=subprocess.PIPE) as workers,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sleepers,
    ):
        expect(sleepers.stdout and sleepers.stdout.readline(), "the sleepers", "a failed fork")
        yield
        expect(workers.poll() is None, "the workers to run throughout", workers.returncode)


def cost(lab: Lab) -> list[Row]:
    with ExitStack() as stack:
        daemons = [lab.fleetmind(), lab.fleetmind("--no-history"), lab.node_exporter()]
        on, off, peer = everyone = [stack.enter_context(daemon) for daemon in daemons]
        # Past the first survey, and half-way between two samples.
        time.sleep(1.5 * INTERVAL_SECONDS)
        started, before = time.monotonic(), [daemon.cpu_ms() for daemon in everyone]
        for _ in range(SAMPLES):
            expect(get(peer.port, "/metrics")[0] == 200, "a scrape", "an error")
            time.sleep(INTERVAL_SECONDS)
        elapsed_ms = (time.monotonic() - started) * 1000
        shares = [(daemon.cpu_ms() - was) * 100 / elapsed_ms for daemon, was in zip(everyone, before, strict=True)]
        resident, data = (on.memory_mib(field) - off.memory_mib(field) for field in ("VmRSS", "RssAnon"))
        Client(on).call(
            "read_history",
            {"metrics": ["total_tasks"]},
            lambda result: result["series"][0]["min"] > PROCESSES and len(result["series"][0]["points"]) > SAMPLES,
        )
        scraped = "node-exporter, scraped as often"
        return [
            Row("CPU, of one core", "%", shares[0] - shares[1], (scraped, shares[2]), under=0.2),
            Row("resident", "MiB", resident, (scraped, peer.memory_mib("VmRSS")), under=5),
            Row("of that, data and not code", "MiB", data),
        ]


def config_tree(root: Path) -> None:
    """A host root with as many entries in /etc as a well-used server has there and among its units."""
    for number in range(CONFIG_FILES):
        path = root / f"etc/program-{number // 10}/part-{number}.conf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"setting_{line} = {number}\n" for line in range(20)))
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)


def count_versions(store: Path) -> int:
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as db:
        return int(db.execute("SELECT count(*) FROM file_versions").fetchone()[0])
    return 0


def watching(lab: Lab) -> list[Row]:
    with TemporaryDirectory() as root, TemporaryDirectory() as state, ExitStack() as stack:
        config_tree(Path(root))
        Path(state).chmod(0o711)
        config = Path(root, "off.yml")
        config.write_text("files: {enabled: false}")
        config.chmod(0o644)
        on = stack.enter_context(lab.fleetmind(f"--host-root={root}", state_dir=state))
        off = stack.enter_context(lab.fleetmind(f"--host-root={root}", f"--config={config}"))
        deadline = time.monotonic() + 3 * TIMEOUT_SECONDS
        while sum(map(count_versions, Path(state).glob("nodes/0/history*.db"))) < CONFIG_FILES:
            expect(time.monotonic() < deadline, "a first version of each file", "fewer")
            time.sleep(1)
        started, before = time.monotonic(), on.cpu_ms() - off.cpu_ms()
        for edit in range(SAMPLES // 6):
            Path(root, "etc/program-0/part-0.conf").write_text(f"edit = {edit}\n")
            time.sleep(6 * INTERVAL_SECONDS)
        share = (on.cpu_ms() - off.cpu_ms() - before) * 100 / ((time.monotonic() - started) * 1000)
        Client(on).call("list_changes", {"where": "kind = file"}, lambda result: result["matched"] == SAMPLES // 6)
        return [Row(f"watching {CONFIG_FILES:,} config files, with an edit a minute: CPU", "%", share, under=0.05)]


def stretch(store: Path) -> None:
    """Repeats a short recording's rows until they fill a day and a month."""
    now = int(time.time() * 1000)
    with closing(sqlite3.connect(store)) as db, db:
        for table, days, length in [("samples", 1, INTERVAL_SECONDS * 1000), ("summaries", 30, 900_000)]:
            rows = db.execute(f"SELECT steady, top FROM {table} ORDER BY odometer").fetchall()
            db.execute(f"DELETE FROM {table}")
            ages = enumerate(range(0, days * DAY_MS, length))
            frames = [(30 * DAY_MS - age, now - age - length, now - age, *rows[n % len(rows)]) for n, age in ages]
            db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", reversed(frames))
        db.execute("UPDATE names SET in_samples = ?1, in_summaries = ?1", [31 * DAY_MS])


def has_summaries(store: Path) -> bool:
    if not store.exists() or store.stat().st_size == 0:
        return False
    with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as db:
        return bool(db.execute("SELECT count(*) >= 2 FROM summaries").fetchone()[0])


def is_of_a_month(result: Json) -> bool:
    since = time.mktime(time.strptime(result["since"], "%Y-%m-%dT%H:%M:%SZ"))
    count = result["total" if "total" in result else "matched"]
    return bool(time.time() - since > 29 * 86_400 and count > 0 and "unavailable" not in result)


def queries(lab: Lab) -> list[Row]:
    with TemporaryDirectory() as state:
        Path(state).chmod(0o711)
        store = Path(state, "nodes/0/history.db")
        with lab.fleetmind("--history-interval-seconds=0.05", state_dir=state):
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not has_summaries(store):
                expect(time.monotonic() < deadline, "two summaries", "fewer")
                time.sleep(0.5)
        stretch(store)
        with lab.fleetmind(state_dir=state) as daemon:
            read = partial(Client(daemon).call, "read_history")
            calls = {
                "30 days, four series": partial(
                    read, {"since": "30d", "metrics": ["cpu_busy_percent", "memory_used", "load1"]}, is_of_a_month
                ),
                "30 days, every series ranked": partial(read, {"since": "30d"}, is_of_a_month),
                "8 hours in full detail, every series ranked": partial(read, {"since": "8h"}, lambda r: r["total"]),
                "the top processes 20 days ago": partial(read, {"at": "20d"}, lambda result: result["processes"]),
            }
            times = medians(*(partial(wall_ms, call) for call in calls.values()))
        rows = [Row(name, "ms", took, under=100) for name, took in zip(calls, times, strict=True)]
        return [*rows, Row("the store, with 30 days", "MiB", store.stat().st_size / 2**20, under=64)]


def run(lab: Lab) -> Table:
    with crowd(lab):
        rows = cost(lab) + watching(lab) + queries(lab)
    return Table(
        f"With {PROCESSES} processes, {AWAKE} of which run between any two samples. The cost is a daemon's less that of "
        f"one with `--no-history`, side by side for {SAMPLES * INTERVAL_SECONDS} s. The month is a short real recording, "
        "repeated, and its queries are in elapsed time. The cost of watching files is a daemon's less that of one with "
        "`files.enabled: false`, once the first versions are stored.",
        rows,
    )
