"""What was seen, one line at a time. A failure does not stop the lab, since a run takes long."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

failures: list[str] = []
passes: list[str] = []
STARTED = time.monotonic()


def section(title: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.0f} s] {title}", flush=True)


def conclude() -> int:
    """Returns the exit status."""
    section(f"{len(passes)} passed, {len(failures)} failed")
    return 1 if failures else 0


def check(what: str, holds: object, seen: object = "") -> None:
    (passes if holds else failures).append(what)
    print(f"  ok    {what}" if holds else f"  FAIL  {what}: {seen!r}"[:3000], flush=True)


def same(what: str, ours: object, expected: object) -> None:
    check(what, ours == expected and expected not in (None, "", [], {}, set()), (ours, expected))


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    give_up = time.monotonic() + 300
    while not (found := attempt()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.5)
    return found


def eventually(what: str, holds: Callable[[], object]) -> None:
    try:
        check(what, wait_for(what, holds))
    except TimeoutError as error:
        check(what, False, error)
