"""An HTTP server under measurement."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import TIMEOUT_SECONDS, expect

POLL_SECONDS = 0.0005
TAIL_LINES = 20


def connect(port: int) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)


def get(port: int, path: str) -> tuple[int, bytes]:
    with closing(connect(port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


@dataclass(frozen=True)
class Daemon:
    pid: int
    port: int
    ready_ms: float

    def memory_mib(self, field: str) -> float:
        """A `Vm` line of /proc/PID/status."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"\n{field}:")[2].split()[0]) / 1024

    def cpu_ms(self) -> float:
        """All threads, ended ones too, to the nanosecond; and children that were waited for, to the clock tick."""
        clock = ~self.pid << 3 | 2  # What clock_getcpuclockid(3) gives, which Python lacks.
        cutime, cstime = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        return (time.clock_gettime(clock) + (int(cutime) + int(cstime)) / os.sysconf("SC_CLK_TCK")) * 1000

    def cpu_ms_per(self, call: Callable[[], object], times: int) -> float:
        before = self.cpu_ms()
        for _ in range(times):
            call()
        return (self.cpu_ms() - before) / times


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def show_log(error: Exception, process: subprocess.Popen[bytes], log: Path) -> None:
    """The log is about to be deleted. Of a fleet, only the innermost server and those that ended are told of."""
    is_innermost = not hasattr(error, "__notes__")
    # A crash closes the connections a moment before it can be waited for.
    with suppress(subprocess.TimeoutExpired):
        process.wait(1 if is_innermost else 0)
    if is_innermost or process.returncode is not None:
        state = "still runs" if process.returncode is None else f"ended with status {process.returncode}"
        tail = [f"  {line[:500]}" for line in log.read_text(errors="replace").splitlines()[-TAIL_LINES:]]
        print(f"Server {process.pid} {state}. Its log ends:", *tail, sep="\n", file=sys.stderr)
        error.add_note(f"Server {process.pid} {state}; the end of its log is on stderr.")


@contextmanager
def serve(
    command: Callable[[int], Sequence[str | Path]], probe: str, status: int = 200, env: Mapping[str, str] | None = None
) -> Iterator[Daemon]:
    """Runs `command(port)` in a scratch directory. It is ready once GET `probe` answers, which must be with `status`."""
    port = free_port()
    with TemporaryDirectory() as home, Path(home, "log").open("wb") as log:
        # Nothing of the caller's environment or home may configure what is measured.
        environment = {"PATH": os.environ["PATH"], "HOME": home, **(env or {})}
        started = time.perf_counter()
        with subprocess.Popen(command(port), cwd=home, env=environment, stdout=log, stderr=log) as process:
            try:
                answered = None
                while answered is None and process.poll() is None and time.perf_counter() < started + TIMEOUT_SECONDS:
                    try:
                        answered, _ = get(port, probe)
                    except ConnectionRefusedError:
                        time.sleep(POLL_SECONDS)
                ready_ms = (time.perf_counter() - started) * 1000
                expect(answered == status, f"status {status} from {command(port)[0]}", answered)
                yield Daemon(process.pid, port, ready_ms)
            except Exception as error:
                show_log(error, process, Path(log.name))
                raise
            finally:
                process.kill()
