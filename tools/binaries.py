"""Programs from conda-forge, installed on first use, so that nobody needs conda or Docker."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import rattler
from filelock import FileLock
from rattler.exceptions import GatewayError, InstallerError, SolverError

KUBERNETES_VERSION = "1.34.3"


class BinariesUnavailable(Exception):
    """conda-forge cannot be reached, or has no build for this platform."""


def kubernetes_binaries() -> Path:
    """The folder that holds etcd, kubectl and the control plane's programs."""
    return install(
        f"kubernetes-{KUBERNETES_VERSION}",
        [
            f"kubernetes-server=={KUBERNETES_VERSION}",
            f"kubernetes-client=={KUBERNETES_VERSION}",
            "etcd",
        ],
    )


def install(name: str, specs: Sequence[str]) -> Path:
    """Install `specs` once into the user's cache, under `name`, and return their bin folder."""
    prefix = _cache_folder() / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    # Conda packages embed their prefix, so a finished install cannot be renamed into place.
    finished = prefix / ".finished"
    with FileLock(prefix.parent / f"{name}.lock"):
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_download(specs, prefix))
            finished.touch()
    return prefix / "bin"


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodetide"


async def _download(specs: Sequence[str], prefix: Path) -> None:
    try:
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except (GatewayError, InstallerError, SolverError) as error:
        cause = " ".join(str(error).split())
        raise BinariesUnavailable(
            f"cannot install {', '.join(specs)} from conda-forge: {cause}"
        ) from error
