"""`nodetide config`: prints the effective settings, and the flags that are ignored."""

import time
from argparse import Namespace
from itertools import islice

import msgspec
from rich.console import Console

from nodetide.cli.common import files
from nodetide.cli.common.terminal import new_console, print_heading, print_line, print_table
from nodetide.clouds.oci.api.ocids import is_display_name, is_pool, not_a_pool
from nodetide.model.windows import Span, format_moment
from nodetide.runtime.bootstrap import load_settings
from nodetide.settings import Settings
from nodetide.settings.budgets import spell_budget
from nodetide.settings.effective import Value, effective_values, ignored_flags
from nodetide.settings.prices import PriceList, read_price_file
from nodetide.settings.schedules import spell_window

_SPANS_SHOWN = 3


def execute(options: Namespace) -> None:
    settings = load_settings(options.flags)
    prices = _prices_in_file(settings)
    if options.output == "json":
        report = {
            "settings": effective_values(settings),
            "given": sorted(settings.given),
            "ignored": ignored_flags(settings),
            "prices": prices and prices.usd_per_hour,
            "prepaid": prices and prices.prepaid,
            "warnings": _warnings(settings),
            "windows": {
                window: [span._asdict() for span in spans]
                for window, spans in _next_windows(settings, time.time()).items()
            },
        }
        files.print_bytes(msgspec.json.format(msgspec.json.encode(report)))
    else:
        _print_text(settings, prices)


def _warnings(settings: Settings) -> list[str]:
    """Returns the settings' warnings, and those that a pass would give for OCI pools' names."""
    pools = [each.id for each in settings.nodes if settings.cloud_provider == "oci"]
    pools = [name for name in pools if not is_display_name(name, settings.cluster_name)]
    warnings = [*settings.warnings, *(not_a_pool(name) for name in pools if not is_pool(name))]
    if settings.args_from:
        warnings.append(f"the flags in {settings.args_from} are not shown: doctor checks them")
    return warnings


def _prices_in_file(settings: Settings) -> PriceList | None:
    return read_price_file(settings.prices.file) if settings.prices.file else None


def _next_windows(settings: Settings, now: float) -> dict[str, list[Span]]:
    windows = {spell_window(window): window for window in settings.schedule}
    windows |= {spell_budget(b): b.window for b in settings.disruption_budget if b.window}
    return {text: list(islice(w.spans(now), _SPANS_SHOWN)) for text, w in windows.items()}


def _print_text(settings: Settings, prices: PriceList | None) -> None:
    console = new_console()
    values, defaults = effective_values(settings), effective_values(Settings())
    # Tags that follow from --cluster-name are neither given nor a default.
    chosen = [name for name in values if name in settings.given or values[name] != defaults[name]]
    print_line(console, "Defaults", style="bold")
    rest = [(f"--{name}", _spelled(values[name])) for name in values if name not in chosen]
    print_table(console, ("FLAG", "VALUE"), rest)
    if chosen:
        print_heading(console, "Set")
    for name in chosen:
        value = values[name]
        for each in (value or [""]) if isinstance(value, list) else [value]:
            print_line(console, f"--{name}={_spelled(each)}", depth=1)
    _print_windows(console, settings, time.time())
    if prices:
        print_heading(console, "Prices")
        print_line(console, f"{prices} in {settings.prices}", depth=1)
    if ignored := ignored_flags(settings):
        print_heading(console, "Ignored")
        for name, why in ignored.items():
            print_line(console, f"--{name}: {why}", depth=1)
    if warnings := _warnings(settings):
        print_heading(console, "Warnings")
        for warning in warnings:
            print_line(console, warning, depth=1, style="yellow")


def _print_windows(console: Console, settings: Settings, now: float) -> None:
    if windows := _next_windows(settings, now):
        print_heading(console, "Next windows")
    for window, spans in windows.items():
        print_line(console, window, depth=1)
        for opens, closes in spans:
            note = " (open now)" if opens.timestamp() <= now else ""
            print_line(console, f"{format_moment(opens)} to {format_moment(closes)}{note}", depth=2)


def _spelled(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return " ".join(value)
    return str(value).lower().removesuffix(".0")
