"""A confined daemon that listens on every address can make its certificate, and be asked in TLS."""

from guest import Guest
from node import Node
from report import check, same


def serves_tls(guest: Guest, node: Node, port: int, state: str) -> None:
    node.status()
    address = guest.sh("hostname --all-ip-addresses").split()[0]
    guest.sh(f"fleetmind certificate --url {address}:{port} | cat >node.pem")
    curl = f"curl --silent --cacert node.pem -H 'Authorization: Bearer {node.token}' https://{address}:{port}/metrics"
    check("curl trusts the certificate that it made", "fleetmind_executor_queue_depth" in guest.sh(curl))
    same("it keeps that, for itself alone", guest.sh(f"stat -c %a {state}/nodes/0/tls.pem"), "600")
    same("`call` asks it in TLS", guest.json(f"fleetmind call list_fleet --url {address}:{port}")["total"], 1)
