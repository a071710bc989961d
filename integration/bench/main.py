"""The benchmark. Start it through `run`, which provides the peers and the namespaces."""

import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from harness import begin
from lab import Lab
from measure import WrongAnswer, output
from report import Table, markdown
from sections import (
    calls,
    checks,
    disk_usage,
    fleet,
    history,
    log_files,
    memory,
    nats,
    overview,
    processes,
    scrapes,
    sockets,
    systemd,
    waits,
)

SECTIONS: dict[str, Callable[[Lab], Table]] = {
    "memory": memory.run,
    "processes": processes.run,
    "sockets": sockets.run,
    "waits": waits.run,
    "calls": calls.run,
    "overview": overview.run,
    "disk_usage": disk_usage.run,
    "checks": checks.run,
    "systemd": systemd.run,
    "log_files": log_files.run,
    "fleet": fleet.run,
    "nats": nats.run,
    "scrapes": scrapes.run,
    "history": history.run,
}


def machine() -> str:
    facts = (line.partition(":") for line in output("lscpu").splitlines())
    model = next((value.strip() for key, _, value in facts if key.strip() == "Model name"), platform.machine())
    return f"{model}, {len(os.sched_getaffinity(0))} cores, Linux {platform.release()}"


def main(binary: str, tools: str, *chosen: str) -> int:
    names, lab = begin(chosen, SECTIONS), Lab(Path(binary), Path(tools))
    print(f"{machine()}; {', '.join(lab.versions())}.\n", flush=True)
    tables, status = {}, 0
    for name in names:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            tables[name] = SECTIONS[name](lab)
        except WrongAnswer as error:
            tables[name], status = Table(f"WRONG ANSWER: {error}", []), 1
    print(markdown(tables))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
