"""Clients that misbehave on loopback, while a good one goes on calling."""

import json
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

from calls import BUSY, QUICK_SECONDS, attempt, count_of, watching_health
from client import TOKEN, Client
from daemon import Daemon
from lab import Lab
from measure import expect

CROWD = 3000
BODY_TIMEOUT_SECONDS = 10
PEAK_MIB = 128
ANSWERED = '"isError":false'


def head(length: int) -> bytes:
    fields = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json"
    return f"POST /mcp HTTP/1.1\r\n{fields}\r\nContent-Length: {length}\r\n\r\n".encode()


def call(tool: str, arguments: object) -> bytes:
    params = {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()


def dial(daemon: Daemon, sent: bytes = b"") -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", daemon.port), 30)
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def status(connection: socket.socket) -> str:
    with suppress(ConnectionError):
        return connection.recv(12)[9:].decode() or "closed"
    return "closed"


def idle_connections(daemon: Daemon) -> str:
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
    with ExitStack() as held:
        for sent in [b"", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", head(len(ping)) + ping]:
            for _ in range(CROWD):
                held.enter_context(dial(daemon, sent))
        time.sleep(1)
        descriptors = count_of(daemon, "fd")
    expect(descriptors < 1024 + 64, "the connections to be capped", descriptors)
    return f"{3 * CROWD:,} idle connections, a third with the token: it held {descriptors} descriptors"


def slow_bodies(daemon: Daemon) -> str:
    with ExitStack() as held:
        crowd = [
            held.enter_context(dial(daemon, head(1 << 20) + b" " * (number % 2 * 60_000))) for number in range(CROWD)
        ]
        started = time.monotonic()
        ends = Counter(map(status, crowd))
        took = time.monotonic() - started
    expect(set(ends) <= {"408", "503", "closed"} and took < BODY_TIMEOUT_SECONDS + 2, "each to be ended", (ends, took))
    return f"{CROWD:,} bodies that never finish: all ended within {took:.1f} s, as {dict(ends)}"


def heavy_cases() -> dict[str, tuple[bytes, str]]:
    """Each message, and the words that show which limit it met. Those just within the limits cost the most."""

    def processes(*where: str) -> bytes:
        return call("list_processes", {"where": where})

    def merged(*where: str) -> bytes:
        return call("fleet_query", {"tool": "list_dmi", "merge": {"where": where}})

    def nodes(*selectors: str) -> bytes:
        return call("fleet_query", {"tool": "list_dmi", "nodes": selectors})

    nested = call("list_mounts", "@").replace(b'"@"', b'{"where":' * 200 + b"0" + b"}" * 200)
    exploding, glob = r"((\w{100}){100}){100}", "*a*b*c" * 170
    return {
        "too long": (bytes(2 << 20), "at most 1 MiB"),
        "too many brackets": (b"[" * 1_000_000, "at most 16,384 commas"),
        "too many commas": (call("list_mounts", {"fields": [0] * 300_000}), "at most 16,384 commas"),
        "deep": (b"[" * 200 + b"]" * 200, "recursion limit"),
        "deep arguments": (nested, "recursion limit"),
        "many fields": (call("list_mounts", {"fields": ["source"] * 16_000}), "at most 128 names"),
        "many keys": (call("list_mounts", {f"k{number}": 0 for number in range(16_000)}), "unknown argument"),
        "long name": (call("x" * 1_000_000, {}), "unknown tool"),
        "long pattern": (processes("name ~ " + "(a|b)" * 100_000), "at most 1024 bytes"),
        "exploding pattern": (processes(f"name ~ {exploding}"), "repetitions written out"),
        "exploding match": (call("read_dmesg", {"match": exploding}), "repetitions written out"),
        "wide classes": (processes(*["name ~ (?i)" + "[ -\U0010ffff]" * 100] * 8), "Unicode not allowed"),
        "many conditions": (processes(*["pid > 0"] * 16_000), "at most 32 conditions"),
        "many patterns": (merged(*["node ~ .{1000}"] * 32), "at most 8 regular expressions"),
        "8 large patterns": (merged(*[f"node ~ .{{{1000 - number}}}" for number in range(8)]), ANSWERED),
        "many selectors": (nodes(*["a"] * 16_000), "at most 1024 selectors"),
        "many globs": (nodes(*[glob] * 1000), "at most 32 of nodes"),
        "long glob": (nodes(glob * 1000), "at most 1024 bytes"),
        "32 globs": (nodes(*[glob] * 32), "no node is called"),
    }


def heavy_messages(daemon: Daemon) -> str:
    cases = heavy_cases()

    def reply_to(name: str) -> str:
        body = cases[name][0]
        with dial(daemon, head(len(body)) + body) as connection, HTTPResponse(connection) as response:
            response.begin()
            return BUSY if response.status == 503 else response.read().decode()

    def seconds_alone(name: str) -> float:
        started, reply = time.monotonic(), reply_to(name)
        expect(cases[name][1] in reply, f"{name} to get `{cases[name][1]}`", reply)
        return time.monotonic() - started

    slowest, name = max((seconds_alone(name), name) for name in cases)
    expect(slowest < QUICK_SECONDS / 2, f"{name} to be dealt with quickly", slowest)
    crowd = list(cases) * 20
    with ThreadPoolExecutor(16) as senders:
        for sent, reply in zip(crowd, senders.map(reply_to, crowd), strict=True):
            expect(reply == BUSY or cases[sent][1] in reply, f"{sent} to get `{cases[sent][1]}`, or busy", reply)
    return (
        f"{len(cases)} kinds of deep, wide or huge message, then 16 at once: "
        f"the slowest alone, {name}, took {slowest * 1000:.0f} ms"
    )


def hang_ups(daemon: Daemon) -> str:
    bodies = [call("load_info", {}), call("disk_usage", {"path": "/usr"}), call("fleet_query", {"tool": "check_run"})]
    for number in range(600):
        body = bodies[number % len(bodies)]
        with dial(daemon, head(len(body)) + body):
            time.sleep(number % 5 / 1000)
    time.sleep(1)
    before = daemon.cpu_ms()
    time.sleep(1)
    spent = daemon.cpu_ms() - before
    expect(spent < 100, "the work to have stopped", f"{spent} ms of CPU in a second")
    return f"600 hang-ups in mid-call: a second later it used {spent:.0f} ms of CPU a second"


def beside_a_good_client(daemon: Daemon, misbehave: Callable[[Daemon], str]) -> str:
    done = threading.Event()

    def behave() -> float:
        slowest = 0.0
        while not done.wait(0.05):
            client = Client(daemon)
            outcome = attempt(client, "system_info", {})
            client.connection.close()
            expect(outcome.result, "the good client to be served", outcome)
            slowest = max(slowest, outcome.seconds)
        return slowest

    with ThreadPoolExecutor(1) as pool, watching_health(daemon):
        good = pool.submit(behave)
        try:
            said = misbehave(daemon)
        finally:
            done.set()
    expect(good.result() < QUICK_SECONDS, "the good client to be served quickly", good.result())
    return f"{said}. The good client waited at most {good.result() * 1000:.0f} ms."


def run(lab: Lab) -> Iterator[str]:
    with lab.fleetmind() as daemon:
        for misbehave in [idle_connections, slow_bodies, heavy_messages, hang_ups]:
            yield beside_a_good_client(daemon, misbehave)
        peak = daemon.memory_mib("VmHWM")
        expect(peak < PEAK_MIB, f"under {PEAK_MIB} MiB", peak)
        yield f"Peak resident: {peak:.0f} MiB. Descriptors at the end: {count_of(daemon, 'fd')}."
