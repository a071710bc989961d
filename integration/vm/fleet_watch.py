"""Watches a fleet as Prometheus and an operator would, and notes whatever is wrong and not silenced."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from urllib.request import Request, urlopen

from node import Json, Node

SAMPLE = re.compile(r"^fleetmind_(\w+)\{(.*)\} (\S+)$", re.MULTILINE)
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
STATUSES = ("OK", "WARN", "BAD", "ERROR")
SCRAPE_SECONDS = 15
INTERVAL_SECONDS = 60

# A node, and a finding's check, target and aspect as list_changes names them. Absence is `node NAME presence`.
Subject = tuple[str, str]


@dataclass
class Scrape:
    faults: dict[Subject, str] = field(default_factory=dict)
    silenced: set[Subject] = field(default_factory=set)
    findings: set[Subject] = field(default_factory=set)
    values: dict[tuple[str, str], float] = field(default_factory=dict)


def absence(node: str) -> Subject:
    return node, f"node {node} presence"


def parse(metrics: str) -> Scrape:
    scrape, silenced_nodes = Scrape(), set()
    for name, labels, number in SAMPLE.findall(metrics):
        label, value = dict(LABEL.findall(labels)), float(number)
        node = label.get("node", "")
        subject = node, " ".join(label.get(key, "") for key in ("check", "target", "aspect"))
        if name == "finding_status":
            scrape.findings.add(subject)
            if value:
                scrape.faults[subject] = STATUSES[int(value)]
        elif name == "finding_silenced" and value:
            scrape.silenced.add(subject)
        elif name == "finding_value":
            scrape.values[subject[1], label.get("unit", "")] = value
        elif name in ("node_up", "findings_known") and not value:
            scrape.faults[absence(node)] = f"{name} 0"
        elif name == "node_silenced" and value:
            silenced_nodes.add(node)
        elif name == "findings_age_seconds" and value > 2 * INTERVAL_SECONDS:
            scrape.faults[node, f"{label['check']} is stale"] = f"{value} s"
    scrape.silenced |= {absence(node) for node in silenced_nodes}
    return scrape


class Watch:
    def __init__(self, scraped: dict[str, Node], names: list[str], log: Callable[[str], None]) -> None:
        self.scraped, self.names, self.log = scraped, names, log
        self.latest = Scrape()
        self.scrapes = 0
        # What /metrics and list_changes have shown above OK outside a silence, and what list_changes has within one.
        self.raised: dict[Subject, str] = {}
        self.recorded: dict[Subject, str] = {}
        self.recorded_under_silence: set[Subject] = set()
        # By node, from and until when it was silenced, by the guest's clock.
        self.silences: dict[str, tuple[float, float]] = {}
        # The same, for the cpu check of every node.
        self.cpu_silences: list[tuple[float, float]] = []
        self.ranges: dict[tuple[str, str], tuple[float, float]] = {}
        self.begins_at = 0.0

    def begin(self, at: float) -> None:
        """Forgets what was seen before this time, which is by the guest's clock."""
        self.raised, self.recorded, self.ranges, self.scrapes, self.begins_at = {}, {}, {}, 0, at

    def is_silenced(self, node: str, at: float = math.inf) -> bool:
        start, end = self.silences.get(node, (0, 0))
        return start <= at <= end

    def note(self, subject: Subject, status: str) -> None:
        if subject not in self.raised:
            self.raised[subject] = status
            self.log(f"/metrics: {subject}: {status} {self.message(subject)}")

    def ask(self, name: str, tool: str, arguments: Json) -> Json:
        gateway = next(node for own_name, node in self.scraped.items() if not self.is_silenced(own_name))
        return gateway.call(tool, arguments | {"node": name})

    def message(self, subject: Subject) -> str:
        arguments = {"module": subject[1].split()[0], "max_age_seconds": 2 * INTERVAL_SECONDS}
        findings = self.ask(subject[0], "check_run", arguments).get("findings", [])
        return "; ".join(finding["message"] for finding in findings if finding["status"] != "OK")

    def scrape(self) -> None:
        for name, node in self.scraped.items():
            url = f"http://127.0.0.1:{node.port}/metrics?fleet=true"
            try:
                with urlopen(Request(url, headers={"Authorization": f"Bearer {node.token}"}), timeout=10) as response:
                    self.latest = parse(response.read().decode())
            except OSError as error:
                if not self.is_silenced(name):
                    self.note(absence(name), f"no scrape: {error}")
                continue
            self.scrapes += 1
            for subject in self.latest.faults.keys() - self.latest.silenced:
                self.note(subject, self.latest.faults[subject])
            for measure, value in self.latest.values.items():
                lowest, highest = self.ranges.get(measure, (value, value))
                self.ranges[measure] = min(lowest, value), max(highest, value)

    def read_changes(self) -> None:
        """The history also has what came and went between two scrapes."""
        for name in self.names:
            if self.is_silenced(name):
                continue
            answer = self.ask(name, "list_changes", {"where": "kind = finding", "limit": 1000})
            if "rows" not in answer:
                self.note(absence(name), f"no list_changes: {answer}")
            for change in answer.get("rows", []):
                subject, status = (name, change["subject"]), change.get("after") or "OK"
                if status == "OK":
                    continue
                # Its times are whole seconds.
                at = datetime.fromisoformat(change["time"].replace("Z", "+00:00")).timestamp()
                is_of_cpu = change["subject"].startswith("cpu ")
                if at < self.begins_at or (is_of_cpu and any(start <= at <= end for start, end in self.cpu_silences)):
                    continue
                if self.is_silenced(name, at):
                    self.recorded_under_silence.add(subject)
                elif subject not in self.recorded:
                    self.recorded[subject] = status
                    self.log(f"list_changes: {name}: {change}")

    def until(self, holds: Callable[[], object], seconds: float) -> bool:
        """Watches until the condition holds, or for this long, and says whether it held."""
        give_up, changes_due = time.monotonic() + seconds, 0.0
        while True:
            self.scrape()
            if time.monotonic() >= changes_due:
                self.read_changes()
                changes_due = time.monotonic() + INTERVAL_SECONDS
            if holds():
                return True
            if time.monotonic() >= give_up:
                return False
            time.sleep(SCRAPE_SECONDS)
