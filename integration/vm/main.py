"""Installs each package in a virtual machine, and shows that it reports the host and cannot change it."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import in_snap
import incidents
import packages
import packing
import probing
import report
from guest import REPOSITORY, Guest
from report import section

PARTS = ("incidents", "tarball", "deb", "helper", "snap")


def try_snap(guest: Guest, binary: Path, probe: Path, scratch: Path) -> None:
    shipped, with_probe = scratch / "shipped.snap", scratch / "probe.snap"
    packing.pack_snap(binary, shipped)
    packing.pack_snap(binary, with_probe, probe)
    section("The snap: a refresh from the first release")
    packing.pack_snap(packing.build_release(scratch), scratch / "released.snap")
    in_snap.refreshed_from_release(guest, scratch / "released.snap", shipped)
    section("The snap: installing")
    node = in_snap.install(guest, shipped)
    section("The snap: with its plugs disconnected")
    in_snap.disconnected(guest, node)
    section("The snap: with its plugs connected")
    in_snap.connected(guest, node)
    in_snap.as_ordinary_user(guest)
    in_snap.installs_the_skill(guest)
    section("The snap: settings and the token")
    in_snap.settings(guest, node)
    section("The snap: a refresh, the probe, and a revert")
    in_snap.refreshed(guest, node, with_probe)
    section("The snap: in a fleet")
    in_snap.in_a_fleet(guest, node, binary, scratch)
    section("The snap: across a reboot")
    in_snap.rebooted(guest, node)


def try_parts(guest: Guest, parts: list[str], binary: Path, probe: Path, scratch: Path) -> None:
    guest.put(probe, probing.PROBE)
    deb, tarball = packing.pack_deb_and_tarball(binary, scratch)
    # First, while nothing else is wrong with the guest.
    if "incidents" in parts:
        section("Incidents, under the deb's unit")
        incidents.stage_all(guest, deb)
    if "tarball" in parts:
        section("The tarball, started plainly as root")
        packages.plainly(guest, tarball)
    if "deb" in parts:
        section("The deb, under its unit")
        packages.under_the_unit(guest, deb)
    if "helper" in parts:
        section("The helper, under its unit")
        packages.with_the_helper(guest, deb)
    if "snap" in parts:
        try_snap(guest, binary, probe, scratch)
    if parts != ["incidents"]:
        section("The probe, unconfined")
        probing.succeeds_unconfined(guest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("probe", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--directory", type=Path, default=REPOSITORY / "target/lab", help="where the image is kept")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        # Copies, since a build meanwhile would replace them; and stripped, since the guest reads slowly.
        binary, probe = scratch / "fleetmind", scratch / "probe"
        for built, copy in ((arguments.binary, binary), (arguments.probe, probe)):
            subprocess.run(["strip", "-o", copy, built], check=True)
        guest = Guest(arguments.directory, scratch)
        with guest.running():
            try_parts(guest, arguments.parts or list(PARTS), binary, probe, scratch)
    return report.conclude()


if __name__ == "__main__":
    sys.exit(main())
