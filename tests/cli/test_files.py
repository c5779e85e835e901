import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodetide.cli.common import files
from nodetide.model.errors import BadInput, TryLater


@pytest.mark.parametrize("fault", [TryLater, KeyboardInterrupt])
def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch, fault):
    def fail(descriptor):
        raise fault

    path = tmp_path / "snapshot.json"
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(fault):
        files.save(str(path), lambda: b"later")

    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("name", ["missing/snapshot.json", ".", "new/"])
def test_a_path_that_cannot_be_written_fails_before_the_work(tmp_path, name):
    with pytest.raises(BadInput, match="cannot write"):
        files.save(f"{tmp_path}/{name}", lambda: pytest.fail("the work was done"))


def test_a_link_stays_a_link(tmp_path):
    link, target = tmp_path / "latest", tmp_path / "snapshot.json"
    link.symlink_to(target)

    files.save(str(link), lambda: b"{}")

    assert link.is_symlink()
    assert target.read_bytes() == b"{}"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)

    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        files.save(str(pipe), lambda: b"{}")

    assert received.result() == b"{}"
    assert pipe.is_fifo()
