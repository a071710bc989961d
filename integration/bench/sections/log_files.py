"""`read_log` beside `grep -E`, on an access log that is in the page cache. LOG_MEGABYTES sets its size."""

import os
import random
import time
import zlib
from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from client import Client, Json, Plausible
from lab import Lab
from measure import expect, medians, output, wall_ms
from report import Row, Table

MEGABYTES = int(os.environ.get("LOG_MEGABYTES", "1000"))
LINES_A_SECOND = 60
STAMP = "%d/%b/%Y:%H:%M:%S +0000"
RARE = b'10.0.0.1 - - [TIME] "POST /api/orders/refund HTTP/1.1" 507 0 "-" "quota exceeded"\n'
# The first is text that no other line has. The second starts as many lines do, and the third has classes and choices.
PATTERNS = ["quota exceeded", "POST /api/orders/refund", '" 5[0-9]{2} [0-9]+ |out of memory']
SWOLLEN_GIGABYTES = 10


def one_second(chance: random.Random) -> bytes:
    paths = ["/", "/api/orders/", "/api/users/", "/static/app.js?v=", "/search?q=item"]
    agents = ["Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "curl/8.5.0", "okhttp/4.12.0"]
    lines = (
        f"10.{chance.randrange(256)}.{chance.randrange(256)}.{chance.randrange(256)} - - [TIME] "
        f'"{chance.choice(["GET", "GET", "POST"])} {chance.choice(paths)}{chance.randrange(10**6)} HTTP/1.1" '
        f'{chance.choice([200, 200, 200, 304, 404])} {chance.randrange(10**5)} "-" "{chance.choice(agents)}"\n'
        for _ in range(LINES_A_SECOND)
    )
    return "".join(lines).encode()


def write_log(path: Path, megabytes: int, end: int) -> None:
    """The log ends at `end`, and its first line is the rare one."""
    chance = random.Random(0)
    seconds = [one_second(chance) for _ in range(100)]
    line_bytes = sum(map(len, seconds)) / len(seconds) / LINES_A_SECOND + len(time.strftime(STAMP)) - len("TIME")
    start = end - int(megabytes * 10**6 / line_bytes / LINES_A_SECOND)
    with path.open("wb") as log:
        for second in range(start, end + 1):
            text = RARE if second == start else seconds[second % len(seconds)]
            log.write(text.replace(b"TIME", time.strftime(STAMP, time.gmtime(second)).encode()))
    os.sync()


def write_swelling(path: Path) -> None:
    member = zlib.compress(b"the same line, again and again\n" * (10**8 // 31), wbits=31)
    path.write_bytes(member * SWOLLEN_GIGABYTES * 10)


def has_rows(count: int) -> Plausible:
    return lambda result: len(result["rows"]) == count and "unavailable" not in result


def call_ms(client: Client, arguments: Mapping[str, object], plausible: Plausible) -> float:
    return wall_ms(partial(client.call, "read_log", {"path": "/var/log/access.log", **arguments}, plausible))


def search(client: Client, log: Path, pattern: str) -> Row:
    def grep() -> None:
        found = output("grep", "-E", pattern, log)
        expect(found.count("\n") == 1, "one line from grep", found)

    ours, theirs = medians(partial(call_ms, client, {"match": pattern}, has_rows(1)), partial(wall_ms, grep))
    shown = pattern.replace("|", "\\|")
    return Row(f"one rare line, `{shown}`", "ms", ours, ("grep -E", theirs), share=Fraction(1))


def windows(client: Client, end: int) -> list[Row]:
    def is_whole_summary(result: Json) -> bool:
        return bool(result["scanned"] == 600 * LINES_A_SECOND and "unavailable" not in result)

    last = {"since": f"@{end - 599}"}
    earlier = {"since": f"@{end - 1799}", "until": f"@{end - 1200}"}
    cases: list[tuple[str, Mapping[str, object], Plausible, int | None]] = [
        ("the last ten minutes", last, has_rows_at_all, 50),
        ("a search of the last ten minutes", {**last, "match": PATTERNS[0]}, has_rows(0), 50),
        ("errors of the last ten minutes", {**last, "level": "err"}, has_rows(0), 50),
        ("ten earlier minutes", earlier, has_rows_at_all, 50),
        (
            f"a summary of the last ten minutes, {600 * LINES_A_SECOND:,} lines",
            {**last, "summarize": True},
            is_whole_summary,
            None,
        ),
    ]
    return [
        Row(name, "ms", medians(partial(call_ms, client, arguments, plausible))[0], under=under)
        for name, arguments, plausible, under in cases
    ]


def has_rows_at_all(result: Json) -> bool:
    return len(result["rows"]) > 10 and "unavailable" not in result


def swelling(client: Client) -> Row:
    def says_so(result: Json) -> bool:
        return any("swelled past the limit" in gap["why"] for gap in result.get("unavailable", []))

    [elapsed] = medians(partial(call_ms, client, {"path": "/var/log/flood.log", "match": "other"}, says_so))
    return Row(f"a gzip file that swells to {SWOLLEN_GIGABYTES} GB, until it is cut", "ms", elapsed, under=1000)


def peak_mib(lab: Lab, flags: list[str], end: int) -> float:
    """Each size has a daemon of its own, which gets the same calls."""
    with lab.fleetmind(*flags) as daemon:
        client = Client(daemon)
        call_ms(client, {"match": PATTERNS[0]}, has_rows(1))
        call_ms(client, {"since": f"@{end - 599}"}, has_rows_at_all)
        return daemon.memory_mib("VmHWM")


def run(lab: Lab) -> Table:
    with TemporaryDirectory(dir=lab.tools) as root:
        Path(root).chmod(0o755)
        log, end = Path(root, "var/log/access.log"), int(time.time())
        log.parent.mkdir(parents=True)
        write_log(log, MEGABYTES, end)
        write_swelling(log.with_name("flood.log.1.gz"))
        flags = [f"--host-root={root}", "--call-timeout-seconds=55"]
        with lab.fleetmind(*flags) as daemon:
            client = Client(daemon)
            rows = [*(search(client, log, pattern) for pattern in PATTERNS), *windows(client, end), swelling(client)]
        small = peak_mib(lab, flags, end)
        write_log(log, 10 * MEGABYTES, end)
        large = peak_mib(lab, flags, end)
    floor = (f"at {MEGABYTES:,} MB", small)
    rows.append(Row(f"peak resident at {10 * MEGABYTES:,} MB", "MiB", large, floor=floor, floor_share=Fraction(11, 10)))
    return Table(
        f"Elapsed time of `read_log` on an access log of {MEGABYTES:,} MB with {LINES_A_SECOND} lines a second, with a "
        "warm cache. The rare line is the file's first, so both programs read all of it; grep runs in the C locale.",
        rows,
    )
