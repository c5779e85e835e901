"""Splits one string into arguments, whether typed as for a shell or pasted from a Deployment.

A pasted block list is rarely still YAML: form fields flatten it to one line, and a selection
drops its first line's indent. So items are found by their dashes, and only bracketed lists and
quoted items go to the YAML parser.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.settings.inputs import ARGUMENTS, check_argument_list

_QUOTED = r"""(?:(?<!\\)"(?:\\.|[^"\\])*+"|'[^']*')"""
_COMMENT = r"(?<!\S)#[^\n]*"
# A YAML document marker, a Markdown fence, or a comment as editors allow in JSON.
_FRAMING_LINE = r"(?m)^[ \t]*(?:---|```\w*|//.*(?=\n))[ \t]*$"
_CONTINUATION = r"\\[ \t]*(?:\n|\Z)|(?<!\S)\\(?=\s)"
_KEY = r"""(?<![^\s,])(?:- +)?(?:(?:command|args):(?=[\s\[]|\Z)|"(?:command|args)" *:)"""
_DASH = r"(?<!\S)-(?!\S)"
_PROGRAM = re.compile(r"(?:[^-].*/|/)?cluster-autoscaler")
INNER_FLAG = re.compile(r"""[\s"'\[]--\w""")


def split_arguments(text: str) -> list[str]:
    check_argument_list([text])
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    text = text.removeprefix("\ufeff").strip()
    text = _without_comments(re.sub(_FRAMING_LINE, "", text))
    text = " ".join(_split(_CONTINUATION, text)).strip()
    if text.startswith("{"):
        return without_program(_container(text))
    return without_program([word for part in _split(_KEY, text) for word in _words(part.strip())])


def unpack_pasted(words: Sequence[str]) -> list[str]:
    """Returns a command line's words, with any list that was pasted among them split up."""
    unpacked = [
        part
        for word in words
        if word.strip() not in ("-", "--")
        for part in (split_arguments(word) if INNER_FLAG.search(word) else [word])
    ]
    return without_program(unpacked)


def without_program(arguments: list[str]) -> list[str]:
    return arguments[1:] if arguments and _PROGRAM.fullmatch(arguments[0]) else arguments


def _matches(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Matches outside quotes."""
    return (m for m in re.finditer(f"({pattern})|{_QUOTED}", text) if m[1] is not None)


def _split(pattern: str, text: str) -> list[str]:
    edges = [0, *(edge for match in _matches(pattern, text) for edge in match.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _without_comments(text: str) -> str:
    if "\n" not in text:
        for comment in _matches(_COMMENT, text):
            if hidden := re.search(r"""[\s"'](--\w[\w-]*)""", comment[0]):
                raise BadInput(
                    f"the arguments are on one line, so a # comment hides {hidden[1]} and all"
                    " that follows: remove the comment"
                )
    return "".join(_split(_COMMENT, text))


def _words(text: str) -> list[str]:
    if text.startswith("["):
        return _strings(_yaml(text.rstrip(",")))
    if re.match(rf"{_QUOTED}\s*,", text):
        return _strings(_yaml(f"[{text}]"))
    if re.match(_DASH, text):
        return [word for item in _split(_DASH, text) for word in _item_words(item.strip())]
    return _shell_words(text)


def _item_words(item: str) -> list[str]:
    if item.startswith(('"', "'")):
        return _strings([_yaml(item)])
    if re.match(r"""[\w-]+(\s|=["'])""", item):
        return _shell_words(item)
    # A plain item may hold spaces, but not the next flag or another of the container's keys.
    parts = re.split(r"(?<![,\s])\s*\n\s*|(?<!\s)\s+(?=--|\w+:(?:\s|\Z))", item)
    return [part for part in parts if part]


def _shell_words(text: str) -> list[str]:
    try:
        parts = shlex.split(text)
    except ValueError:
        raise BadInput("the arguments have a quotation mark that is never closed") from None
    words: list[str] = []
    for part in parts:
        if words and words[-1].endswith(","):
            if not part.startswith("-"):
                words[-1] += part
                continue
            words[-1] = words[-1].removesuffix(",")
        words.append(part)
    return words


def _container(text: str) -> list[str]:
    container = _yaml(text)
    if not isinstance(container, dict) or not container.keys() & {"command", "args"}:
        raise BadInput('the arguments are an object with neither "command" nor "args"')
    return _strings(container.get("command", [])) + _strings(container.get("args", []))


def _yaml(text: str) -> Any:
    import yaml

    from nodetide.settings.yaml_files import check_yaml

    text = text.replace("\t", " ")
    try:
        check_yaml(text, "the text of the arguments", ARGUMENTS, yaml.BaseLoader)
        # The base loader leaves every scalar as it was written.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise BadInput(f"the arguments are not a valid YAML or JSON list: {problem}") from None


def _strings(items: Any) -> list[str]:
    for item in items if isinstance(items, list) else [[items]]:
        if not isinstance(item, str):
            raise BadInput(f'the arguments must be a list such as ["--v=4"], but hold {item!r}')
    return list(items)
