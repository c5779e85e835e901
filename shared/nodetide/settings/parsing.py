"""Parses arguments into Settings, and writes them back, by the rules of Go's pflag."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from msgspec.structs import replace

from nodetide.model.errors import BadInput
from nodetide.settings.discovery import Discovery
from nodetide.settings.inputs import check_arguments
from nodetide.settings.pasted import INNER_FLAG, split_arguments, without_program
from nodetide.settings.schema import HONOURED, Settings
from nodetide.settings.unused import UNUSED
from nodetide.settings.values import BOOLEAN, FlagType

_ALIASES = {flag.alias: name for name, (_, flag) in HONOURED.items() if flag.alias}
_TYPES: dict[str, FlagType] = {
    **{name: flag.type for name, (_, flag) in HONOURED.items()},
    **{alias: HONOURED[name][1].type for alias, name in _ALIASES.items()},
    **{name: flag.type for name, flag in UNUSED.items()},
}
FLAG_NAMES = frozenset(_TYPES)
_NOT_ON_OCI = {
    "terminate-hook": "lifecycle hooks",
    "launch-hook": "lifecycle hooks",
    "drain-on-rebalance": "rebalance recommendations",
}
# Left in a value, these would quietly name a group or a tag that does not exist.
_PLACEHOLDER = re.compile(r"\$\([\w.-]+\)|\$\{[^}]{0,200}\}|\{\{.{0,200}\}\}|<[\w -]+>")
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d]")


def parse_settings(arguments: str | Sequence[str]) -> Settings:
    """Raises BadInput, with every flag's fault on one line."""
    if isinstance(arguments, str):
        words = split_arguments(arguments)
    else:
        words = without_program(list(arguments))
    check_arguments(words)
    values, uses = _read(words)
    settings = settings_of(values)
    if problems := [*_refusals(values), *_contradictions(settings, values)]:
        raise BadInput("; ".join(problems))
    return replace(
        settings,
        auto_discovery=_or_conventional_tags(settings),
        warnings=tuple(_warnings(settings, values, uses)),
    )


def settings_of(values: dict[str, Any]) -> Settings:
    return Settings(
        **{HONOURED[name][0]: value for name, value in values.items() if name in HONOURED},
        given=frozenset(values),
        notes=tuple(_note(name) for name in values if name in UNUSED),
    )


def with_further_flags(deployed: Settings, words: list[str]) -> Settings:
    """Adds the flags of --args-from. Raises BadInput if one is outside its scope."""
    check_arguments(words)
    values, uses = _read(words)
    changes, given, problems = {}, set(deployed.given), [*_refusals(values)]
    for name in (name for name in values if name in HONOURED):
        attribute, flag = HONOURED[name]
        before, merge = getattr(deployed, attribute), flag.type.merge
        after = merge(before, values[name]) if merge else values[name]
        if flag.scope.allows(before, after):
            changes[attribute] = after
            given.add(name)
        elif after != before:
            problems.append(f"--{name} {flag.scope.refusal}")
    settings = replace(deployed, **changes, given=frozenset(given))
    problems += _contradictions(settings, dict.fromkeys(deployed.given, True) | values)
    if problems:
        raise BadInput("; ".join(problems))
    warnings = dict.fromkeys((*deployed.warnings, *_warnings(settings, values, uses)))
    return replace(settings, warnings=tuple(warnings))


def to_arguments(settings: Settings) -> list[str]:
    """Returns the `--flag=value` words for every setting that is not at its default."""
    defaults = Settings()
    return [
        f"--{name}={text}"
        for name, (attribute, flag) in HONOURED.items()
        if getattr(settings, attribute) != getattr(defaults, attribute)
        for text in flag.type.spell(getattr(settings, attribute))
    ]


def read_flags(words: Sequence[str]) -> dict[str, Any]:
    """Returns each flag's value under its present name, with no check that they go together."""
    check_arguments(words)
    return _read(list(words))[0]


def is_boolean(name: str) -> bool:
    return _TYPES.get(name) is BOOLEAN


def is_honoured(name: str) -> bool:
    return _ALIASES.get(name, name) in HONOURED


