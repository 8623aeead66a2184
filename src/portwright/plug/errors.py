"""The two ways in which plugging goes wrong."""


class Misfit(ValueError):
    """What was asked for cannot work on any host. Nothing has been touched."""


class PlugError(RuntimeError):
    """This host could not do it. Unless `undone`, something is left for `unplug` to remove."""

    def __init__(self, message: str, *, undone: bool = True) -> None:
        super().__init__(message)
        self.undone = undone
