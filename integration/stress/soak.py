"""Many clients for a long time, while the host and the fleet change under them."""

import os
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median
from threading import Event

from calls import BUSY, Landmark, attempt, count_of, every_tool, landmarks, wait_until
from client import Client, Json
from daemon import Daemon
from lab import Lab
from measure import expect

CLIENTS = 64
SAMPLE_SECONDS = 2
# How much the last third may be over the one before it.
SLACK = {"resident MiB": 2.0, "threads": 2.0, "descriptors": 8.0}
CHURN = """
mkdir -p /mnt/churn
while :; do
    mount -t tmpfs churn /mnt/churn; ip link add churn0 up type veth peer name churn1
    for _ in 1 2 3 4 5 6 7 8; do sleep 0.05 & done; wait
    umount --lazy /mnt/churn; ip link delete churn0
done
"""


def churn_sockets(done: Event) -> None:
    while not done.wait(0.02):
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
            time.sleep(0.02)


def churn_peers(lab: Lab, seed: Daemon, done: Event) -> int:
    starts = 0
    while not done.is_set():
        flags = [f"--join-url=127.0.0.1:{seed.port}", f"--node-name=passing{starts % 3}", "--no-history"]
        with lab.fleetmind(*flags, state_dir="/mnt/passing") as peer:
            done.wait(4)
            os.kill(peer.pid, signal.SIGTERM if starts % 2 else signal.SIGKILL)
            done.wait(1)
        starts += 1
    return starts


def has_steady_nodes(answer: Json) -> bool:
    """Either each answered, or it is named as overloaded."""
    refused = {node["node"] for node in answer["missing"] if "overloaded" in node["why"]}
    adds_up = answer["asked"] == answer["answered"] + answer["missing_count"]
    return bool(adds_up and {"main", "steady"} <= {row["node"] for row in answer["rows"]} | refused)


def keep_calling(daemon: Daemon, marks: list[Landmark], done: Event, seed: int) -> Counter[str]:
    client, chooser, counts = Client(daemon), random.Random(seed), Counter[str]()
    others = [Landmark(tool, arguments, bool) for tool, arguments in every_tool(client)]
    while not done.is_set():
        mark = chooser.choice(marks if chooser.random() < 0.5 else others)
        outcome = attempt(client, mark.tool, mark.arguments)
        # No call names a process that goes, and a peer that left is told of in a result, so busy is the only excuse.
        if outcome.failure != BUSY:
            expect(outcome.result and mark.is_right(outcome.result), f"the right answer from {mark.tool}", outcome)
        counts["answered" if outcome.result else "refused as busy"] += 1
        if chooser.random() < 0.1:
            client.connection.close()
    return counts


def run(lab: Lab) -> Iterator[str]:
    seconds, done = int(os.environ["SOAK_SECONDS"]), Event()
    with ExitStack() as running, ThreadPoolExecutor(CLIENTS + 2) as pool:
        daemon = running.enter_context(lab.fleetmind("--fleet", "--node-name=main"))
        running.enter_context(lab.fleetmind(f"--join-url=127.0.0.1:{daemon.port}", "--node-name=steady"))
        wait_until(lambda: Client(daemon).call("list_fleet", {})["total"] == 2, "the steady node to join")
        fleet = Landmark("fleet_query", {"tool": "system_info", "merge": {"fields": ["hostname"]}}, has_steady_nodes)
        marks = [*running.enter_context(landmarks()), fleet]
        running.callback(running.enter_context(subprocess.Popen(["sh", "-c", CHURN])).kill)
        sockets, peers = pool.submit(churn_sockets, done), pool.submit(churn_peers, lab, daemon, done)
        clients = [pool.submit(partial(keep_calling, daemon, marks, done), seed) for seed in range(CLIENTS)]
        samples, end = [], time.monotonic() + seconds
        try:
            while time.monotonic() < end and not any(work.done() for work in clients):
                time.sleep(SAMPLE_SECONDS)
                samples.append([daemon.memory_mib("VmRSS"), count_of(daemon, "task"), count_of(daemon, "fd")])
        finally:
            done.set()
        counts = sum((client.result() for client in clients), Counter[str]())
        sockets.result()
        yield f"{seconds} s, {CLIENTS} clients, {peers.result()} peers come and gone: {dict(counts)}, and no wrong answer."

    third = len(samples) // 3
    for column, (name, slack) in enumerate(SLACK.items()):
        thirds = [median(sample[column] for sample in samples[at * third : (at + 1) * third]) for at in range(3)]
        yield f"The median {name} in each third: {', '.join(f'{value:.1f}' for value in thirds)}."
        expect(thirds[2] <= thirds[1] + slack, f"{name} to be flat", thirds)
