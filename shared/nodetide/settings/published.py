"""Selects the flags that may be written to the status ConfigMap or a snapshot, or read from one."""

from collections.abc import Iterable

from nodetide.model.errors import BadInput
from nodetide.settings.parsing import read_flags, to_arguments
from nodetide.settings.schema import HONOURED, Settings


def portable_arguments(settings: Settings) -> list[str]:
    """Returns the flags that are not at their defaults, without paths, servers and secrets."""
    return accepted(to_arguments(settings))[0]


def published_arguments(settings: Settings) -> list[str]:
    """Also omits discovery tags that --cluster-name implied, as given tags behave differently."""
    implied = {"node-group-auto-discovery"} - settings.given
    return [word for word in portable_arguments(settings) if name_in(word) not in implied]


def accepted(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the `--flag=value` words that may be published, and the names of the others."""
    taken, left = [], []
    for word in words:
        if _is_published(word):
            taken.append(word)
        else:
            left.append(name_in(word))
    return taken, list(dict.fromkeys(left))


def name_in(word: str) -> str:
    return word.partition("=")[0].removeprefix("--")


def _is_published(word: str) -> bool:
    name = name_in(word)
    try:
        return name in HONOURED and HONOURED[name][1].scope.is_published(read_flags([word])[name])
    except BadInput:
        return False
