"""Cuts a folder of installed packages down to what a function imports, and compiles the rest.

A function's file system is read-only, so what is not compiled here is compiled again at every
cold start. The OCI image runs this file alone, so it needs only the standard library.
"""

import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

_NEVER_IMPORTED = (
    ".lock",
    *(f"cel_expr_python/ext/ext_{name}.*" for name in ("encoders", "lists", "math", "proto")),
    "kubernetes/aio",
    "kubernetes/client/api",
    "kubernetes/client/apis",
    # The package's __init__ stays: the kubeconfig loader imports it, and it loads models lazily.
    "kubernetes/client/models/[!_]*.py",
    "nodetide/__main__.py",
    "nodetide/cli",
    "nodetide/sandbox",
    "numpy/**/tests",
    "**/*.pyi",
    # It lists the files as they were before this pruning, and differs from build to build.
    "*.dist-info/RECORD",
)
_NOT_ON_LAMBDA = ("bin", "nodetide/clouds/oci", "nodetide/runtime/entrypoints/oci_function.py")
_NOT_ON_OCI = (
    "nodetide/clouds/aws",
    "nodetide/runtime/entrypoints/aws_lambda.py",
    "nodetide/runtime/entrypoints/sqs.py",
)

_AWS_SERVICES = {"arc-zonal-shift", "autoscaling", "ec2", "eks", "pricing"}
_OCI_SERVICES = {"container_engine", "core", "monitoring", "work_requests"}
# The SDK's own machinery imports two of its services.
_OCI_MACHINERY = {"_vendor", "auth", "circuit_breaker", "dns", "object_storage"}
_OCI_MACHINERY |= {"pagination", "retry"}


def trim_for_lambda(packages: Path) -> None:
    _keep_only(_AWS_SERVICES, packages / "botocore" / "data")
    _prune(packages, [*_NEVER_IMPORTED, *_NOT_ON_LAMBDA])


def trim_for_oci(packages: Path) -> None:
    _keep_only(_OCI_SERVICES | _OCI_MACHINERY, packages / "oci")
    _prune(packages, [*_NEVER_IMPORTED, *_NOT_ON_OCI])


def precompile(folder: Path, python: Path, deployed_at: str) -> None:
    compileall = [str(python), "-I", "-m", "compileall", "-q", "-j0", "-d", deployed_at]
    # Packing resets modification times, which would make ordinary bytecode look stale.
    subprocess.run([*compileall, "--invalidation-mode=unchecked-hash", folder], check=True)


def _keep_only(names: Collection[str], folder: Path) -> None:
    _remove(each for each in folder.iterdir() if each.is_dir() and each.name not in names)


def _prune(packages: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        _remove(packages.glob(pattern))


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


if __name__ == "__main__":
    image = Path(sys.argv[1])
    trim_for_oci(image)
    precompile(image, Path(sys.executable), deployed_at=str(image))
