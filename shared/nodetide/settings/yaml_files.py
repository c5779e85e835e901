"""Reads a user's YAML. It may hold secrets, so an error names a line and quotes no value."""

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
