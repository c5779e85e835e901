from nodetide.model import keys
from nodetide.runtime.results import Reading

PINNED = {keys.SAFE_TO_EVICT: "false"}


def inquiry_into(scene):
    return Reading(scene.world(), scene.state, scene.settings, scene.now).decision()
