"""Runs the programs that a deployment needs: sam, docker and tofu."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from nodetide.model.errors import Refused
from tools.paths import ROOT


def run_program(
    program: str | Path,
    command: str,
    *flags: str,
    cwd: Path = ROOT,
    variables: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> str:
    """With `quiet`, returns the output in place of showing it. Errors are always shown."""
    run = subprocess.run(
        [program, command, *flags],
        cwd=cwd,
        env={**os.environ, **(variables or {})},
        stdout=subprocess.PIPE if quiet else None,
        text=True,
    )
    if run.returncode != 0:
        raise Refused(f"{Path(program).name} {command} failed, for the reason above")
    return run.stdout or ""
