"""Taking figures, and checking the answers that they were taken on."""

import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 5
TIMEOUT_SECONDS = 60


class WrongAnswer(Exception):
    """What was measured did not do its job, so its figure would mean nothing."""


def expect(holds: object, what: str, got: object) -> None:
    if not holds:
        raise WrongAnswer(f"expected {what}, got {str(got)[:600]}")


def medians(*contenders: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """Each contender's median. They take turns, so that noise hits all alike, and a first round only warms up."""
    figures = [[contender() for contender in contenders] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*figures[1:], strict=True)]


def output(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
    expect(done.returncode == 0, f"{command[0]} to succeed", done.stderr)
    return done.stdout or done.stderr


def wall_ms(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def command_cpu_ms(*command: str | Path, plausible: Callable[[str], bool]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    text = output(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    expect(plausible(text), f"a full answer from {command[0]}", text)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000
