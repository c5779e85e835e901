import subprocess
import sys

from tests.support.data import ROOT
from tools.artifacts.release import build_wheel


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def test_the_demo_runs_from_a_wheel_installed_outside_the_checkout(tmp_path):
    scripts = tmp_path / "venv" / "bin"
    build_wheel(tmp_path)
    (wheel,) = tmp_path.glob("nodetide-*.whl")
    uv("venv", f"--python={sys.executable}", tmp_path / "venv")
    pins = ROOT / "requirements" / "dev.txt"
    uv("pip", "install", f"--python={scripts}/python", f"--constraints={pins}", f"{wheel}[demo]")

    demo = subprocess.run(
        [scripts / "nodetide", "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )

    assert (demo.returncode, demo.stderr) == (0, "")
    assert "$" in demo.stdout, "the demo shows no cost"
