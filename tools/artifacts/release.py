"""`make release`: builds all that deploys nodetide on AWS without this checkout.

The same source gives the same bytes, given the same builds of Python and zlib.
"""

import argparse
import hashlib
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import yaml

from nodetide.settings import Settings
from nodetide.version import __version__
from tools import rbac
from tools.artifacts import build
from tools.binaries import BinariesUnavailable
from tools.paths import ROOT

CHECKSUMS = "SHA256SUMS"

_MORE_PARAMETERS = """
ArtifactBucket:
  Type: String
  Description: The S3 bucket that holds the release's zips, in this region.
  AllowedPattern: "[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
  ConstraintDescription: must be the name of a bucket, without s3://
ArtifactPrefix:
  Type: String
  Description: The zips' folder in that bucket.
  Default: ""
  AllowedPattern: "([^/].*/)?"
  ConstraintDescription: must end with a slash, and not begin with one
"""
# Each resource that has code, and the property that says where.
_CODE = {
    "layer": ("CoreLayer", "ContentUri"),
    "reconcile": ("ReconcileFunction", "CodeUri"),
    "lifecycle": ("LifecycleFunction", "CodeUri"),
}


def build_release(destination: Path, machine: str = "aarch64") -> None:
    """The template is for arm64. Another `machine` is for running the zips on this host."""
    with tempfile.TemporaryDirectory() as temporary:
        code, release = Path(temporary, "code"), Path(temporary, "release")
        build.build_layer(code / "layer", machine)
        for name in _CODE.keys() - {"layer"}:
            build.build_function(name, code / name)
        build_wheel(release)
        package(code, release)
        replace_release(destination, release)


def replace_release(destination: Path, release: Path) -> None:
    """Removes an earlier release's files from `destination`, and no others."""
    if (destination / CHECKSUMS).exists():
        listed = (destination / CHECKSUMS).read_text().split()
        for name in set(_files_in(destination)).intersection(listed):
            (destination / name).unlink()
    shutil.copytree(release, destination, dirs_exist_ok=True)


def build_wheel(destination: Path) -> None:
    uv = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--no-create-gitignore"]
    options = [f"--python={sys.executable}", f"--out-dir={destination}"]
    subprocess.run([*uv, *options], cwd=ROOT, check=True)


def package(code: Path, release: Path) -> None:
    """Zips each artifact's folder in `code`, and adds what deploys the zips, and the checksums."""
    (release / "terraform").mkdir(parents=True)
    zips = {name: _zip(code / name, release).name for name in _CODE}
    (release / "template.yaml").write_text(_packaged_template(zips))
    shutil.copy(ROOT / "deploy" / "rbac.yaml", release)
    patching = Settings(patch_pods=True, steer_placement=True)
    (release / "rbac-patch-pods.yaml").write_text(rbac.text_for(patching))
    shutil.copytree(ROOT / "deploy" / "prometheus", release / "prometheus")
    for source in (ROOT / "deploy" / "aws").glob("*.tf"):
        shutil.copy(source, release / "terraform")
    lines = [f"{_sha256(release / name)}  {name}\n" for name in _files_in(release)]
    (release / CHECKSUMS).write_text("".join(lines))


def _zip(folder: Path, destination: Path) -> Path:
    """The same files give the same bytes, whatever their times and modes."""
    file = destination / f"{folder.name}.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name in _files_in(folder):
            entry = zipfile.ZipInfo(name)
            # Lambda runs as another user than the files' owner.
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
    # CloudFormation takes up new code only under a new key.
    return file.rename(file.with_stem(f"nodetide-{__version__}-{file.stem}-{_sha256(file)[:12]}"))


def _packaged_template(zips: Mapping[str, str]) -> str:
    """template.yaml with its code in S3. Edited as nodes, which keep CloudFormation's tags."""
    template = _parse((ROOT / "template.yaml").read_text())
    _child(template, "Description").value += f" (version {__version__})"
    _child(template, "Parameters").value += _parse(_MORE_PARAMETERS).value
    for name, (resource_name, source) in _CODE.items():
        resource = _child(_child(template, "Resources"), resource_name)
        resource.value = [pair for pair in resource.value if pair[0].value != "Metadata"]
        in_s3 = f"Bucket: !Ref ArtifactBucket\nKey: !Sub ${{ArtifactPrefix}}{zips[name]}"
        properties = _child(resource, "Properties")
        properties.value = [
            (key, _parse(in_s3) if key.value == source else value)
            for key, value in properties.value
        ]
    return str(yaml.serialize(template, width=sys.maxsize))


def _parse(text: str) -> yaml.Node:
    return cast(yaml.Node, yaml.compose(text))


def _child(mapping: yaml.Node, name: str) -> yaml.Node:
    child: yaml.Node = next(value for key, value in mapping.value if key.value == name)
    return child


def _files_in(folder: Path) -> list[str]:
    files = (each for each in folder.rglob("*") if each.is_file())
    return sorted(each.relative_to(folder).as_posix() for each in files)


def _sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(prog="make release")
    parser.add_argument("destination", type=Path)
    destination = parser.parse_args().destination
    try:
        build_release(destination)
    except BinariesUnavailable as error:
        sys.exit(f"error: put python{build.PYTHON_VERSION} on PATH to compile with: {error}")
    print(f"Built nodetide {__version__} in {destination}:")
    print((destination / CHECKSUMS).read_text(), end="")


if __name__ == "__main__":
    main()
