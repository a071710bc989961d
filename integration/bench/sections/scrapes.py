"""The checks' schedule, and scrapes of one node and of a fleet, beside node-exporter."""

import json
import re
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from functools import partial
from tempfile import NamedTemporaryFile

from client import TOKEN
from daemon import Daemon, connect, get
from lab import Lab
from measure import TIMEOUT_SECONDS, expect, medians, wall_ms
from report import Row, Table

from sections.nats import Fleet

PEER = "node-exporter"
INTERVAL_SECONDS = 60
INTERVALS = 2
SCRAPES = 200
NODES = 1000


def scrape(node: Daemon, query: str = "") -> str:
    with closing(connect(node.port)) as connection:
        connection.request("GET", f"/metrics{query}", headers={"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        text = response.read().decode()
        expect(response.status == 200 and text.endswith("# EOF\n"), "a whole scrape", text[-300:])
        return text


def values(text: str, metric: str) -> list[float]:
    return [float(value) for value in re.findall(rf"^fleetmind_{metric}{{.*}} (\S+)$", text, re.MULTILINE)]


def wait_for_first_runs(node: Daemon) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (
        not 0 < len(values(text := scrape(node), "findings_age_seconds")) == len(values(text, "check_interval_seconds"))
    ):
        expect(time.monotonic() < deadline, "every check to have run", text)
        time.sleep(0.1)


def scrape_peer(peer: Daemon) -> None:
    status, metrics = get(peer.port, "/metrics")
    expect(status == 200 and b"node_memory_MemTotal_bytes" in metrics, "metrics", (status, metrics))


def schedule(lab: Lab) -> list[Row]:
    with lab.fleetmind("--no-history") as ours, lab.node_exporter() as peer:
        wait_for_first_runs(ours)
        scrape_peer(peer)
        before = ours.cpu_ms(), peer.cpu_ms()
        for _ in range(INTERVALS):
            time.sleep(INTERVAL_SECONDS)
            scrape_peer(peer)
        # The last run began a moment before this, and may not have ended.
        time.sleep(2)
        spent = ours.cpu_ms() - before[0], peer.cpu_ms() - before[1]
        ages = values(scrape(ours), "findings_age_seconds")
        expect(max(ages) < INTERVAL_SECONDS / 2, "every check to have just run", ages)
    share, peer_share = (100 * ms / (1000 * INTERVALS * INTERVAL_SECONDS) for ms in spent)
    measure = f"CPU of a daemon that runs {len(ages)} host checks every minute"
    return [Row(measure, "% of a core", share, (f"{PEER}, scraped every minute", peer_share), under=0.1)]


def one_node(lab: Lab) -> list[Row]:
    probes = 0

    def count(listener: socket.socket) -> None:
        nonlocal probes
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    probes += 1
                    connection.sendall(b"hello\n")

    with socket.create_server(("127.0.0.1", 0)) as listener, NamedTemporaryFile("w") as config:
        threading.Thread(target=count, args=[listener], daemon=True).start()
        target = {"address": f"127.0.0.1:{listener.getsockname()[1]}", "expect_banner": "hello"}
        json.dump({"check_interval_seconds": 3600, "checks": {"tcp": {"targets": [target]}}}, config)
        config.flush()
        with lab.fleetmind(f"--config={config.name}", "--no-history") as ours, lab.node_exporter() as peer:
            wait_for_first_runs(ours)
            expect(probes == 1, "the schedule to have asked the target once", probes)
            started = time.monotonic()
            cpu, peer_cpu = medians(
                partial(ours.cpu_ms_per, partial(scrape, ours), SCRAPES),
                partial(peer.cpu_ms_per, partial(scrape_peer, peer), SCRAPES // 10),
            )
            elapsed = time.monotonic() - started
            rerun = sum(age < elapsed for age in values(scrape(ours), "findings_age_seconds"))
    return [
        Row("one node: CPU of a scrape", "ms", cpu, (PEER, peer_cpu), share=Fraction(1)),
        Row("one node: checks that the scrapes ran", "checks", rerun, under=1),
        Row("one node: connections that they made to a target", "connections", probes - 1, under=1),
    ]


def whole_fleet(lab: Lab) -> list[Row]:
    with ExitStack() as running:
        fleet, nodes = Fleet(lab, running), []
        for number in range(1, NODES):
            nodes.append(running.enter_context(fleet.node(f"node{number}")))
            # A few at a time: each spends a fifth of a second on its keys.
            if number % 10 == 9:
                fleet.wait_for(number + 1, 0.05)
        fleet.wait_for(NODES, 0.05)
        wait_for_first_runs(nodes[-1])
        texts: list[str] = []
        together, in_turn = medians(
            partial(wall_ms, lambda: texts.append(scrape(fleet.gateway, "?fleet=true"))),
            partial(wall_ms, lambda: [scrape(node) for node in [fleet.gateway, *nodes]]),
        )
        for text in texts:
            known = sum(values(text, "findings_known")), sum(values(text, "findings_omitted"))
            expect(known == (NODES, 0), "all the findings of every node", known)
        peak = fleet.gateway.memory_mib("VmHWM")
    rows = [
        Row("a scrape of the fleet", "ms", together, ("a scrape of each in turn", in_turn), 5000, Fraction(1)),
        Row("its series", "series", sum(not line.startswith("#") for line in texts[-1].splitlines())),
        Row("its size", "MB", len(texts[-1]) / 1e6),
        Row("peak resident, gateway", "MiB", peak, under=100),
    ]
    return [row.named(f"{NODES:,} nodes: {row.measure}") for row in rows]


def run(lab: Lab) -> Table:
    return Table(
        f"The daemon's CPU is all that it used in {INTERVALS} intervals, with the default checks and the recorder off. "
        "The fleet is of real daemons on NATS, which share this machine's cores and run their checks meanwhile.",
        schedule(lab) + one_node(lab) + whole_fleet(lab),
    )
