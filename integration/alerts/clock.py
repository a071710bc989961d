"""Time in the lab, which runs SPEED times as fast as the shipped files say. All arguments are in their seconds."""

import os
import re
import time
from collections.abc import Callable

from measure import expect

SPEED = float(os.environ.get("SPEED", "1"))
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def now() -> float:
    return time.monotonic() * SPEED


def scaled(config: str) -> str:
    """A config of Prometheus or Alertmanager, with each duration divided by SPEED."""
    return re.sub(r"\b(\d+)([smh])\b", lambda m: f"{int(m[1]) * UNIT_SECONDS[m[2]] * 1000 / SPEED:.0f}ms", config)


def wait_until(what: str, holds: Callable[[], object], seconds: float = 600) -> None:
    deadline = now() + seconds
    while not holds():
        expect(now() < deadline, what, f"no sign of it in {seconds} s")
        time.sleep(0.1)


def let_pass(seconds: float) -> None:
    """Only waiting can show that something does not happen."""
    time.sleep(seconds / SPEED)
