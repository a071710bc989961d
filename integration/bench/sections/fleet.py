"""Meshes of real daemons on loopback."""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from statistics import median

from client import TOKEN, Client, Json
from daemon import Daemon, connect
from lab import Lab
from measure import TIMEOUT_SECONDS, expect, medians, wall_ms
from report import Row, Table

# Nodes, and the targets for a merged query in ms, idle CPU in ms a second, and memory in MiB.
SIZES: list[tuple[int, float | None, float | None, float | None]] = [
    (3, None, None, None),
    (20, 15, 0.2, 12),
    (100, 75, 1, 24),
]
HEARTBEAT_SECONDS = 10
IDLE_SECONDS = 2 * HEARTBEAT_SECONDS
QUERY: Json = {"tool": "system_info", "merge": {"group_by": ["kernel_release"]}}


def start(lab: Lab, name: str, seed: Daemon | None) -> AbstractContextManager[Daemon]:
    return lab.fleetmind(
        "--fleet",
        "--no-history",
        f"--node-name={name}",
        *([f"--join-url=http://127.0.0.1:{seed.port}"] if seed else []),
    )


def wait_until_all_have(clients: list[Client], count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for client in clients:
        while client.call("list_fleet", {"where": ["status = alive"], "limit": 0})["matched"] != count:
            expect(time.monotonic() < deadline, f"{count} nodes in every roster", "fewer")
            time.sleep(0.005)


@contextmanager
def additions(node: Daemon) -> Iterator[list[str]]:
    """Afterwards, the list holds each node that was announced as added up to the next heartbeat of the last one."""
    names: list[str] = []
    with closing(connect(node.port)) as connection:
        connection.request("GET", "/fleet/events", headers={"Authorization": f"Bearer {TOKEN}"})
        lines = (line.decode().strip() for line in connection.getresponse())
        yield names
        for line in lines:
            if line.startswith("event:"):
                name = json.loads(next(lines).removeprefix("data:"))["name"]
                if line.endswith("peer_added"):
                    names.append(name)
                elif name == "joiner":
                    return


def wait_until_before_beat(seconds: float) -> None:
    """Nodes beat together, by the wall clock."""
    time.sleep((-seconds - time.time()) % HEARTBEAT_SECONDS)


def idle(nodes: list[Daemon]) -> tuple[float, float]:
    """The median node's CPU in ms a second, over whole heartbeats, and the largest node's memory."""
    before = [node.cpu_ms() for node in nodes]
    time.sleep(IDLE_SECONDS)
    cpu = median(node.cpu_ms() - start for node, start in zip(nodes, before, strict=True)) / IDLE_SECONDS
    return cpu, max(node.memory_mib("VmRSS") for node in nodes)


def measure(lab: Lab, size: int, query_ms: float | None, cpu_ms: float | None, memory_mib: float | None) -> list[Row]:
    with ExitStack() as running:
        nodes: list[Daemon] = []
        for number in range(size - 2):
            nodes.append(running.enter_context(start(lab, f"node{number}", nodes[0] if nodes else None)))
            # One after another: on a few cores, a hundred key derivations at once would starve each other.
            wait_until_all_have([Client(nodes[-1])], len(nodes))
        clients = [Client(node) for node in nodes]
        wait_until_all_have(clients, len(nodes))

        def join(name: str) -> None:
            nodes.append(running.enter_context(start(lab, name, nodes[0])))
            clients.append(Client(nodes[-1]))
            wait_until_all_have(clients, len(nodes))

        wait_until_before_beat(HEARTBEAT_SECONDS / 2)
        joined = wall_ms(partial(join, f"node{len(nodes)}"))
        wait_until_before_beat(joined / 2000)
        with additions(nodes[1]) as added:
            joined_in_beat = wall_ms(partial(join, "joiner"))
        expect(added.count("joiner") == 1, "one peer_added for the joiner", added)

        ask = partial(clients[0].call, "fleet_query", QUERY, lambda answer: answer["rows"][0]["count"] == size)
        in_turn = partial(wall_ms, lambda: [client.call("system_info", {}) for client in clients])
        merged, single = medians(partial(wall_ms, ask), in_turn, rounds=31)
        answer_kb = len(json.dumps(ask(), separators=(",", ":"))) / 1000
        cpu, memory = idle(nodes)

        os.kill(nodes[1].pid, signal.SIGSTOP)
        waited = wall_ms(
            partial(clients[0].call, "fleet_query", QUERY | {"timeout_seconds": 1}, lambda a: a["missing_count"] == 1)
        )
    return [
        Row(
            f"{size} nodes: merged `system_info`", "ms", merged, ("single calls in turn", single), query_ms, Fraction(1)
        ),
        Row(f"{size} nodes: its answer", "KB", answer_kb, under=1),
        Row(f"{size} nodes: with one stopped, and a timeout of 1 s", "ms", waited, under=1020),
        Row(f"{size} nodes: from a joiner's exec to every roster", "ms", joined, under=1000),
        Row(f"{size} nodes: the same, with a heartbeat halfway", "ms", joined_in_beat, under=1000),
        Row(f"{size} nodes: idle CPU each second", "ms", cpu, under=cpu_ms),
        Row(f"{size} nodes: resident", "MiB", memory, under=memory_mib),
    ]


def run(lab: Lab) -> Table:
    rows = [row for size in SIZES for row in measure(lab, *size)]
    return Table(
        "Elapsed time, with all nodes sharing this machine's cores and the recorder off. "
        "The timed joins are those of the last two nodes, and the last was announced exactly once.",
        rows,
    )
