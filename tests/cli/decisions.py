from nodetide.model import keys
from nodetide.runtime.results import PassInput

PINNED = {keys.SAFE_TO_EVICT: "false"}


def inquiry_into(scene):
    return PassInput(scene.world(), scene.state, scene.settings, scene.now).decision()
