"""A host of ten times the usual size, beside one of the usual size."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from calls import attempt, every_tool
from client import Client
from lab import Lab
from measure import expect, output

# For ten times the rows. A larger table misses the caches more often, which this allows for.
MOST_GROWTH = 20
SOCKETS_EACH = 2500
HOLD_SOCKETS = f"""
import socket, sys
listener = socket.create_server((sys.argv[1], 0))
held = [(socket.create_connection(listener.getsockname()), listener.accept()) for _ in range({SOCKETS_EACH // 2})]
print(flush=True)
sys.stdin.read()
"""
MOUNT_MANY = """
import ctypes, os, sys
for number in range(int(sys.argv[2])):
    os.mkdir(path := f"{sys.argv[1]}/{number}")
    assert ctypes.CDLL(None).mount(b"many", path.encode(), b"tmpfs", 0, b"size=1M") == 0
"""


@contextmanager
def holding(*command: str | Path) -> Iterator[None]:
    """A program that prints a line when it is ready, and ends when its stdin closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        expect(process.stdout and process.stdout.readline(), f"{command[0]} to get ready", "nothing")
        yield


def processes(lab: Lab, count: int) -> AbstractContextManager[None]:
    return holding(lab.tools / "sleepers", str(count))


@contextmanager
def sockets(_: Lab, count: int) -> Iterator[None]:
    with ExitStack() as held:
        for number in range(count // SOCKETS_EACH):
            held.enter_context(holding(sys.executable, "-c", HOLD_SOCKETS, f"127.2.{count % 251}.{number + 1}"))
        yield


@contextmanager
def mounts(_: Lab, count: int) -> Iterator[None]:
    place = mkdtemp(dir="/mnt")
    output("mount", "-t", "tmpfs", "many", place)
    output(sys.executable, "-c", MOUNT_MANY, place, str(count))
    yield
    output("umount", "--lazy", place)


@contextmanager
def interfaces(_: Lab, count: int) -> Iterator[None]:
    pair = "link add a{0} up group 7 type veth peer name b{0}\naddr add 10.{1}.{2}.1/24 dev a{0}\n"
    batch = "".join(pair.format(number, number // 250, number % 250) for number in range(count // 2))
    subprocess.run(["ip", "-batch", "-"], input=batch, text=True, check=True)
    yield
    output("ip", "link", "delete", "group", "7")


KINDS: list[tuple[Callable[[Lab, int], AbstractContextManager[None]], int, str]] = [
    (processes, 20_000, "list_processes"),
    (mounts, 5000, "list_mounts"),
    (interfaces, 1000, "list_network_interfaces"),
    # Last, since closed sockets linger.
    (sockets, 50_000, "list_sockets"),
]


def cpu_ms(lab: Lab, tool: str, rows: int) -> tuple[float, str]:
    """Of one call; and the slowest of all the tools, each of which must answer within its budget."""
    with lab.fleetmind("--no-history") as daemon:
        client = Client(daemon)

        def call() -> None:
            client.call(tool, {}, lambda table: table["total"] >= rows)

        call()
        took = median(daemon.cpu_ms_per(call, 1) for _ in range(5))
        outcomes = {name: attempt(client, name, given) for name, given in every_tool(client)}
        # There is one caller and nothing comes or goes, so no failure is expected, not even busy.
        failures = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
        expect(not failures, "every tool to answer", failures)
        seconds, slowest = max((outcome.seconds, name) for name, outcome in outcomes.items())
        return took, f"`{slowest}` at {seconds:.2f} s; peak resident {daemon.memory_mib('VmHWM'):.0f} MiB"


def run(lab: Lab) -> Iterator[str]:
    for stage, count, tool in KINDS:
        with stage(lab, count // 10):
            usual, _ = cpu_ms(lab, tool, count // 10)
        with stage(lab, count):
            large, slowest = cpu_ms(lab, tool, count)
        yield (
            f"{count:,} {stage.__name__}: `{tool}` took {large:.0f} ms of CPU, {large / usual:.1f} times what a tenth "
            f"of them took. The slowest tool was {slowest}."
        )
        expect(large < MOST_GROWTH * usual, f"{tool} to grow with its rows", (usual, large))
