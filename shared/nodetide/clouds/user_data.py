"""Unpacks an instance's user data: base64, gzip, MIME, and the files in a cloud-config."""

import base64
import email
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.model.resources import MIB
from nodetide.settings.inputs import Limit
from nodetide.settings.yaml_files import load_documents

OTHER_BOOTSTRAPS = re.compile(r"\b(nodeup|kubeadm|k3s|rke2|k0s)\b")
"""Programs that set up a kubelet without a cloud's reservations."""

# The clouds take at most 32 kB of user data, which may be zipped.
_DOCUMENT_LIMIT = Limit("user data", MIB)
_UNPACKING_ERRORS = (ValueError, OSError, EOFError, zlib.error)
_CLOUD_CONFIG = re.compile(r"^#cloud-config\s*$", re.MULTILINE)


def script_parts(encoded: str) -> Iterator[str]:
    """The text of each script and file, as far as it can be unpacked."""
    with suppress(*_UNPACKING_ERRORS):
        for text in _mime_parts(_unzipped(base64.b64decode(encoded))):
            configs = documents(text) if _CLOUD_CONFIG.search(text) else []
            yield from _files_and_commands(configs[0]) if configs else [text]


def without_comments(script: str) -> str:
    return "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("#"))


def documents(text: str) -> list[dict[str, Any]]:
    """The mappings in a text that is YAML or JSON. Any other text has none."""
    try:
        loaded = load_documents(text.encode(), "user data", _DOCUMENT_LIMIT)
    except BadInput:
        return []
    return list(filter(None, map(table, loaded)))


def table(value: object, *path: str) -> dict[str, Any]:
    """The mapping at that path, or an empty one if the document has something else there."""
    found = {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    return table(found.get(path[0]), *path[1:]) if path else found


def items(value: object) -> list[Any]:
    """The value if it is a list, or else a list of that one value."""
    return value if isinstance(value, list) else [value]


def scalar(value: object) -> str:
    """The value as YAML and TOML would write it. Empty for a list, a mapping or None."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if isinstance(value, list | dict | None) else str(value)


def _mime_parts(whole: bytes) -> Iterator[str]:
    message = email.message_from_bytes(whole.lstrip())
    if not message.is_multipart():
        yield whole.decode(errors="replace")
        return
    for part in message.walk():
        if isinstance(content := part.get_payload(decode=True), bytes):
            yield _unzipped(content).decode(errors="replace")


def _files_and_commands(config: dict[str, Any]) -> Iterator[str]:
    for file in map(table, items(config.get("write_files"))):
        with suppress(*_UNPACKING_ERRORS):
            content = file.get("content")
            packed = content if isinstance(content, bytes) else scalar(content).encode()
            # Zipped content that is still text can only be base64.
            if isinstance(content, str) and scalar(file.get("encoding")).startswith(("b", "gz")):
                packed = base64.b64decode(packed)
            yield _unzipped(packed).decode(errors="replace")
    for command in [*items(config.get("bootcmd")), *items(config.get("runcmd"))]:
        yield " ".join(map(scalar, items(command)))


def _unzipped(content: bytes) -> bytes:
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
