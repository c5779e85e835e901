import struct
import subprocess

import pytest

from tests.delivery.releases import small_release
from tests.delivery.stack import granted_actions
from tools.paths import ROOT

SAM = ".venv/sam/bin/sam"
ELF_AARCH64 = 183
UNCHECKED_HASH = 0b01


@pytest.fixture(scope="module")
def sam():
    subprocess.run(["make", SAM], cwd=ROOT, check=True)
    return lambda *arguments: subprocess.run(
        [ROOT / SAM, *arguments], cwd=ROOT, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def built(sam, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sam") / "build"
    result = sam("build", "--build-dir", folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder


@pytest.fixture(scope="module")
def packages(built):
    return built / "CoreLayer" / "python"


def test_the_template_passes_sams_linter(sam):
    result = sam("validate", "--lint")

    assert result.returncode == 0, result.stdout + result.stderr


def test_the_packaged_template_passes_sams_linter(sam, tmp_path):
    result = sam("validate", "--lint", "--template", small_release(tmp_path) / "template.yaml")

    assert result.returncode == 0, result.stdout + result.stderr


def test_the_function_and_its_layer_are_under_150_mb(built):
    assert (built / "ReconcileFunction" / "handler.py").is_file()
    assert (built / "LifecycleFunction" / "handler.py").is_file()
    assert sum(each.stat().st_size for each in built.rglob("*")) < 150_000_000


def test_every_module_has_bytecode_that_survives_zipping(built):
    def invalidation(source):
        bytecode = source.parent / "__pycache__" / f"{source.stem}.cpython-313.pyc"
        return struct.unpack_from("<I", bytecode.read_bytes(), 4)[0]

    assert {invalidation(source) for source in built.rglob("*.py")} == {UNCHECKED_HASH}


def test_all_native_code_is_for_arm64(packages):
    libraries = packages.rglob("*.so*")

    machines = {struct.unpack_from("<H", each.read_bytes(), 18)[0] for each in libraries}

    assert machines == {ELF_AARCH64}


@pytest.mark.parametrize(
    "unwanted",
    [
        "oci",
        "fdk",
        "awscrt",
        "moto",
        "rich",
        "nodetide/cli",
        "nodetide/clouds/oci",
        "nodetide/runtime/entrypoints/oci_function.py",
        "nodetide/sandbox",
        "kubernetes/**/*_api.py",
        "kubernetes/**/v1_*.py",
    ],
)
def test_the_layer_leaves_out_what_no_function_runs(packages, unwanted):
    assert (packages / "nodetide" / "runtime").is_dir()
    assert list(packages.glob(unwanted)) == []


def test_botocore_keeps_just_the_services_that_the_role_may_call(packages):
    kept = {each.name for each in (packages / "botocore" / "data").iterdir() if each.is_dir()}

    called = granted_actions() - {"ssm:GetParameters"}  # EC2 makes that call, for an image's alias.
    assert kept == {action.partition(":")[0] for action in called}
