"""Packs the snap from snapcraft.yaml as snapcraft would, but around a binary that is already built."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml
from guest import REPOSITORY

FOR_SNAPCRAFT_ALONE = ("adopt-info", "parts", "platforms")
FIRST_RELEASE = "0c1e3fe"
STAND_INS = """
craftctl() { echo "${2#version=}" >version; }
cargo() { :; }
"""


def pack_snap(binary: Path, snap: Path, probe: Path | None = None) -> None:
    """With a probe, that becomes one more app, with the daemon's plugs."""
    recipe = yaml.safe_load((REPOSITORY / "snap/snapcraft.yaml").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        source, tree = Path(scratch, "source"), Path(scratch, "tree")
        (source / "target/release").mkdir(parents=True)
        (source / "target/release/fleetmind").symlink_to(binary)
        for name in ("packaging", "snap"):
            (source / name).symlink_to(REPOSITORY / name)
        environment = os.environ | {"CRAFT_PART_INSTALL": str(tree)}
        script = STAND_INS + recipe["parts"]["fleetmind"]["override-build"]
        subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=source, env=environment, check=True)

        shutil.copytree(REPOSITORY / "snap/hooks", tree / "meta/hooks")
        manifest = {key: value for key, value in recipe.items() if key not in FOR_SNAPCRAFT_ALONE}
        manifest |= {"version": (source / "version").read_text().strip(), "architectures": ["amd64"]}
        if probe:
            shutil.copy(probe, tree / "bin/probe")
            manifest["apps"]["probe"] = {"command": "bin/probe", "plugs": manifest["apps"]["daemon"]["plugs"]}
        (tree / "meta/snap.yaml").write_text(yaml.safe_dump(manifest))
        flags = ["-noappend", "-all-root", "-no-xattrs", "-no-fragments", "-comp", "lzo", "-quiet", "-no-progress"]
        subprocess.run(["mksquashfs", tree, snap, *flags], check=True)


def build_release(scratch: Path) -> Path:
    """The first release's binary, from this repository's history. It is kept for the next run."""
    binary = REPOSITORY / f"target/lab/fleetmind-{FIRST_RELEASE}"
    if not binary.exists():
        source = scratch / "released"
        source.mkdir()
        archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", FIRST_RELEASE])
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        subprocess.run(["cargo", "build", "--locked", "--target-dir", "target"], cwd=source, check=True)
        subprocess.run(["strip", "-o", binary, source / "target/debug/fleetmind"], check=True)
    return binary


def pack_deb_and_tarball(binary: Path, directory: Path) -> list[Path]:
    printed = subprocess.check_output([REPOSITORY / "packaging/pack", binary, directory], text=True)
    return [Path(line) for line in printed.splitlines()]
