"""The limits on users' input, and the file reader that enforces them. `make docs` lists them."""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import UnsupportedOperation
from itertools import accumulate
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple

from nodetide.model.errors import BadInput
from nodetide.model.resources import GIB, MIB

_KIB = 2**10
_UNITS = ((GIB, "GiB"), (MIB, "MiB"), (_KIB, "KiB"))


class Limit(NamedTuple):
    noun: str
    size: int
    """In bytes, or in characters for text that is already decoded."""

    @property
    def spelled(self) -> str:
        unit, suffix = next(each for each in _UNITS if self.size >= each[0])
        return f"{self.size // unit} {suffix}"

    def check(self, size: int, name: str) -> None:
        if size > self.size:
            raise BadInput(f"{name} is over {self.spelled}, the limit for {self.noun}")


SNAPSHOT = Limit("a snapshot", GIB)
MANIFESTS = Limit("manifests", 32 * MIB)
EVENT = Limit("an event", 6 * MIB)
KUBECONFIG = Limit("a kubeconfig", 4 * MIB)
PRICES = Limit("a price list", 4 * MIB)
PRIORITIES = Limit("the priority expander's ConfigMap", MIB)
PARAMETERS = Limit("a parameters file", 256 * _KIB)
ARGUMENTS = Limit("a list of arguments", 128 * _KIB)
CLOUD_CONFIG = Limit("a cloud config", 32 * _KIB)
ARGS_FROM = Limit("flags in a ConfigMap", 16 * _KIB)
ARGUMENT = Limit("one argument", 16 * _KIB)

MOST_ARGUMENTS = 2_000
MOST_LEVELS = 100
MOST_YAML_VALUES = 1_000_000

_MOST_BUFFERED = 64 * MIB
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))


def read_file(path: str | Path, limit: Limit) -> bytes:
    with _reading(str(path)), Path(path).open("rb") as file:
        return read_stream(file, str(path), limit)


def read_stream(file: BinaryIO, name: str, limit: Limit) -> bytes:
    """A file past the limit is not read. A pipe or a device has no size, so it is counted."""
    with _reading(name), within_memory(name):
        if size := _size(file):
            limit.check(size, name)
            return file.read(size)
        with SpooledTemporaryFile(_MOST_BUFFERED) as copy:
            while chunk := file.read(MIB):
                copy.write(chunk)
                limit.check(copy.tell(), name)
            copy.seek(0)
            return copy.read()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot read {name or repr(name)}: {error.strerror}") from None


def _size(file: BinaryIO) -> int:
    """Returns the size of a regular file, and 0 for anything else."""
    with suppress(UnsupportedOperation):
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_size
    return 0


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise BadInput(f"{name} is too large for the memory that this process may use") from None


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Shells on Windows save redirected output as UTF-16, or with a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def checked_json(data: bytes, name: str, limit: Limit) -> bytes:
    """Returns the document as UTF-8, if it is within the limits. Raises UnicodeError."""
    limit.check(len(data), name)
    if json.detect_encoding(data) != "utf-8":
        data = decode_text(data).encode()
    # No JSON decoder takes a depth, so the brackets outside strings are counted first.
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if MOST_LEVELS + 1 in accumulate(memoryview(steps).cast("b")):
        raise too_deep(name)
    return data


def too_deep(name: str) -> BadInput:
    return BadInput(f"{name} is nested deeper than the limit of {MOST_LEVELS} levels")


def check_arguments(words: Sequence[str]) -> None:
    check_argument_list(words)
    for word in words:
        ARGUMENT.check(len(word), f"{word[:40]!r}...")


def check_argument_list(words: Sequence[str]) -> None:
    """Checks the count and the total size only, since one word may be a whole pasted list."""
    if len(words) > MOST_ARGUMENTS:
        raise BadInput(f"there are {len(words):,} arguments, and the limit is {MOST_ARGUMENTS:,}")
    ARGUMENTS.check(sum(map(len, words)), "the text of the arguments")
