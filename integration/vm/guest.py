"""The guest, over one ssh connection that also carries the forwarded ports."""

import json
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from report import section, wait_for

REPOSITORY = Path(__file__).resolve().parents[2]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Guest:
    def __init__(self, directory: Path, scratch: Path) -> None:
        self.lab = [str(REPOSITORY / "integration/labs/vm"), str(directory)]
        self.monitor_socket = directory / "monitor"
        self.socket = scratch / "ssh"
        # A connection that a reboot cuts must end.
        self.ssh = [*self.lab, "ssh", "-S", str(self.socket), "-oServerAliveInterval=20"]
        # By the guest's port, the one that leads to it from here.
        self.forwarded = {port: free_port() for port in (8765, 9000)}
        # The same on both sides, and leads from the guest to here.
        self.way_back = free_port()

    @contextmanager
    def running(self) -> Iterator[None]:
        section("Making the guest, unless it is made, and booting it")
        subprocess.run([*self.lab, "image"], check=True)
        try:
            subprocess.run([*self.lab, "up"], check=True)
            self.connect()
            yield
        finally:
            self.disconnect()
            subprocess.run([*self.lab, "down"], check=True)

    def connect(self) -> None:
        tunnels = [f"-L127.0.0.1:{ours}:127.0.0.1:{theirs}" for theirs, ours in self.forwarded.items()]
        tunnels.append(f"-R127.0.0.1:{self.way_back}:127.0.0.1:{self.way_back}")
        subprocess.run([*self.ssh, "-fMN", *tunnels], check=True, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def disconnect(self) -> None:
        subprocess.run([*self.ssh, "-Oexit"], capture_output=True, check=False)

    def attempt(self, script: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = f"PATH=$PATH:/snap/bin LC_ALL=C TZ=UTC bash -euo pipefail -c {shlex.quote(script)}"
        return subprocess.run([*self.ssh, command], input=given, capture_output=True, check=False, timeout=900)

    def sh(self, script: str, given: bytes = b"") -> str:
        done = self.attempt(script, given)
        if done.returncode != 0:
            raise RuntimeError(f"{script}: {done.stderr.decode()}")
        return done.stdout.decode().strip()

    def refusal(self, script: str) -> str:
        """What it says on stderr, on one line. Empty if it succeeds."""
        done = self.attempt(script)
        return " ".join(done.stderr.decode().split()) if done.returncode != 0 else ""

    def json(self, script: str) -> Any:
        return json.loads(self.sh(script))

    def put(self, file: Path, path: str) -> None:
        self.sh(f"cat >{path} && chmod 755 {path}", file.read_bytes())

    def show(self, unit: str, name: str) -> str:
        return self.sh(f"systemctl show --value --property={name} {unit}")

    def monitor(self, command: str) -> None:
        """Has QEMU change the guest's hardware. It returns at the prompt that follows the command."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(60)
            monitor.connect(str(self.monitor_socket))
            monitor.sendall(f"{command}\n".encode())
            said = b""
            while said.count(b"(qemu) ") < 2 and (more := monitor.recv(4096)):
                said += more
        if b"Error:" in said:
            raise RuntimeError(f"{command}: {said.partition(b'Error:')[2].decode()}")

    def boot_id(self) -> str:
        """Empty while it is down."""
        return self.attempt("cat /proc/sys/kernel/random/boot_id").stdout.decode().strip()

    def reboot(self) -> None:
        before = self.boot_id()
        # The connection would not notice that its other end has gone.
        self.disconnect()
        self.attempt("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        wait_for("the next boot", lambda: self.boot_id() not in ("", before))
        subprocess.run([*self.lab, "ready"], check=True)
        self.connect()
