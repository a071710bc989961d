"""`host_overview`, beside the commands that a person runs for a first look."""

import json
import socket
import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from client import Client, Json
from lab import Lab
from measure import expect, medians, output, wall_ms
from report import Row, Table

PROCESSES = 500
CROWD = 10_000
# Longer than FleetMind keeps a sample, so that each call has to take two.
LAPSE_SECONDS = 3.2
FIRST_LOOK = "uptime; free; df; top -bn2 -d0.2; ss -s; ip route"


def cold(client: Client, answers: list[Json]) -> float:
    time.sleep(LAPSE_SECONDS)
    return wall_ms(lambda: answers.append(client.call("host_overview", {})))


def late(answer: Json) -> list[str]:
    parts = [note["what"] for note in answer.get("unavailable", []) if note["why"].startswith("not read within")]
    return parts + [
        each["name"] for each in answer.get("not_covered", []) if each.get("why") == "it is still being checked"
    ]


def names_silent_target(answer: Json) -> bool:
    """The scheduled run gives up on the target after a while, and its finding is served from then on."""
    return "http" in late(answer) or any((f["check"], f["status"]) == ("http", "ERROR") for f in answer["findings"])


def measure(lab: Lab, name: str, processes: int, *flags: str) -> tuple[Row, list[Json]]:
    answers: list[Json] = []
    command = [str(lab.tools / "sleepers"), str(processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sleepers:
        expect(sleepers.stdout and sleepers.stdout.readline(), f"{processes} sleepers", "a failed fork")
        with lab.fleetmind(*flags) as daemon:
            by_hand = partial(wall_ms, partial(output, "sh", "-c", FIRST_LOOK))
            ours, theirs = medians(partial(cold, Client(daemon), answers), by_hand)
    cut = sum(bool(late(answer)) for answer in answers)
    label = f"{name}; something was late in {cut} of {len(answers)} calls"
    return Row(label, "ms", ours, ("six commands", theirs), under=500), answers


def run(lab: Lab) -> Table:
    usual, answers = measure(lab, f"{PROCESSES} processes", PROCESSES)
    expect(any(answer.get("top_memory") for answer in answers), "the top consumers", answers[-1])
    crowded, more = measure(lab, f"{CROWD:,} processes", CROWD)
    with TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0)) as silent:
        config = Path(directory, "config.yml")
        config.write_text(f"checks: {{http: {{targets: [{{url: 'http://127.0.0.1:{silent.getsockname()[1]}/'}}]}}}}")
        waiting, cut = measure(lab, "a service target that never answers", PROCESSES, f"--config={config}")
    expect(all(map(names_silent_target, cut)), "http to be named as not checked, or as an ERROR", cut)
    largest = max(
        len(json.dumps(each, separators=(",", ":"), ensure_ascii=False).encode()) for each in answers + more + cut
    )
    return Table(
        f"Elapsed time of `host_overview` with no recent sample, so it waits 200 ms for a second. The peer is `{FIRST_LOOK}`.",
        [usual, crowded, waiting, Row("the largest answer", "KB", largest / 1000, under=4)],
    )
