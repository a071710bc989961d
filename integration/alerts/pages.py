"""What pages, and what does not. Start it through `run`, which provides the namespaces."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from signal import SIGKILL, SIGTERM

from clock import SPEED, let_pass, now, wait_until
from harness import begin
from measure import WrongAnswer, expect
from monitoring import Monitoring
from nodes import ADDRESSES, CHECK_INTERVAL_SECONDS, Fleet

WAYS_TO_SCRAPE = [["fleetmind"], ["fleetmind-fleet"], ["fleetmind", "fleetmind-fleet"]]
# An absence that is neither silenced nor retired has paged by then.
ABSENCE_SECONDS = 200


class Watched:
    """A fleet that is watched in each of the ways at once."""

    def __init__(self, running: ExitStack, binary: Path, tools: Path, link: str) -> None:
        self.fleet = Fleet(running, binary, tools, link)
        self.watchers = [Monitoring(running, tools, self.fleet, jobs) for jobs in WAYS_TO_SCRAPE]

    def wait_for_series(self, query: str, count: int) -> None:
        wait_until(f"{count} of {query}", lambda: all(len(watcher.query(query)) == count for watcher in self.watchers))

    def wait_until_all_are_up(self) -> None:
        self.wait_for_series("fleetmind:node:up == 1 and on (node) fleetmind:check:age_seconds", len(ADDRESSES))
        self.wait_for_series("up == 0", 0)

    def expect_news(self, *expected: str) -> float:
        """Each webhook must have got exactly this since it was last asked. Returns the longest wait for it."""
        asked, last = now(), now()
        for watcher in self.watchers:
            news = watcher.news
            wait_until(f"{expected} from {watcher.name}", lambda: len(news) >= len(expected))  # noqa: B023
            expect([text for text, _ in news] == list(expected), f"{expected} from {watcher.name}", news)
            last = max([last, *(at for _, at in news)])
            news.clear()
        return last - asked

    def expect_empty_panels(self, *titles: str) -> None:
        for watcher in self.watchers:
            expect(watcher.empty_panels() == list(titles), f"only {titles} to be empty", watcher.empty_panels())


def a_disk_fills(lab: Watched) -> Iterator[str]:
    # This is the worst case, in which the check has only just run.
    wait_until("a run", lambda: lab.fleet.age_of_findings("c") < 3)
    lab.fleet.fill("c")
    waited = lab.expect_news("pager firing FleetMindBad c")
    expect(waited <= 2 * CHECK_INTERVAL_SECONDS, "a page within two intervals", waited)
    lab.expect_empty_panels("Silenced findings")
    lab.fleet.free("c")
    resolved = lab.expect_news("pager resolved FleetMindBad c")
    yield f"A disk that filled paged once after {waited:.0f} s, and resolved {resolved:.0f} s after it was freed."


def a_silence_holds_it_back(lab: Watched) -> Iterator[str]:
    silence = lab.fleet.silence("c", "--check=disk")
    lab.fleet.fill("c")
    lab.wait_for_series("count(fleetmind_finding_status == 2)", 1)
    let_pass(2 * CHECK_INTERVAL_SECONDS)
    lab.expect_news()
    lab.expect_empty_panels("Findings", "Findings over time")
    lab.fleet.unsilence(silence)
    lab.expect_news("pager firing FleetMindBad c")
    lab.fleet.free("c")
    lab.expect_news("pager resolved FleetMindBad c")
    yield "Under a silence it paged no one, until the silence was lifted. Every panel of the dashboard had data."


def a_rolling_restart(lab: Watched) -> Iterator[str]:
    for name in ADDRESSES:
        silence = lab.fleet.silence(name)
        lab.fleet.end(name, SIGTERM)
        let_pass(ABSENCE_SECONDS)
        lab.fleet.start(name)
        lab.wait_until_all_are_up()
        lab.fleet.unsilence(silence)
    lab.expect_news()
    yield f"A rolling restart under silences, with each node away for {ABSENCE_SECONDS} s, paged no one."


def nodes_die(lab: Watched) -> Iterator[str]:
    lab.wait_for_series("fleetmind:node:silenced", 0)
    lab.fleet.end("d", SIGKILL)
    lab.fleet.retire("d")
    let_pass(ABSENCE_SECONDS)
    lab.expect_news()
    yield "A node that was killed and retired paged no one."

    lab.fleet.end("c", SIGKILL)
    waited = lab.expect_news("pager firing FleetMindNodeDown c")
    expect(waited < ABSENCE_SECONDS, "a page sooner than the waits that showed none", waited)
    lab.fleet.retire("c")
    lab.expect_news("pager resolved FleetMindNodeDown c")
    yield f"A node that was killed paged once after {waited:.0f} s, and resolved when it was retired."

    lab.fleet.end("a", SIGKILL)
    lab.fleet.end("b", SIGKILL)
    waited = lab.expect_news("pager firing FleetMindSilent")
    yield f"When the last nodes were killed, one page came after {waited:.0f} s."


def main(binary: str, tools: str, *chosen: str) -> int:
    for link in begin(chosen, ["mesh", "nats"]):
        print(f"\n## {link}, at {SPEED:g} times the speed; the times are those of the shipped files\n", flush=True)
        with ExitStack() as running:
            try:
                lab = Watched(running, Path(binary), Path(tools), link)
                lab.wait_until_all_are_up()
                for scene in [a_disk_fills, a_silence_holds_it_back, a_rolling_restart, nodes_die]:
                    for line in scene(lab):
                        print(f"- {line}", flush=True)
            except WrongAnswer as error:
                # The logs go with the namespace.
                for log in sorted(Path("/mnt").glob("**/*.log")):
                    print(f"{log} ends:", *log.read_text().splitlines()[-5:], sep="\n  ", file=sys.stderr)
                print(f"FAILED: {error}")
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
