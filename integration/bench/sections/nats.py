"""Fleets on a real NATS broker: of real daemons, and of simulated responders."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from statistics import mean, median

from client import TOKEN, Client, Json
from daemon import Daemon, connect, free_port, serve
from lab import Lab
from measure import expect, medians, wall_ms
from report import Row, Table

SIZES = [10, 100, 1000]
KILLED = 50
SIMULATED = 10_000
IDLE_SECONDS = 20
ROUNDS = 9
QUERY: Json = {"tool": "system_info", "merge": {"group_by": ["kernel_release"]}}


class Fleet:
    """A broker and a gateway, which is the node that is asked."""

    def __init__(self, lab: Lab, running: ExitStack) -> None:
        self.lab, self.running, port = lab, running, free_port()
        self.url = f"nats://127.0.0.1:{port}"
        server = lab.tools.parent / "servers/usr/sbin/nats-server"
        self.broker = running.enter_context(serve(lambda http: [server, "-p", str(port), "-m", str(http)], "/varz"))
        self.gateway = running.enter_context(self.node("gateway", "--gateway"))

    def node(self, name: str, *flags: str) -> AbstractContextManager[Daemon]:
        return self.lab.fleetmind(f"--nats-url={self.url}", f"--node-name={name}", "--no-history", *flags)

    def wait_for(self, count: int, pause: float) -> None:
        deadline = time.monotonic() + 300
        while f'fleetmind_peers{{status="alive"}} {count - 1}\n' not in self.request("GET", "/metrics"):
            expect(time.monotonic() < deadline, f"{count} nodes in the roster", "fewer")
            time.sleep(pause)

    def request(self, method: str, path: str, body: Json | None = None) -> str:
        with closing(connect(self.gateway.port)) as connection:
            headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
            connection.request(method, path, json.dumps(body) if body else None, headers)
            return connection.getresponse().read().decode()


def measure(fleet: Fleet, size: int, label: str, others: list[Daemon], are_real: bool) -> list[Row]:
    """`others` are the processes that hold the other nodes."""
    parts = [[fleet.gateway], [fleet.broker], others]

    def cpu_ms() -> list[float]:
        return [sum(process.cpu_ms() for process in part) for part in parts]

    def spent_since(before: list[float], times: float) -> list[float]:
        gateway, broker, rest = ((now - then) / times for now, then in zip(cpu_ms(), before, strict=True))
        return [gateway, broker, rest / (size - 1)]

    before = cpu_ms()
    time.sleep(IDLE_SECONDS)
    idle = spent_since(before, IDLE_SECONDS)

    def is_whole(answer: Json) -> bool:
        return bool(answer["answered"] == answer["rows"][0]["count"] == size)

    ask = partial(Client(fleet.gateway).call, "fleet_query", QUERY, is_whole)
    answer_kb, before = len(json.dumps(ask(), separators=(",", ":"))) / 1000, cpu_ms()
    merged = median(wall_ms(ask) for _ in range(ROUNDS))
    # Audit lines are written a moment after their calls.
    time.sleep(0.2)
    busy, peer = spent_since(before, ROUNDS), None
    if are_real:
        clients = [Client(node) for node in [fleet.gateway, *others]]
        in_turn = partial(wall_ms, lambda: [client.call("system_info", {}) for client in clients])
        merged, single = medians(partial(wall_ms, ask), in_turn, rounds=ROUNDS)
        peer = ("single calls in turn", single)

    is_target = size == SIZES[-1]
    rows = [
        Row("merged `system_info`", "ms", merged, peer, 1000 if is_target else None, Fraction(1) if peer else None),
        Row("its answer", "KB", answer_kb, under=10 if is_target else None),
        *(Row(f"its CPU, {who}", "ms", ms) for who, ms in zip(["asker", "broker", "each node"], busy, strict=True)),
        *(
            Row(f"idle CPU each second, {who}", "ms", ms)
            for who, ms in zip(["gateway", "broker", "each node"], idle, strict=True)
        ),
        Row("peak resident, asker", "MiB", fleet.gateway.memory_mib("VmHWM"), under=100 if is_target else None),
        Row("resident, broker", "MiB", fleet.broker.memory_mib("VmRSS")),
        *([Row("resident, each node", "MiB", mean(node.memory_mib("VmRSS") for node in others))] if are_real else []),
    ]
    return [row.named(f"{label}: {row.measure}") for row in rows]


def first_question(fleet: Fleet, size: int, label: str) -> Row:
    """To a node that must gather the roster first."""
    with fleet.node("newcomer") as node:
        fleet.wait_for(size + 1, 0.1)
        took = wall_ms(partial(Client(node).call, "fleet_query", QUERY, lambda answer: answer["answered"] == size + 1))
        os.kill(node.pid, signal.SIGTERM)
        fleet.wait_for(size, 0.1)
    return Row(f"{label}: the first question to a node that is no gateway", "ms", took)


def real(lab: Lab) -> list[Row]:
    with ExitStack() as running:
        fleet, rows = Fleet(lab, running), []
        nodes: dict[str, Daemon] = {}
        for size in SIZES:
            for number in range(len(nodes) + 1, size):
                nodes[f"node{number}"] = running.enter_context(fleet.node(f"node{number}"))
                # A few at a time: each spends a fifth of a second on its keys.
                if number % 10 == 9:
                    fleet.wait_for(number + 1, 0.05)
            rows += measure(fleet, size, f"{size:,} nodes", list(nodes.values()), are_real=True)

        label, killed = f"{SIZES[-1]:,} nodes", set(list(nodes)[:: len(nodes) // KILLED][:KILLED])
        rows.append(first_question(fleet, SIZES[-1], label))
        for name in killed:
            os.kill(nodes[name].pid, signal.SIGKILL)
        # The newcomer has left, and would be missing too.
        query = QUERY | {"nodes": ["node*", "gateway"], "limit": 10}

        def are_named(answer: Json) -> bool:
            return {node["node"] for node in answer["missing"]} == killed and answer["missing_count"] == KILLED

        took = wall_ms(partial(Client(fleet.gateway).call, "fleet_query", query, are_named))
        return [*rows, Row(f"{label}: with {KILLED} just killed, and exactly those missing", "ms", took)]


@contextmanager
def responders(fleet: Fleet, count: int) -> Iterator[Daemon]:
    share = {"query": QUERY["merge"], "now": "2026-01-01T00:00:00Z"}
    call = {"revision": 2, "tool": QUERY["tool"], "timeout_seconds": 5, "merge": share}
    reply = fleet.request("POST", "/fleet/call", call)
    command = [str(fleet.lab.binary.with_name("examples") / "responders"), fleet.url, str(count), reply]
    with subprocess.Popen(command, env={"FLEETMIND_TOKEN": TOKEN}) as process:
        try:
            yield Daemon(process.pid, 0, 0)
        finally:
            process.kill()


def simulated(lab: Lab) -> list[Row]:
    with ExitStack() as running:
        fleet, label = Fleet(lab, running), f"{SIMULATED:,} simulated"
        process = running.enter_context(responders(fleet, SIMULATED - 1))
        fleet.wait_for(SIMULATED, 1)
        return [*measure(fleet, SIMULATED, label, [process], are_real=False), first_question(fleet, SIMULATED, label)]


def run(lab: Lab) -> Table:
    caption = "The broker and all nodes share this machine's cores, with the recorder off. The asker is a gateway."
    return Table(caption, real(lab) + simulated(lab))
