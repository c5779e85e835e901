"""Helpers for the text that people read."""

import re

_LONG_WORD = re.compile(r"\S{300,}")
_LONGEST_MESSAGE = 800
_LONGEST_QUOTE = 300


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def one_line(text: object) -> str:
    """Another program's message as one line of bounded length, to quote in a message of ours."""
    line = " ".join(str(text).split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."


def shortened(message: str) -> str:
    """Cuts the middle out of any very long word, and of the whole if that is still too long."""
    message = _LONG_WORD.sub(lambda word: f"{word[0][:80]}...{word[0][-40:]}", message)
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:300]} ... {message[-150:]}"
