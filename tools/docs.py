"""Fills the generated parts of the manual from the code's own tables: `make docs`.

A page marks such a part with `<!-- generated: NAME -->` and `<!-- end -->`. NAME is in `PARTS`.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nodetide.cli.command_table import COMMANDS
from nodetide.cluster.permissions import features
from nodetide.model.reasons import ReasonCode, Subject
from nodetide.runtime.reporting.metrics.metric_table import CA, TABLE
from nodetide.settings import Settings, inputs
from nodetide.settings.schema import HONOURED
from nodetide.settings.scopes import TUNABLE
from nodetide.settings.unused import UNUSED
from tools.paths import ROOT

_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_CODE_OR_FLAG = re.compile(r"`[^`]*`|(--[a-z][a-z=-]*)")


def _flags() -> Iterator[str]:
    defaults = Settings()
    for name, (attribute, flag) in HONOURED.items():
        if flag.section:
            yield f"\n## {flag.section}\n"
            yield _header("Flag", "Meaning")
        default = " ".join(flag.type.spell(getattr(defaults, attribute)))
        value = default or flag.type.name.replace("string", "TEXT")
        meaning = flag.help + " Repeatable." * bool(flag.type.merge)
        meaning += f" Also --{flag.alias}." if flag.alias else ""
        yield _row(f"`--{name}={value}`" + "†" * bool(flag.scope.label), meaning)


def _restricted_flags() -> Iterator[str]:
    restricted = (
        (flag.scope.label, f"`--{name}`")
        for name, (_, flag) in HONOURED.items()
        if flag.scope.label and flag.scope is not TUNABLE
    )
    return (f"- {label}: {names}." for label, names in _joined_by_key(restricted))


def _ignored_flags() -> Iterator[str]:
    ignored = sorted(name for name, flag in UNUSED.items() if flag.treatment != "refuse")
    yield textwrap.fill(", ".join(f"`--{name}`" for name in ignored), 100, break_on_hyphens=False)


def _refused_flags() -> Iterator[str]:
    refused = (
        (flag.why, f"`--{name}={flag.default}`" if flag.default else f"`--{name}`")
        for name, flag in UNUSED.items()
        if flag.treatment == "refuse"
    )
    return (f"- {names}: {_markdown(why)}." for why, names in _joined_by_key(refused))


def _commands() -> Iterator[str]:
    return (f"- `{command.usage}`: {command.summary}." for command in COMMANDS)


def _metrics() -> Iterator[str]:
    yield _header("Cloud", "Prometheus", "Value")
    for metric in TABLE:
        label = "{" + metric.label + "}" if metric.label else ""
        yield _row(
            metric.name and f"`{metric.name}`" + "†" * metric.always,
            metric.prometheus and f"`{metric.prometheus.replace(CA, '…')}{label}`",
            "Counter. " * (metric.kind == "counter") + metric.meaning,
        )


def _limits() -> Iterator[str]:
    sizes = (each for each in vars(inputs).values() if isinstance(each, inputs.Limit))
    for size, nouns in _joined_by_key((limit.spelled, limit.noun) for limit in sizes):
        yield f"- {size}: {nouns}."
    yield (
        f"- {inputs.MOST_ARGUMENTS:,} arguments, {inputs.MOST_LEVELS} levels of JSON or YAML, and "
        f"{inputs.MOST_YAML_VALUES:,} YAML values, with aliases expanded."
    )


def _permissions() -> Iterator[str]:
    yield _header("For", "Rights")
    for feature in features(Settings()):
        verbs = _joined_by_key((f"`{call.resource}`", call.verb) for call in feature.calls)
        resources = _joined_by_key((allowed, resource) for resource, allowed in verbs)
        rights = "; ".join(f"{allowed}: {names}" for allowed, names in resources)
        yield _row(feature.purpose + "†" * feature.is_opt_in, rights)


def _reasons() -> Iterator[str]:
    for subject in Subject:
        yield f"\n## {subject.value}\n"
        for code in ReasonCode:
            if code.subject is subject:
                yield f"- `{code}`: {_markdown(code.meaning)}"


def _header(*titles: str) -> str:
    return _row(*titles) + "\n" + "|---" * len(titles) + "|"


def _row(*cells: str) -> str:
    return f"| {' | '.join(map(_markdown, cells))} |"


def _joined_by_key(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yields each key once, with its distinct values joined by commas."""
    values = defaultdict(list)
    for key, value in dict.fromkeys(pairs):
        values[key].append(value)
    return ((key, ", ".join(each)) for key, each in values.items())


def _markdown(text: str) -> str:
    """Sets each flag in the text as code."""
    return _CODE_OR_FLAG.sub(lambda found: f"`{found[1]}`" if found[1] else found[0], text)


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "flags": _flags,
    "restricted-flags": _restricted_flags,
    "ignored-flags": _ignored_flags,
    "refused-flags": _refused_flags,
    "commands": _commands,
    "metrics": _metrics,
    "limits": _limits,
    "permissions": _permissions,
    "reasons": _reasons,
}


def pages() -> list[Path]:
    return sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def filled(page: str) -> str:
    """Returns the page's text with each generated part written anew."""
    return _PART.sub(lambda part: "\n".join([part[1].strip(), *PARTS[part[2]](), part[3]]), page)


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
