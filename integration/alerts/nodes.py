"""A fleet of real daemons, each with an address and a small disk of its own."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp

from client import TOKEN
from clock import SPEED, wait_until
from measure import expect, output

ADDRESSES = {"a": "192.0.2.10", "b": "192.0.2.11", "c": "192.0.2.12", "d": "192.0.2.13"}
# The example config scrapes these two for the fleet.
GATEWAYS = ["a", "b"]
CHECK_INTERVAL_SECONDS = 60
DISK_BYTES = 16 << 20


def launch(running: ExitStack, log: Path, *command: str | Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        environment = {"PATH": os.environ["PATH"], "FLEETMIND_TOKEN": TOKEN}
        process = running.enter_context(subprocess.Popen(command, env=environment, stdout=file, stderr=file))
    running.callback(process.kill)
    return process


class Fleet:
    def __init__(self, running: ExitStack, binary: Path, tools: Path, link: str) -> None:
        self.running, self.binary, self.link = running, binary, link
        self.home = Path(mkdtemp(dir="/mnt"))
        self.home.chmod(0o755)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        if link == "nats":
            launch(running, self.home / "nats.log", tools / "servers/usr/sbin/nats-server", "-a", "127.0.0.1")
        for name, address in ADDRESSES.items():
            output("ip", "address", "replace", f"{address}/32", "dev", "lo")
            self.disk(name).mkdir()
            output("mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", name, self.disk(name))
        # The nodes share this machine, whose health is none of the lab's business.
        modules = json.loads(self.command("call", "check_list_modules", "--output=json").stdout)["configured"]
        off = dict.fromkeys(modules, False)
        mounts = output("findmnt", "--list", "--noheadings", "--output=TARGET").splitlines()
        for name in ADDRESSES:
            checks = off | {"disk": {"ignore": [mount for mount in mounts if mount != str(self.disk(name))]}}
            config = {"check_interval_seconds": CHECK_INTERVAL_SECONDS / SPEED, "checks": checks}
            (self.home / f"{name}.yml").write_text(json.dumps(config))
            self.start(name)

    def disk(self, name: str) -> Path:
        return self.home / f"disk-{name}"

    def fill(self, name: str) -> None:
        (self.disk(name) / "dump").write_bytes(bytes(DISK_BYTES))

    def free(self, name: str) -> None:
        (self.disk(name) / "dump").unlink()

    def age_of_findings(self, name: str) -> float:
        with closing(HTTPConnection(ADDRESSES[name], 8765)) as connection:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
            text = connection.getresponse().read().decode()
        return float(text.partition('findings_age_seconds{check="disk"}')[2].split()[0]) * SPEED

    def start(self, name: str) -> None:
        flags = [f"--node-name={name}", f"--bind={ADDRESSES[name]}", f"--state-dir={self.home}/state-{name}"]
        flags += [f"--heartbeat-seconds={10 / SPEED}", f"--eviction-seconds={30 / SPEED}", "--no-history"]
        if self.link == "nats":
            flags += ["--nats-url=nats://127.0.0.1:4222", f"--gateway={name in GATEWAYS}"]
        else:
            flags += [f"--join-url={ADDRESSES[gateway]}:8765" for gateway in GATEWAYS]
        command = ["serve", f"--config={self.home}/{name}.yml", *flags]
        self.processes[name] = launch(self.running, self.home / f"{name}.log", self.binary, *command)
        wait_until(f"{name} to start", lambda: self.command("certificate", self.url(name)).returncode == 0)

    def end(self, name: str, how: signal.Signals) -> None:
        self.processes[name].send_signal(how)
        self.processes[name].wait()

    def url(self, name: str) -> str:
        return f"--url={ADDRESSES[name]}:8765"

    def command(self, *words: str) -> subprocess.CompletedProcess[str]:
        environment = {"FLEETMIND_TOKEN": TOKEN, "FLEETMIND_CONFIG": "/dev/null"}
        return subprocess.run([self.binary, *words], env=environment, capture_output=True, text=True, check=False)

    def run(self, *words: str) -> str:
        done = self.command(*words)
        expect(done.returncode == 0, f"`fleetmind {' '.join(words)}` to succeed", done.stderr)
        return done.stdout

    def silence(self, selector: str, *flags: str) -> str:
        """Returns the silence's id."""
        length = f"--for={3600 / SPEED:.0f}s"
        printed = self.run(
            "fleet", "silence", selector, *flags, length, "--reason=planned", "--output=json", self.url("a")
        )
        return str(json.loads(printed)["id"])

    def unsilence(self, silence: str) -> None:
        self.run("fleet", "unsilence", silence, self.url("a"))

    def retire(self, name: str) -> None:
        """A node cannot be retired until it is lost."""
        wait_until(
            f"{name} to be retired", lambda: self.command("fleet", "retire", name, self.url("a")).returncode == 0
        )
