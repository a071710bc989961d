"""Resident memory and start-up time, beside node-exporter."""

import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from client import Client, Json
from daemon import Daemon, get
from lab import Lab
from measure import expect, medians
from report import Row, Table

PEER = "node-exporter"
CALLS = 1000
STARTS = 11
# Past the recorder's first samples, since it is about 1 MiB smaller before them.
IDLE_SECONDS = 70
SCRAPE_BUDGET_SECONDS = 45


def ready_ms(start: Callable[[], AbstractContextManager[Daemon]]) -> float:
    with start() as daemon:
        return daemon.ready_ms


def queries(tool: Json) -> list[Json]:
    """Made from the tool's schemas, so that a new tool joins the mix by itself."""
    needed = {
        name: {"pid": 1, "unit": "systemd-journald", "tool": "system_info", "path": "/etc/passwd"}[name]
        for name in tool["inputSchema"].get("required", [])
    }
    if tool["name"] == "disk_usage":
        needed["path"] = "/etc"
    if tool["name"] == "profile_process":
        needed = {"pid": 1, "seconds": 0.1}
    if "where" not in tool["inputSchema"]["properties"]:
        return [needed]
    columns = tool["outputSchema"]["properties"]["rows"]["items"]["properties"]
    text = next(name for name, schema in columns.items() if schema.get("type") == "string")
    shapes: list[Json] = [{}, {"fields": ["*"]}, {"where": [f"{text} ~ ^[a-z0-9/].*"]}, {"group_by": [text]}]
    return [needed | shape for shape in shapes]


def call_everything(daemon: Daemon) -> int:
    """Returns how many tools there are."""
    client = Client(daemon)
    list_tools = partial(client.request, "tools/list", {})
    tools = list_tools()["tools"]
    mix = [list_tools, *(partial(client.call, tool["name"], query) for tool in tools for query in queries(tool))]
    for call in itertools.islice(itertools.cycle(mix), CALLS):
        call()
    return len(tools)


def scrape(daemon: Daemon) -> int:
    """Returns how many scrapes there was time for."""
    deadline = time.monotonic() + SCRAPE_BUDGET_SECONDS
    done = 0
    while done < CALLS and time.monotonic() < deadline:
        status, metrics = get(daemon.port, "/metrics")
        expect(status == 200 and b"node_memory_MemTotal_bytes" in metrics, "metrics", (status, metrics))
        done += 1
    return done


def run(lab: Lab) -> Table:
    ready, peer_ready = medians(partial(ready_ms, lab.fleetmind), partial(ready_ms, lab.node_exporter), rounds=STARTS)
    with lab.fleetmind() as ours, lab.node_exporter() as peer:

        def resident(measure: str, under: float) -> list[Row]:
            kinds = [(measure, "VmRSS", under), ("of that, data and not code", "RssAnon", None)]
            return [
                Row(name, "MiB", ours.memory_mib(field), (PEER, peer.memory_mib(field)), most)
                for name, field, most in kinds
            ]

        time.sleep(IDLE_SECONDS)
        idle = resident("resident, idle", under=8)
        # Ours goes last, so that it has no time to give memory back before it is read.
        scrapes = scrape(peer)
        tools = call_everything(ours)
        used = resident(f"resident after {CALLS:,} calls", under=12)
    return Table(
        f"Idle is {IDLE_SECONDS} s after the start, when the recorder has written its first samples. "
        f"The calls mix tools/list and all {tools} tools, with regex filters, groups and all fields. "
        f"{PEER}, without its systemd collector, served {scrapes:,} scrapes.",
        [*idle, *used, Row("exec to first HTTP answer", "ms", ready, (PEER, peer_ready), under=20)],
    )
