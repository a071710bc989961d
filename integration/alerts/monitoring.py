"""Prometheus and Alertmanager on the files in packaging/alerts, and a webhook that keeps what they send."""

import json
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import yaml
from client import Json
from clock import now, scaled
from daemon import free_port, get
from measure import expect
from nodes import ADDRESSES, Fleet, launch

FILES = Path(__file__).parents[2] / "packaging/alerts"


class Monitoring:
    """`jobs` are the jobs of the example config that it keeps."""

    def __init__(self, running: ExitStack, tools: Path, fleet: Fleet, jobs: list[str]) -> None:
        self.name = " and ".join(jobs)
        self.home = fleet.home / "+".join(jobs)
        self.home.mkdir()
        # Each is the receiver, `firing` or `resolved`, the alert's name and its node. With it is when it came.
        self.news: list[tuple[str, float]] = []
        self.port, alertmanager_port, webhook_port = free_port(), free_port(), self.listen(running)

        certificates = (fleet.run("certificate", fleet.url(name)) for name in ADDRESSES)
        (self.home / "fleetmind.pem").write_text("".join(certificates))
        (self.home / "fleetmind.token").write_text(fleet.run("token", "--client"))
        for file in FILES.glob("*.yml"):
            text = file.read_text().replace(":9093", f":{alertmanager_port}").replace(":5001", f":{webhook_port}")
            (self.home / file.name).write_text(scaled(text))
        config = yaml.safe_load((self.home / "prometheus.yml").read_text())
        config["scrape_configs"] = [job for job in config["scrape_configs"] if job["job_name"] in jobs]
        for job in config["scrape_configs"]:
            if "params" not in job:
                job["static_configs"] = [{"targets": [f"{address}:8765" for address in ADDRESSES.values()]}]
        (self.home / "prometheus.yml").write_text(yaml.safe_dump(config))

        def start(program: str, config: str, port: int, *flags: str) -> None:
            usual = [f"--config.file={self.home / config}", f"--web.listen-address=127.0.0.1:{port}"]
            launch(running, self.home / f"{program}.log", tools / "prometheus/usr/bin" / program, *usual, *flags)

        alone = [f"--storage.path={self.home}/alerts", "--cluster.listen-address="]
        start("prometheus-alertmanager", "alertmanager.yml", alertmanager_port, *alone)
        start("prometheus", "prometheus.yml", self.port, f"--storage.tsdb.path={self.home}/series")

    def listen(self, running: ExitStack) -> int:
        news = self.news
        statuses: dict[tuple[str, str], str] = {}

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                for alert in message["alerts"]:
                    # A notification lists its whole group, with the alerts that were sent before.
                    key, labels = (alert["fingerprint"], alert["startsAt"]), alert["labels"]
                    if statuses.get(key) != alert["status"]:
                        statuses[key] = alert["status"]
                        words = [message["receiver"], alert["status"], labels["alertname"], labels.get("node", "")]
                        news.append((" ".join(words).strip(), now()))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        server = running.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        running.callback(server.shutdown)
        return server.server_port

    def query(self, expression: str) -> list[Json]:
        """It gives nothing while Prometheus is starting."""
        with suppress(ConnectionRefusedError):
            status, body = get(self.port, f"/api/v1/query?{urlencode({'query': expression})}")
            expect(status in (200, 503), f"Prometheus to answer {expression}", body)
            return list(json.loads(body)["data"]["result"]) if status == 200 else []
        return []

    def empty_panels(self) -> list[str]:
        """The titles of the dashboard's panels whose query gives no series."""
        panels = json.loads((FILES / "grafana-dashboard.json").read_text())["panels"]
        queries = ((panel["title"], target["expr"]) for panel in panels for target in panel["targets"])
        return [
            title for title, query in queries if not self.query(query.replace("$fleet", ".*").replace("$node", ".*"))
        ]
