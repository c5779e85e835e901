"""Reads a user's YAML. It may hold secrets, so an error names a line and quotes no value."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from nodetide.model.errors import BadInput
from nodetide.settings import inputs

# A longer one stays text: converting it could take minutes.
_LONGEST_NUMBER = 100
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# A bare = or <<, as in a CRD's list of operators. PyYAML has no constructor for them.
_OPERATOR_TAGS = ("tag:yaml.org,2002:value", "tag:yaml.org,2002:merge")
# JSON spells an emoji as two escapes, which libyaml refuses.
_SURROGATES = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


class TypedLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_long_number = node.tag in _NUMBER_TAGS and len(node.value) > _LONGEST_NUMBER
        if isinstance(node, yaml.ScalarNode) and (node.tag in _OPERATOR_TAGS or is_long_number):
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            # PyYAML lets these out, value and all, for `!!int x` or a date that does not exist.
            raise ConstructorError(problem_mark=node.start_mark) from None


def load_file(path: Path, loader: Any = TypedLoader) -> Any:
    """Loads a deployment's parameters file. Refuses a repeated key, which YAML would drop."""

    class Strict(loader):  # type: ignore[misc]
        def construct_document(self, node: yaml.Node) -> Any:
            _refuse_repeated_keys(node, path)
            return super().construct_document(node)

    loaded = load_documents(
        inputs.read_file(path, inputs.PARAMETERS), str(path), inputs.PARAMETERS, Strict
    )
    documents = [each for each in loaded if each not in (None, "")]
    if len(documents) > 1:
        raise BadInput(f"{path} holds several YAML documents: join them into one")
    return documents[0] if documents else None


def _refuse_repeated_keys(node: yaml.Node, path: Path) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item, path)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines and isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{path}: line {line} repeats the key {name} of line {lines[name]}")
            lines[name] = line
            _refuse_repeated_keys(value, path)


def load_documents(
    data: bytes, name: str, limit: inputs.Limit, loader: Any = TypedLoader
) -> list[Any]:
    try:
        with inputs.within_memory(name):
            text = _SURROGATES.sub(lambda m: json.loads(f'"{m[0]}"'), inputs.decode_text(data))
            data = text.encode()
            check_yaml(data, name, limit, loader)
            return list(yaml.load_all(data, loader))
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and may meet its own, higher limit first.
        if "nesting depth" in (error.problem or ""):
            raise inputs.too_deep(name) from None
        marks = filter(None, (error.context_mark, error.problem_mark))
        lines = " or ".join(map(str, sorted({mark.line + 1 for mark in marks})))
        raise BadInput(f"{name} is not valid YAML or JSON: see line {lines}") from None
    except (yaml.YAMLError, UnicodeError):
        raise BadInput(f"{name} is not UTF-8 text, or holds a control character") from None


@dataclass(slots=True)
class _Extent:
    """The size of a YAML node with its aliases expanded."""

    size: int = 0
    values: int = 1
    levels: int = 0


def check_yaml(data: bytes | str, name: str, limit: inputs.Limit, loader: Any) -> None:
    """Measures the parser's events, so nothing is built. Raises YAMLError too."""
    limit.check(len(data), name)
    anchors: dict[str, _Extent] = {}
    # The stream, and then each collection that is still open.
    parents = [_Extent()]
    size = values = 0
    for event in yaml.parse(data, loader):
        if isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.AliasEvent):
                node = anchors.get(event.anchor or "", _Extent())
                if any(node is each for each in parents):
                    raise inputs.too_deep(name)
            elif isinstance(event, yaml.ScalarEvent):
                node = _Extent(size=len(event.value) or 1)
            else:
                node = _Extent(size=1, levels=1)
            if event.anchor:
                anchors[event.anchor] = node
            size, values = size + node.size, values + node.values
            if len(parents) - 1 + node.levels > inputs.MOST_LEVELS:
                raise inputs.too_deep(name)
            if values > inputs.MOST_YAML_VALUES:
                raise BadInput(
                    f"{name} has more than the limit of {inputs.MOST_YAML_VALUES:,} values,"
                    " counting what its aliases repeat"
                )
            if size > limit.size:
                limit.check(size, f"{name}, with its aliases written out,")
            if isinstance(event, yaml.CollectionStartEvent):
                parents.append(node)
                continue
        elif isinstance(event, yaml.CollectionEndEvent):
            node = parents.pop()
        else:
            continue
        parent = parents[-1]
        parent.size += node.size
        parent.values += node.values
        parent.levels = max(parent.levels, node.levels + 1)
