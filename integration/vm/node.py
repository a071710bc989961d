"""An MCP client of one node, on this side of the forwarded ports."""

import json
import re
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Any

from report import wait_for

Json = dict[str, Any]
DENIED = re.compile("denied|not permitted|confinement")
EVERYTHING: Json = {"fields": ["*"], "limit": 10000}
# Emulation is slow, and this is no test of speed.
PATIENCE_SECONDS = 240
PATIENT: Json = {"wait_seconds": 120}
# A service check, which must look up a name and connect from within the confinement.
CHECKS = f"""
timeout_seconds: {PATIENCE_SECONDS}
checks:
  # A fast machine gets here within the time that a clock is given after a boot.
  clock: {{boot_grace_seconds: 0}}
  tcp:
    targets: [{{name: sshd, address: "localhost:22", expect_banner: SSH-2.0}}]
"""
# For the tools that need some.
ARGUMENTS: dict[str, Json] = {
    "check_explain": {"module": "disk"},
    "disk_usage": {"path": "/srv"},
    "fleet_query": {"tool": "system_info", "timeout_seconds": 120},
    "get_process": {"pid": 1},
    "host_overview": PATIENT,
    "list_files": {"path": "/var/log"},
    "list_processes": {"fields": "command"},
    "profile_process": {"pid": 1, "seconds": 0.1},
    "read_file": {"path": "/etc/hosts"},
    "unit_status": {"unit": "ssh"},
}


@dataclass
class Node:
    port: int
    token: str
    is_snap: bool = False
    # Whatever its answers said may not be read: the tool, what, and the fix.
    denials: set[tuple[str, str, str]] = field(default_factory=set)

    def post(self, method: str, parameters: Json) -> tuple[int, bytes]:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request("POST", "/mcp", message, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException):
            return 0, b""
        finally:
            connection.close()

    def status(self) -> int:
        """That of a ping, once the node answers at all."""
        return wait_for(f"a node on port {self.port}", lambda: self.post("ping", {})[0])

    def request(self, method: str, parameters: Json) -> Json:
        status, body = self.post(method, parameters)
        if status != 200:
            raise RuntimeError(f"{method} {parameters}: status {status}, {body!r}")
        result: Json = json.loads(body)["result"]
        return result

    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.request("tools/list", {})["tools"]]

    def call(self, tool: str, arguments: Json | None = None) -> Json:
        result = self.request("tools/call", {"name": tool, "arguments": arguments or {}})
        answer: Json = result.get("structuredContent") or {"error": result["content"][0]["text"]}
        notes = answer.get("unavailable", [])
        self.denials |= {(tool, note["what"], note["fix"]) for note in notes if DENIED.search(note["why"])}
        return answer

    def rows(self, tool: str, arguments: Json | None = None) -> list[Json]:
        rows: list[Json] = self.call(tool, EVERYTHING | (arguments or {}))["rows"]
        return rows

    def node_id(self) -> str:
        return str(self.rows("list_fleet", {"where": "self = true"})[0]["node_id"])

    def wait_for_alive(self, count: int) -> None:
        wait_for("the nodes to meet", lambda: len(self.rows("list_fleet", {"where": "status = alive"})) == count)
