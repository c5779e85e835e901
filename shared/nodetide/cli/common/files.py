"""Reads and writes the files that users name. The name `-` is standard input or output."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import mkstemp

import msgspec

from nodetide.model.errors import BadInput
from nodetide.settings.inputs import Limit, read_file, read_stream


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read(path: str, limit: Limit) -> bytes:
    if path == "-":
        return read_stream(sys.stdin.buffer, name_of(path), limit)
    return read_file(path, limit)


def print_bytes(document: bytes) -> None:
    sys.stdout.buffer.write(document.rstrip() + b"\n")


def print_json(value: object) -> None:
    print_bytes(msgspec.json.encode(value))


def save(path: str, produce: Callable[[], bytes]) -> None:
    """Replaces the file atomically. An unwritable path fails before `produce` is called."""
    target = Path(path)
    if path.endswith(os.sep) or target.is_dir():
        raise BadInput(f"cannot write {path!r}: it names a directory")
    if target.exists() and not target.is_file():
        # A pipe or a device is written to, never replaced.
        target.write_bytes(produce())
        return
    target = target.resolve()
    try:
        descriptor, name = mkstemp(prefix=".nodetide-", dir=target.parent)
    except OSError as error:
        raise BadInput(f"cannot write {path!r}: {error.strerror}") from None
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(produce())
            file.flush()
            os.fsync(descriptor)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
