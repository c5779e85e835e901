"""Loads the deployed function's settings, and the input of a pass, live or from a snapshot."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nodetide.cli.common import files
from nodetide.cli.common.messages import logging_to_stderr
from nodetide.cli.common.whatif.questions import Question, apply_options, parse_options
from nodetide.runtime import bootstrap
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.flags import published_flags
from nodetide.runtime.results import PassInput
from nodetide.runtime.snapshots import snapshot
from nodetide.settings import Settings, parse_settings
from nodetide.settings.inputs import SNAPSHOT
from nodetide.settings.parsing import read_flags


class WhatIf(NamedTuple):
    real: PassInput
    supposed: PassInput
    """`real`, as the what-if options change it."""
    questions: list[Question]
    live: Autoscaler | None
    """None with --snapshot."""


@contextmanager
def as_deployed(options: Namespace, *, despite_outage: bool = False) -> Iterator[Settings]:
    """Yields the published flags, overridden by the user's. Logs go to standard error meanwhile."""
    words = bootstrap.own_arguments(options.flags)
    with logging_to_stderr(read_flags(words).get("v", 0)):
        yield published_flags.resolve(words, despite_outage=despite_outage).announced()


@contextmanager
def pass_input_for(options: Namespace) -> Iterator[PassInput]:
    with what_if_for(options) as found:
        yield found.real


@contextmanager
def what_if_for(options: Namespace) -> Iterator[WhatIf]:
    asked = parse_options(options)
    if options.snapshot is None:
        with as_deployed(options) as settings:
            autoscaler = bootstrap.connect(settings)
            inputs = autoscaler.read()
            yield WhatIf(inputs, *apply_options(inputs, asked, autoscaler), autoscaler)
    else:
        with logging_to_stderr(parse_settings(options.flags).v):
            data = files.read(options.snapshot, SNAPSHOT)
            name = files.name_of(options.snapshot)
            inputs = snapshot.read_snapshot(data, options.flags, name)
            yield WhatIf(inputs, *apply_options(inputs, asked), None)
