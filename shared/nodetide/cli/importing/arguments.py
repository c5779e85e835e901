"""Extracts Cluster Autoscaler's arguments from its container, also from a shell script."""

import re
import shlex
from itertools import takewhile

from nodetide.cli.importing.source import Source
from nodetide.cluster.decode.cluster_autoscaler import PROGRAM
from nodetide.model.errors import BadInput
from nodetide.settings.inputs import ARGUMENTS

_REFERENCE = re.compile(r"\$\(([\w.-]+)\)")
_SHELL_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")


def arguments_of(source: Source) -> list[str]:
    """Returns Cluster Autoscaler's arguments, with the container's variables filled in."""
    container, variables = source.container, source.environment
    added = 0

    def filled(match: re.Match[str]) -> str:
        nonlocal added
        name = match[match.lastindex or 1]
        # Left in this form, it is refused by name instead of being taken for a value.
        value = variables.get(name, f"$({name})")
        added += len(value)
        ARGUMENTS.check(added, "the text of the variables in its arguments")
        return value

    words = [_REFERENCE.sub(filled, word) for word in container.command + container.args]
    script = next((word for word in words if re.search(rf"{PROGRAM}\S*+\s+(\\\s+)?-", word)), None)
    if script and not script.startswith("-"):
        words = [_SHELL_VARIABLE.sub(filled, word) for word in _statement(script)]
    programs = (n for n, word in enumerate(words, 1) if _is_program(word))
    return words[next(programs, 0) if container.command or _is_program(*words[:1]) else 0 :]


def _is_program(word: str = "") -> bool:
    return "=" not in word and PROGRAM in word.rpartition("/")[2]


def _statement(script: str) -> list[str]:
    """Returns the words of the line in a shell script that starts Cluster Autoscaler."""
    lines = script.replace("\\\n", " ").splitlines()
    line = next((each for each in lines if re.search(rf"{PROGRAM}\S*\s+-", each)), " ".join(lines))
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise BadInput(f"cannot read the script that starts Cluster Autoscaler: {error}") from None
    start = next((n for n, word in enumerate(words) if _is_program(word)), 0)
    return list(takewhile(lambda word: not re.match(r"[;&|]|[0-9]?>", word), words[start:]))
