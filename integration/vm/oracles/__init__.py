"""Each tool's answer, beside what the guest's own commands say."""

from guest import Guest
from node import ARGUMENTS, Node
from report import check

from . import checks, files, host, triage  # noqa: F401 (they register their oracles)
from .registry import ORACLES

# A failed unit, a listener of an ordinary user, a log line, and mounts of kinds that a sandbox gets wrong.
STAGE = """
systemctl reset-failed
systemd-run --quiet --unit=broken false || true
systemctl is-active --quiet listener ||
  systemd-run --quiet --unit=listener --uid=tenant systemd-socket-activate --listen=127.0.0.1:7070 true
systemd-run --quiet --wait --unit=speaker echo "said in boot $(cat /proc/sys/kernel/random/boot_id)"
echo '<3>the lab was here' >/dev/kmsg
mkdir -p /mnt/late /home/tenant/scratch
mountpoint -q /mnt/late || mount -t tmpfs -o ro,size=3M late /mnt/late
mountpoint -q /home/tenant/scratch || mount -t tmpfs -o noexec,size=5M,mode=700 scratch /home/tenant/scratch
"""


def compare_all(node: Node, guest: Guest) -> None:
    guest.sh(STAGE)
    node.denials.clear()
    for tool in node.tools():
        try:
            if tool in ORACLES:
                ORACLES[tool](node, guest)
            else:
                check(f"{tool}: answers", bool(node.call(tool, ARGUMENTS.get(tool))))
        except (KeyError, IndexError, StopIteration, TimeoutError) as error:
            check(
                f"{tool}: gives what its oracle compares",
                False,
                (error, node.call(tool, ARGUMENTS.get(tool))),
            )
