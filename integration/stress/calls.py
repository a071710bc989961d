"""Calls that may fail, and what their answers must hold if they do not."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from client import Client, Json
from daemon import Daemon, get
from measure import expect, output

BUDGET_BYTES = 10_000
PATIENCE_SECONDS = 20
QUICK_SECONDS = 1.0
BUSY = "busy"


@dataclass(frozen=True)
class Outcome:
    """Exactly one of `result` and `failure` is set."""

    seconds: float
    result: Json | None = None
    failure: str | None = None


def attempt(client: Client, tool: str, arguments: Json) -> Outcome:
    """A call must answer within its budget, say why it failed, or be refused with 503."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    started = time.monotonic()
    client.connection.request("POST", "/mcp", json.dumps(message).encode(), client.headers)
    response = client.connection.getresponse()
    body, seconds = response.read(), time.monotonic() - started
    if response.status == 503:
        return Outcome(seconds, failure=BUSY)
    expect(response.status == 200, f"{tool} to be answered", (response.status, body))
    result = json.loads(body)["result"]
    text = result["content"][0]["text"]
    if result["isError"]:
        expect(len(text) > 10 and "bug" not in text, f"a clear failure of {tool}", text)
        return Outcome(seconds, failure=text)
    expect("limit" in arguments or len(text.encode()) <= BUDGET_BYTES, f"{tool} to keep to its budget", len(text))
    return Outcome(seconds, result["structuredContent"])


def wait_until(holds: Callable[[], object], what: str) -> None:
    end = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        expect(time.monotonic() < end, what, f"no sign of it in {PATIENCE_SECONDS} s")
        time.sleep(0.05)


def every_tool(client: Client) -> list[tuple[str, Json]]:
    required: dict[str, Json] = {
        "disk_usage": {"path": "/etc"},
        "fleet_query": {"tool": "system_info", "merge": {}},
        "get_process": {"pid": 1},
        "list_files": {"path": "/etc"},
        "profile_process": {"pid": 1, "seconds": 0.1},
        "read_file": {"path": "/etc/passwd"},
        "unit_status": {"unit": "dbus"},
    }
    return [(tool["name"], required.get(tool["name"], {})) for tool in client.request("tools/list", {})["tools"]]


@dataclass(frozen=True)
class Landmark:
    """A call about something that does not change, and whether a result has it right."""

    tool: str
    arguments: Json
    is_right: Callable[[Json], object]


@contextmanager
def landmarks() -> Iterator[list[Landmark]]:
    place, own = Path("/mnt/landmark"), os.getpid()
    place.mkdir(exist_ok=True)
    output("mount", "-t", "tmpfs", "-o", "size=3M", "landmark", place)
    (place / "file").write_bytes(bytes(1 << 20))
    total = int(Path("/proc/meminfo").read_text().split()[1]) * 1024

    def row(tool: str, where: str, wanted: Json) -> Landmark:
        return Landmark(tool, {"where": [where], "fields": list(wanted)}, lambda table: table["rows"] == [wanted])

    with socket.create_server(("127.0.0.1", 7)), ExitStack() as afterwards:
        # Left by a run that failed, it would fail the next.
        afterwards.callback(output, "umount", "--lazy", place)
        yield [
            row(
                "list_processes", f"pid = {own}", {"name": Path("/proc/self/comm").read_text().strip(), "user": "root"}
            ),
            # A child holds it too, between its fork and its exec.
            Landmark(
                "list_sockets",
                {"where": ["local_port = 7", f"holder_pids = {own}"], "fields": ["state"]},
                lambda table: table["rows"] == [{"state": "listen"}],
            ),
            row("list_mounts", "source = landmark", {"size_bytes": 3 << 20, "used_bytes": 1 << 20}),
            row("list_network_interfaces", "name = lo", {"mtu": 65536}),
            Landmark("memory_info", {}, lambda memory: memory.get("total_bytes") == total),
            Landmark("system_info", {}, lambda system: system.get("kernel_release") == os.uname().release),
            Landmark("get_process", {"pid": own}, lambda process: process.get("user") == "root"),
            Landmark(
                "disk_usage", {"path": str(place)}, lambda usage: any(r["size_bytes"] >= 1 << 20 for r in usage["rows"])
            ),
        ]


@contextmanager
def watching_health(daemon: Daemon) -> Iterator[list[float]]:
    """The list gets how long each /healthz took, and every one must be quick."""
    times: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            started = time.monotonic()
            try:
                answer: object = get(daemon.port, "/healthz")[0]
            except OSError as error:
                answer = error
            times.append(time.monotonic() - started)
            expect(answer == 200, "/healthz to answer", (answer, times[-1]))

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield times
        finally:
            done.set()
    watcher.result()
    expect(max(times, default=0) < QUICK_SECONDS, "/healthz to stay quick", sorted(times)[-3:])


def count_of(daemon: Daemon, what: str) -> int:
    """Its `fd` or its `task`."""
    return len(os.listdir(f"/proc/{daemon.pid}/{what}"))
