"""How a release is packaged. test_lambda_artifact.py builds a whole one, and runs it."""

import copy
import subprocess
import zipfile

import pytest

from nodetide.version import __version__
from tests.delivery.releases import small_release
from tests.delivery.stack import TEMPLATE, load
from tools.artifacts.release import replace_release
from tools.paths import ROOT

# What CloudFormation takes without an upload, as Terraform and the manual's command send it.
LARGEST_TEMPLATE_BODY = 51_200


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return small_release(tmp_path_factory.mktemp("release"))


def files(folder):
    return {
        str(each.relative_to(folder)): each.read_bytes()
        for each in folder.rglob("*")
        if each.is_file()
    }


def test_sha256sum_accepts_every_file(dist):
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=dist, text=True)

    assert checked.splitlines() == [
        f"{name}: OK" for name in sorted(files(dist)) if name != "SHA256SUMS"
    ]
    assert {"rbac.yaml", "template.yaml", "terraform/main.tf"} < files(dist).keys()
    assert "prometheus/alerts.yaml" in files(dist)
    assert files(dist)["rbac.yaml"] == (ROOT / "deploy" / "rbac.yaml").read_bytes()
    assert b"kind: ValidatingAdmissionPolicy\n" in files(dist)["rbac-patch-pods.yaml"]


def test_the_packaged_template_differs_only_in_where_the_code_is(dist):
    packaged, expected = load(dist / "template.yaml"), copy.deepcopy(TEMPLATE)
    expected["Description"] += f" (version {__version__})"
    for name in ("ArtifactBucket", "ArtifactPrefix"):
        del packaged["Parameters"][name]
    for artifact, name, source in (
        ("layer", "CoreLayer", "ContentUri"),
        ("reconcile", "ReconcileFunction", "CodeUri"),
        ("lifecycle", "LifecycleFunction", "CodeUri"),
    ):
        (file,) = dist.glob(f"nodetide-{__version__}-{artifact}-*.zip")
        del expected["Resources"][name]["Metadata"]
        expected["Resources"][name]["Properties"][source] = {
            "Bucket": {"Ref": "ArtifactBucket"},
            "Key": {"Sub": "${ArtifactPrefix}" + file.name},
        }

    assert packaged == expected
    assert (dist / "template.yaml").stat().st_size <= LARGEST_TEMPLATE_BODY


def test_the_same_code_gives_the_same_release_whatever_its_times_and_modes(dist, tmp_path):
    again = small_release(tmp_path, mode=0o600)

    assert files(again) == files(dist)
    with zipfile.ZipFile(next(again.glob("*.zip"))) as archive:
        (entry,) = archive.infolist()
    assert entry.date_time == (1980, 1, 1, 0, 0, 0)
    assert (entry.filename, entry.external_attr >> 16) == ("package/module.py", 0o100644)


def test_changed_code_gets_a_new_key_even_under_the_same_version(dist, tmp_path):
    (renamed,) = files(small_release(tmp_path, layer="two")).keys() - files(dist).keys()

    assert "-layer-" in renamed


def test_a_release_replaces_the_last_one_and_leaves_the_users_files(dist, tmp_path):
    folder = small_release(tmp_path, layer="two")
    (folder / "terraform" / "terraform.tfstate").write_text("{}")

    replace_release(folder, dist)

    assert files(folder) == files(dist) | {"terraform/terraform.tfstate": b"{}"}
