"""Converts Cluster Autoscaler's flags. Old defaults are pinned, and other changes get a note."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nodetide.model.errors import BadInput
from nodetide.settings import Settings, parse_settings
from nodetide.settings.inputs import check_arguments
from nodetide.settings.parsing import is_boolean, is_honoured

OLDEST, NEWEST = 21, 36
"""The minor versions of Cluster Autoscaler whose defaults are known."""

# A flag, its default, and the first minor version that no longer had it.
_EARLIER_DEFAULTS = (
    ("expander", "random", 33),
    ("expander", "least-waste", float("inf")),
    ("cordon-node-before-terminating", "false", 34),
    ("scale-down-at-threshold", "false", 35),
    # Before this flag, such a pod blocked its node's removal indefinitely.
    ("blocking-system-pod-distruption-timeout", "87600h", 33),
)
_LEFT_OUT = {
    "cluster-name": "the CLUSTER variable of make deploy names the cluster",
    "kubeconfig": "a function has no files, and finds the cluster by CLUSTER",
    "kubernetes": "a function finds the API server by CLUSTER",
    "cloud-config": "a function has no files; put it in a ConfigMap, and give configmap:NAME",
}


@dataclass
class ImportedFlags:
    kept: list[str]
    pinned: list[str]
    settings: Settings
    """Without the flags that must be fixed."""
    to_fix: frozenset[str]
    """The names of the kept flags that a deploy refuses as they stand."""
    notes: list[str] = field(default_factory=list)


def import_flags(arguments: Sequence[str], minor: int) -> ImportedFlags:
    check_arguments(arguments)
    notes: list[str] = []
    flags = list(_without_grpc(_joined(arguments, notes), notes))
    provider = [flag for flag in flags if _name(flag) == "cloud-provider"][-1:]
    if not provider:
        raise BadInput("it has no --cloud-provider, so it scales GCE, which nodetide cannot")
    parse_settings(provider)
    left_out = {flag: _LEFT_OUT[_name(flag)] for flag in flags if _name(flag) in _LEFT_OUT}
    refused: dict[str, str] = {}
    while faults := _faults([flag for flag in flags if flag not in left_out | refused], provider):
        refused |= faults
    settings = parse_settings([flag for flag in flags if flag not in left_out | refused])
    # Without such a flag, a default would quietly take the place of what the cluster runs with.
    to_fix = {f: why for f, why in refused.items() if is_honoured(_name(f)) or "$(" in f}
    left_out |= {flag: why for flag, why in refused.items() if flag not in to_fix}
    kept = [flag for flag in flags if flag not in left_out]
    names_to_fix = frozenset(map(_name, to_fix))

    defaults: dict[str, str] = {}
    for name, value, until in _EARLIER_DEFAULTS:
        if minor < until and name not in settings.given | names_to_fix:
            defaults.setdefault(name, value)
    notes += [f"{flag} is left out: {why}" for flag, why in left_out.items()]
    notes += [f"{flag} stops the deploy until you fix it: {why}" for flag, why in to_fix.items()]
    if not OLDEST <= minor <= NEWEST:
        nearest = OLDEST if minor < OLDEST else NEWEST
        notes.append(f"the defaults of 1.{minor} are not known, so those of 1.{nearest} are pinned")
    pinned = [f"--{name}={value}" for name, value in defaults.items()]
    return ImportedFlags(kept, pinned, settings, names_to_fix, [*notes, *settings.warnings])


def _name(flag: str) -> str:
    return flag.partition("=")[0].lstrip("-").replace("_", "-")


def _joined(arguments: Sequence[str], notes: list[str]) -> list[str]:
    """Returns one word for each flag, as Go's pflag reads them: `--v 4` becomes `--v=4`."""
    flags: list[str] = []
    for number, word in enumerate(arguments):
        if word == "--":
            if rest := " ".join(arguments[number + 1 :]):
                notes.append(f"{rest} is left out: Cluster Autoscaler reads no flag after --")
            break
        is_value = not word.startswith("-") or word[1:2].isdigit()
        follows_bare_flag = is_value and flags and flags[-1][0] == "-" and "=" not in flags[-1]
        if follows_bare_flag and not is_boolean(_name(flags[-1])):
            flags[-1] += f"={word}"
        elif follows_bare_flag and word.strip() and "$(" not in word:
            notes.append(
                f"{flags[-1]} {word} becomes {flags[-1]}=true, which is how Cluster Autoscaler "
                "reads it: a boolean takes a value only after an equals sign"
            )
            flags[-1] += "=true"
        elif word.strip():
            flags.append(word)
    return flags


def _without_grpc(flags: Sequence[str], notes: list[str]) -> Iterator[str]:
    for flag in flags:
        chain = [each.strip() for each in flag.partition("=")[2].split(",")]
        if _name(flag) == "expander" and "grpc" in chain:
            # Cluster Autoscaler ends every chain with a random choice.
            rest = ",".join(each for each in chain if each != "grpc") or "random"
            notes.append(f"{flag} becomes --expander={rest}: grpc is not supported")
            yield f"--expander={rest}"
        else:
            yield flag


def _faults(flags: list[str], provider: list[str]) -> dict[str, str]:
    """Returns the flags that are invalid alone. Raises for an error that no one flag explains."""
    if (whole := _error(flags)) is None:
        return {}
    alone = {flag: _error([*provider, flag]) for flag in flags}
    if faults := {flag: why for flag, why in alone.items() if why and why in whole}:
        return faults
    raise BadInput(whole)


def _error(flags: list[str]) -> str | None:
    try:
        parse_settings(flags)
    except BadInput as error:
        return str(error.args[0])
    return None
