"""Recognises Cluster Autoscaler by what a container runs.

Names and labels will not do: overprovisioning pause pods and operators borrow them, and a false
match would keep nodetide on standby for ever.
"""

import re
import shlex
from collections.abc import Iterator

from nodetide.cluster.wire.pods import Container

PROGRAM = "cluster-autoscaler"
UNKNOWN = "$(UNKNOWN)"
"""Stands for a flag's value that depends on the environment, which is never read."""

# Vendors and mirrors add any prefix, but a suffix other than these names a different program.
_BUILD = "amd64|arm64|arm|s390x|ppc64le|x86_64|aarch64|linux|fips|rhel[0-9]*|aws|oci|v?[0-9][0-9.]*"
_NAME = re.compile(rf"(?:.*[-_.])?{PROGRAM}(?:[-_](?:{_BUILD}))*")
_SHELLS = frozenset({"sh", "bash", "ash", "dash"})
_LAUNCHERS = frozenset({"exec", "env", "tini", "dumb-init", "go-runner", "then", "else", "do"})
_GROUP_FLAGS = ("cloud-provider", "nodes", "node-group-auto-discovery")
_SUBSTITUTION = re.compile(r"[$`]")
_IDLERS = frozenset({"sleep", "pause", "true", "tail", "echo", "cat"})


def runs_cluster_autoscaler(container: Container) -> bool:
    words = container.command + container.args
    if PROGRAM not in container.image and PROGRAM not in " ".join(words):
        return False
    programs = {line[0] for line in _command_lines(words)} if container.command else set()
    if any(_NAME.fullmatch(program) for program in programs):
        return True
    # An image that is only being pulled ahead of time is started with a command that idles.
    idles = bool(programs) and programs <= _IDLERS
    return not idles and bool(_NAME.fullmatch(_image_name(container.image)))


def group_flags(container: Container) -> tuple[tuple[str, str], ...]:
    """Returns Cluster Autoscaler's flags that choose its groups, or none if they are uncertain."""
    words = container.command + container.args
    if not container.command and not (words and _NAME.fullmatch(words[0].rpartition("/")[2])):
        words = (PROGRAM, *words)
    lines = [line for line in _command_lines(words) if _NAME.fullmatch(line[0])]
    if len(lines) != 1:
        return ()
    flags, arguments = [], iter(lines[0][1:])
    for word in arguments:
        name, equals, value = word.partition("=")
        if _SUBSTITUTION.search(name):
            return ()
        if name.startswith("-") and (name := name.lstrip("-").replace("_", "-")) in _GROUP_FLAGS:
            value = value if equals else next(arguments, UNKNOWN)
            flags.append((name, UNKNOWN if _SUBSTITUTION.search(value) else value))
    return tuple(flags)


def _image_name(image: str) -> str:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]


def _command_lines(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the name and arguments of each program started, through a launcher or `sh -c`."""
    for position, word in enumerate(words):
        program, rest = word.rpartition("/")[2], words[position + 1 :]
        if program in _LAUNCHERS or word.startswith("-") or "=" in word:
            continue
        if program in _SHELLS:
            script = next((each for each in rest if not each.startswith("-")), "")
            for statement in re.split(r"[;&|\n]", script.replace("\\\n", " ")):
                yield from _command_lines(_shell_words(statement))
        else:
            yield (program, *rest)
        return


def _shell_words(statement: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(statement, comments=True))
    except ValueError:
        # It was cut at a separator inside quotes.
        return (*statement.split(), UNKNOWN)
