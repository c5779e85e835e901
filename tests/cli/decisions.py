"""Decides on a planning Scene, for the commands that read a Decision."""

from nodetide.model import keys
from nodetide.runtime.results import PassInput

PINNED = {keys.SAFE_TO_EVICT: "false"}


def decision_of(scene):
    return PassInput(scene.world(), scene.state, scene.settings, scene.now).decision()
