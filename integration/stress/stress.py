"""The stress runs. Start them through `run`, which provides the namespaces."""

import sys
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from traceback import format_exception_only

import bad_clients
import scale
import sick_host
import soak
from harness import begin
from lab import Lab
from measure import WrongAnswer

RUNS: dict[str, Callable[[Lab], Iterator[str]]] = {
    "bad-clients": bad_clients.run,
    "sick-host": sick_host.run,
    "scale": scale.run,
    "soak": soak.run,
}


def main(binary: str, tools: str, *chosen: str) -> int:
    status = 0
    for name in begin(chosen, RUNS):
        print(f"\n## {name}\n", flush=True)
        try:
            for line in RUNS[name](Lab(Path(binary), Path(tools))):
                print(f"- {line}", flush=True)
        # A crash shows as a broken connection.
        except (WrongAnswer, OSError, HTTPException) as error:
            print("FAILED:", "".join(format_exception_only(error)), flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
