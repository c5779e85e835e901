from typing import NamedTuple

import pytest

from nodetide.cli.main import main
from nodetide.runtime import bootstrap
from nodetide.sandbox.embedded import EmbeddedWorld


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def error(self, status=2):
        """The one line of a command that failed, having named at most its cluster."""
        assert (self.status, self.out) == (status, ""), self.err
        (line,) = (each for each in self.err.splitlines() if " INFO    using " not in each)
        assert line.startswith("nodetide: ")
        return line.removeprefix("nodetide: ")


@pytest.fixture(autouse=True)
def no_real_kubeconfig(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


@pytest.fixture
def world(monkeypatch):
    """What commands connect to: an empty group, and three pods that need a node each."""
    with EmbeddedWorld() as world:
        world.aws.add_group("workers")
        world.deploy("web", 3, cpu="3")
        monkeypatch.setattr(bootstrap, "connect", world.new_autoscaler)
        yield world


@pytest.fixture
def nodetide(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run
