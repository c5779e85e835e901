"""The settings by flag name, as `nodetide config` shows them."""

from nodetide.settings.schema import HONOURED, Settings
from nodetide.settings.unused import UNUSED

Value = bool | int | float | str | list[str]


def effective_values(settings: Settings) -> dict[str, Value]:
    """A flag that may repeat has a list, with one item for each use."""
    values: dict[str, Value] = {}
    for name, (attribute, flag) in HONOURED.items():
        value = getattr(settings, attribute)
        texts = flag.type.spell(value)
        values[name] = texts if flag.type.merge else value if flag.type.plain else "".join(texts)
    return values


def ignored_flags(settings: Settings) -> dict[str, str]:
    """The flags that were given and have no effect, each with why."""
    return {name: UNUSED[name].why_ignored for name in sorted(settings.given) if name in UNUSED}
