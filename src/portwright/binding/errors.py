"""What can be wrong with a binding."""

from portwright.model import printable


class BadBinding(ValueError):
    """A binding cannot be used as it is written. `field` is the place in the port."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(printable(f"{field}: {cause}"))
        self.field = field
        self.cause = cause


class UnknownVifType(BadBinding):
    """No installed package knows the `vif_type`."""
