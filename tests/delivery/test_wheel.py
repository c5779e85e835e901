"""The wheel, installed outside the checkout with the `demo` extra and no development tool."""

import subprocess
import sys

import pytest

from tools.artifacts.release import build_wheel
from tools.paths import ROOT

IMPORT_EVERYTHING = """
import importlib, pkgutil, nodetide
for module in pkgutil.walk_packages(nodetide.__path__, "nodetide."):
    if module.name != "nodetide.__main__":
        print(importlib.import_module(module.name).__name__)
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("wheel")
    scripts = tmp_path / "venv" / "bin"
    build_wheel(tmp_path)
    (wheel,) = tmp_path.glob("nodetide-*.whl")
    uv("venv", f"--python={sys.executable}", tmp_path / "venv")
    pins = ROOT / "requirements" / "dev.txt"
    uv("pip", "install", f"--python={scripts}/python", f"--constraints={pins}", f"{wheel}[demo]")
    return scripts


def test_every_module_finds_its_imports(scripts, tmp_path):
    command = [scripts / "python", "-I", "-c", IMPORT_EVERYTHING]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (run.returncode, run.stderr) == (0, "")
    assert "nodetide.sandbox.oci.credentials" in run.stdout.split()


def test_the_demo_runs(scripts, tmp_path):
    demo = subprocess.run(
        [scripts / "nodetide", "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )

    assert (demo.returncode, demo.stderr) == (0, "")
    assert "$" in demo.stdout, "the demo shows no cost"