def _read(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns each flag's value under its present name, and the name of each use."""
    values: dict[str, Any] = {}
    uses: list[str] = []
    problems: list[str] = []
    rest = deque(words)
    while rest:
        try:
            written, value = _take_flag(rest)
        except BadInput as problem:
            problems.append(str(problem))
            continue
        name, merge = _ALIASES.get(written, written), _TYPES[written].merge
        if merge and name in values:
            values[name] = merge(values[name], value)
        elif written == name or name not in uses:
            values[name] = value
        uses.append(written)
    if problems:
        raise BadInput("; ".join(dict.fromkeys(problems)))
    return values, uses


def _take_flag(rest: deque[str]) -> tuple[str, Any]:
    word = re.sub(r"^-v(?:=?(?=[0-9])|=)", "--v=", rest.popleft().strip())
    written, equals, text = ("--v" if word == "-v" else word).partition("=")
    name = written.removeprefix("--").replace("_", "-")
    if not written.startswith("--") or name not in _TYPES:
        _drop_values(rest)
        raise BadInput(_unknown(written, word))
    if not equals:
        text = _take_value(name, rest)
    try:
        return name, _TYPES[name].parse(_literal(text))
    except ValueError as error:
        raise BadInput(f"--{name}: {error}") from None


def _take_value(name: str, rest: deque[str]) -> str:
    if _TYPES[name] is BOOLEAN:
        if rest and rest[0].lower() in ("true", "false", "t", "f", "1", "0", "yes", "no"):
            meant = "true" if rest.popleft().lower() in ("true", "t", "1", "yes") else "false"
            raise BadInput(f"--{name} takes its value after an equals sign: --{name}={meant}")
        return "true"
    if not rest or rest[0].startswith("--"):
        raise BadInput(f"--{name} needs a value ({_TYPES[name].name})")
    return rest.popleft()


def _drop_values(rest: deque[str]) -> None:
    """Skips to the next flag, so that one mistake gets one message."""
    while rest and not re.match("--|-v", rest[0]):
        rest.popleft()


def _literal(text: str) -> str:
    if placeholder := _PLACEHOLDER.search(text):
        raise ValueError(f"nothing fills in {placeholder[0]!r} here: write the value itself")
    if _CURLY_QUOTE.search(text):
        raise ValueError(f"{text!r} has curly quotation marks: use straight ones")
    if INNER_FLAG.search(text):
        raise ValueError(f"{text!r} holds another flag: give each flag as an argument of its own")
    return text.strip()


def _unknown(written: str, word: str) -> str:
    is_flag = re.fullmatch(r"--?\w[\w.-]*", written)
    problem = f"unknown flag {written}" if is_flag else f"{word!r} is not a flag"
    name = re.sub(r"^\W+", "", written).replace("_", "-").lower()
    nearest = get_close_matches(name, _TYPES, n=1, cutoff=0.6 if is_flag else 0.9)
    return f"{problem} (did you mean --{nearest[0]}?)" if nearest else problem


def _note(name: str) -> str:
    return f"--{name} is ignored: {UNUSED[name].why_ignored}"


def _changed(values: dict[str, Any], treatment: str) -> Iterator[str]:
    for name, value in values.items():
        flag = UNUSED.get(name)
        if flag and flag.treatment == treatment and value != flag.type.parse(flag.default):
            yield name


def _refusals(values: dict[str, Any]) -> Iterator[str]:
    return (f"--{name} is not supported: {UNUSED[name].why}" for name in _changed(values, "refuse"))


def _contradictions(settings: Settings, values: dict[str, Any]) -> Iterator[str]:
    named_by_ocid = any(each.id.startswith("ocid1.") for each in settings.nodes)
    if settings.cloud_provider == "aws" and (settings.auto_discovery.pools or named_by_ocid):
        yield "OCI's pools are named, but the provider is aws: add --cloud-provider=oci"
    if settings.cloud_provider == "oci" and settings.auto_discovery.tags:
        yield "--node-group-auto-discovery=asg:tag= finds groups on AWS, but the provider is oci"
    if settings.drain_priority_config and "max-graceful-termination-sec" in values:
        yield "--drain-priority-config replaces --max-graceful-termination-sec: give only one"
    if settings.max_drain_parallelism > 1 and not values.get("parallel-drain", True):
        yield "--parallel-drain=false contradicts a --max-drain-parallelism above 1: give only one"
    if settings.sleep_after and not settings.scale_up_from_zero:
        yield "with --scale-up-from-zero=false, --sleep-after would never wake: give only one"
    allowed = settings.allowed_scheduler_names
    if allowed and (hidden := [n for n in settings.bypassed_scheduler_names if n not in allowed]):
        yield f"--allowed-scheduler-names must include the bypassed schedulers: add {hidden}"
    if settings.leader_elect_renew_deadline >= settings.leader_elect_lease_duration:
        yield "--leader-elect-renew-deadline must be shorter than --leader-elect-lease-duration"
    if settings.leader_elect_retry_period >= settings.leader_elect_renew_deadline:
        yield "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline"


def _warnings(settings: Settings, values: dict[str, Any], uses: list[str]) -> Iterator[str]:
    yield from map(_note, _changed(values, "warn"))
    if settings.cloud_provider == "aws" and uses.count("node-group-auto-discovery") > 1:
        yield (
            "--node-group-auto-discovery is given more than once: as in Cluster Autoscaler,"
            " a group must have the tags of all of them, not of any one"
        )
    if settings.cloud_provider == "oci":
        for name, lacking in _NOT_ON_OCI.items():
            if values.get(name):
                yield f"--{name} has no effect on OCI, which has no {lacking}"
    if settings.passive_namespace and not settings.sleep_after:
        yield "--passive-namespace has no effect without --sleep-after"
    if settings.balancing_label and settings.balancing_ignore_label:
        yield "--balancing-ignore-label has no effect beside --balancing-label"


def _or_conventional_tags(settings: Settings) -> Discovery:
    name, given = settings.cluster_name, settings.auto_discovery
    if settings.cloud_provider != "aws" or given.tags or settings.nodes or not name:
        return given
    return Discovery({f"k8s.io/cluster-autoscaler/{key}": "" for key in ("enabled", name)})
