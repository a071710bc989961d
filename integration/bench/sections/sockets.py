"""`list_sockets` on a busy pre-forking server, beside ss."""

import socket
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial

from client import Client, Json
from lab import Lab
from measure import command_cpu_ms, expect, medians, output
from report import Row, Table

CONNECTIONS = 5000
SOCKETS = 2 * CONNECTIONS
WORKERS = 16
REPEATS = 5


def start_worker(listener: socket.socket, connections: int) -> "subprocess.Popen[bytes]":
    """A process that holds the listener and both ends of some connections, until its stdin closes."""
    with ExitStack() as ours:
        held = [listener]
        for _ in range(connections):
            held.append(ours.enter_context(socket.create_connection(listener.getsockname())))
            held.append(ours.enter_context(listener.accept()[0]))
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[end.fileno() for end in held])


@contextmanager
def busy_server() -> Iterator[tuple[int, list[int]]]:
    """Yields the listener's port and the workers' pids."""
    with ExitStack() as workers:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            shares = [len(range(worker, CONNECTIONS, WORKERS)) for worker in range(WORKERS)]
            pids = [workers.enter_context(start_worker(listener, share)).pid for share in shares]
        yield port, sorted(pids)


def check_answers(client: Client, port: int, pids: list[int]) -> None:
    def rows(*where: str, **query: object) -> list[Json]:
        return list(client.call("list_sockets", {"where": ["protocol = tcp", *where], **query})["rows"])

    listeners = rows("state = listen", f"local_port = {port}", fields=["holder_pids"])
    expect(
        [sorted(row.get("holder_pids", [])) for row in listeners] == [pids], f"one listener held by {pids}", listeners
    )

    # Only these states hold still: the others expire between two looks.
    ours = {row["state"]: row["count"] for row in rows("state ~ ^(listen|established)$", group_by=["state"])}
    ss = Counter(line.split()[0] for line in output("ss", "-Htna").splitlines())
    expect(ours == {"listen": ss["LISTEN"], "established": ss["ESTAB"]}, f"the counts of ss, {ss}", ours)

    accepted = {row.get("pid"): row["count"] for row in rows(f"local_port = {port}", group_by=["pid"])}
    expect(set(accepted) == set(pids), "each connection to be put down to a worker", accepted)


def run(lab: Lab) -> Table:
    with busy_server() as (port, pids), lab.fleetmind() as daemon:
        client = Client(daemon)
        check_answers(client, port, pids)

        def plausible(table: Json) -> bool:
            return table["total"] > SOCKETS and any(row.get("pid") in pids for row in table["rows"])

        ours, ss = medians(
            partial(daemon.cpu_ms_per, partial(client.call, "list_sockets", {}, plausible), REPEATS),
            partial(command_cpu_ms, "ss", "-nap", plausible=lambda text: text.count('"cat"') > SOCKETS),
        )
    return Table(
        f"`list_sockets` with {CONNECTIONS:,} loopback connections ({SOCKETS:,} sockets) and {WORKERS} workers on one "
        "listener. The listener's `holder_pids` named every worker, and the counts matched ss.",
        [Row("CPU per call", "ms", ours, ("ss -nap", ss), share=Fraction(1, 2))],
    )
