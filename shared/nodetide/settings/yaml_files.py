"""Reads a user's YAML. It may hold secrets, so an error names a line and quotes no value."""

from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from nodetide.model.errors import BadInput


class TypedLoader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            # PyYAML lets these out, value and all, for `!!int x` or a date that does not exist.
            raise ConstructorError(problem_mark=node.start_mark) from None


def load_file(path: Path, loader: Any = TypedLoader) -> Any:
    """One document, which is refused if it repeats a key: YAML would keep only the last."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None

    class Strict(loader):  # type: ignore[misc]
        def compose_mapping_node(self, anchor: str) -> yaml.Node:
            node: yaml.Node = super().compose_mapping_node(anchor)
            _refuse_repeated_keys(node, path)
            return node

    documents = [each for each in load_documents(data, str(path), Strict) if each not in (None, "")]
    if len(documents) > 1:
        raise BadInput(f"{path} holds several YAML documents: join them into one")
    return documents[0] if documents else None


def _refuse_repeated_keys(mapping: yaml.Node, path: Path) -> None:
    lines: dict[str, int] = {}
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        line = key.start_mark.line + 1
        if key.value in lines:
            first = lines[key.value]
            raise BadInput(f"{path}: line {line} repeats the key {key.value} of line {first}")
        lines[key.value] = line


def load_documents(data: bytes, name: str, loader: Any = TypedLoader) -> list[Any]:
    try:
        return list(yaml.load_all(data, loader))
    except yaml.MarkedYAMLError as error:
        marks = filter(None, (error.context_mark, error.problem_mark))
        lines = " or ".join(map(str, sorted({mark.line + 1 for mark in marks})))
        raise BadInput(f"{name} is not valid YAML or JSON: see line {lines}") from None
    except yaml.YAMLError:
        raise BadInput(f"{name} is not UTF-8 text, or holds a control character") from None
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply") from None
