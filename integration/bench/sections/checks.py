"""Service checks on many targets, some of which never answer."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from functools import partial
from tempfile import NamedTemporaryFile

from client import Client
from lab import Lab
from measure import expect, medians, wall_ms
from report import Row, Table

TARGETS = 500
SILENT = 50
TIMEOUT_SECONDS = 2


def greet(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                connection.sendall(b"hello\n")


def is_greeted(address: tuple[str, int]) -> bool:
    with suppress(TimeoutError), socket.create_connection(address, TIMEOUT_SECONDS) as connection:
        return connection.recv(16).startswith(b"hello")
    return False


def run(lab: Lab) -> Table:
    listen = partial(socket.create_server, ("0.0.0.0", 0), backlog=4096)
    with listen() as talking, listen() as silent, NamedTemporaryFile("w") as config:
        threading.Thread(target=greet, args=[talking], daemon=True).start()
        ports = [(talking if number % (TARGETS // SILENT) else silent).getsockname()[1] for number in range(TARGETS)]
        addresses = [(f"127.1.{number // 250}.{number % 250 + 1}", port) for number, port in enumerate(ports)]
        targets = [{"address": f"{host}:{port}", "expect_banner": "hello"} for host, port in addresses]
        # With no schedule, no run is under way that a timed one would have to wait for.
        settings = {"timeout_seconds": TIMEOUT_SECONDS, "check_interval_seconds": 0}
        json.dump({**settings, "checks": {"tcp": {"targets": targets}}}, config)
        config.flush()

        def with_threads() -> None:
            with ThreadPoolExecutor(TARGETS) as pool:
                greeted = sum(pool.map(is_greeted, addresses))
            expect(greeted == TARGETS - SILENT, "every talking target to answer", greeted)

        with lab.fleetmind(f"--config={config.name}", "--no-history") as daemon:
            expected = {"OK": TARGETS - SILENT, "WARN": 0, "BAD": 0, "ERROR": SILENT}
            fresh = {"module": "tcp", "max_age_seconds": 0}
            check = partial(Client(daemon).call, "check_run", fresh, lambda r: r["summary"] == expected)
            ours, theirs = medians(partial(wall_ms, check), partial(wall_ms, with_threads), rounds=3)
            peak = daemon.memory_mib("VmHWM")
    return Table(
        f"A fresh `check_run` on {TARGETS} TCP targets, of which {SILENT} never answer, with a timeout of {TIMEOUT_SECONDS} s.",
        [
            Row(
                "elapsed",
                "ms",
                ours,
                ("a thread for each, in Python", theirs),
                1200 * TIMEOUT_SECONDS,
                Fraction(11, 10),
                ("one timeout", 1000 * TIMEOUT_SECONDS),
            ),
            Row("peak resident", "MiB", peak),
        ],
    )
