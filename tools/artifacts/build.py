"""Builds the Lambda artifacts without Docker, for `sam build`.

SAM's own Python builder needs the target's wheels for the host too, and strips bytecode.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from tools import binaries
from tools.artifacts import trimming
from tools.paths import ROOT

PYTHON_VERSION = "3.13"


def build_layer(destination: Path, machine: str = "aarch64") -> None:
    packages = destination / "python"
    install_wheels(packages, machine, "--no-deps", "-r", "requirements/lambda.txt")
    _copy_source(ROOT / "shared" / "nodetide", packages / "nodetide")
    trimming.trim_for_lambda(packages)
    trimming.precompile(packages, target_python(), deployed_at="/opt/python")


def build_function(name: str, destination: Path) -> None:
    _copy_source(ROOT / "functions" / name, destination)
    trimming.precompile(destination, target_python(), deployed_at="/var/task")


def install_wheels(destination: Path, machine: str, *requirements: str) -> None:
    """Unpack the wheels that suit Lambda's Python and its C library, whatever this host is."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--link-mode=copy"]
    target = [f"--python-version={PYTHON_VERSION}", f"--python-platform={machine}-manylinux_2_34"]
    subprocess.run(
        [*uv, *target, "--only-binary=:all:", f"--target={destination}", *requirements],
        cwd=ROOT,
        check=True,
    )


def target_python() -> Path:
    """An interpreter of Lambda's version. Bytecode depends on the version, not on the machine."""
    name = f"python{PYTHON_VERSION}"
    found = shutil.which(name)
    # A version manager's shim is on the path even when it has nothing to run.
    if found and subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:
        return Path(found)
    return binaries.install(name, [f"python={PYTHON_VERSION}"]) / name


def _copy_source(source: Path, destination: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)


def main() -> None:
    functions = [each.parent.name for each in ROOT.glob("functions/*/handler.py")]
    parser = argparse.ArgumentParser(description="Build one Lambda artifact.")
    parser.add_argument("artifact", choices=["layer", *functions])
    parser.add_argument("destination", type=Path)
    options = parser.parse_args()
    try:
        if options.artifact == "layer":
            build_layer(options.destination.resolve())
        else:
            build_function(options.artifact, options.destination)
    except binaries.BinariesUnavailable as error:
        sys.exit(f"error: put python{PYTHON_VERSION} on PATH to compile with: {error}")


if __name__ == "__main__":
    main()
