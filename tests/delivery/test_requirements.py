"""The lock files against pyproject.toml. `make lock` fixes whatever fails here."""

import tomllib

import botocore.session
import pytest
from botocore.exceptions import LoginTokenLoadError
from packaging.dependency_groups import resolve_dependency_groups as resolve
from packaging.requirements import Requirement

from tools.paths import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CORE = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
GROUPS = {name: resolve(PYPROJECT["dependency-groups"], name) for name in ("dev", "fdk", "sam")}
DEPLOYED = ("lambda", "oci")
ASKED_FOR = {
    "dev": [*CORE, *(each for extra in EXTRAS.values() for each in extra), *GROUPS["dev"]],
    "lambda": [*CORE, *EXTRAS["aws"]],
    "oci": [*CORE, *EXTRAS["oci"], *GROUPS["fdk"]],
    "sam": GROUPS["sam"],
}


def read(name):
    lines = (ROOT / "requirements" / f"{name}.txt").read_text().splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def pins(name):
    return {(each.name, exact.version) for each in read(name) for exact in each.specifier}


@pytest.mark.parametrize("lock", ASKED_FOR)
def test_a_lock_holds_exact_versions_and_no_addresses(lock):
    operators = {"".join(each.operator for each in pin.specifier) for pin in read(lock)}

    assert operators == {"=="}
    assert "://" not in (ROOT / "requirements" / f"{lock}.txt").read_text()


@pytest.mark.parametrize("lock", ASKED_FOR)
def test_a_lock_satisfies_all_that_the_project_asks_for(lock):
    left_out = {each.name for each in read("not-deployed")} if lock in DEPLOYED else set()
    pinned = pins(lock)

    unmet = [
        str(asked)
        for asked in map(Requirement, ASKED_FOR[lock])
        if asked.name not in {"nodetide", *left_out}
        and not any(name == asked.name and version in asked.specifier for name, version in pinned)
    ]

    assert unmet == []


@pytest.mark.parametrize("lock", DEPLOYED)
def test_an_artifact_ships_the_versions_that_the_tests_run(lock):
    assert pins(lock) - pins("dev") == set()


def test_a_workstation_gets_as_far_as_the_token_of_an_aws_login_profile(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile me]\nlogin_session = arn:aws:iam::1:user/me\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))

    # Without awscrt, it is MissingDependencyException.
    with pytest.raises(LoginTokenLoadError):
        botocore.session.Session(profile="me").get_credentials()
