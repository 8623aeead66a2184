"""Port mirroring, as the agent's settings ask for it."""

from portwright.feature import Feature

from .functions import MIRROR, MirrorSettings


class Mirror(Feature):
    """Copies a port's traffic to another port of this host."""

    name = "mirror"
    functions = MIRROR
    settings_type = MirrorSettings
