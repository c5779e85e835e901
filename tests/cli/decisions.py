"""Decides on a planning Scenario, for the commands that read a Decision."""

from nodetide.model import keys
from nodetide.runtime.results import PassInput

PINNED = {keys.SAFE_TO_EVICT: "false"}


def decision_of(scenario):
    return PassInput(scenario.world(), scenario.state, scenario.settings, scenario.now).decision()
