"""What the flow manager refuses."""


class PipelineError(Exception):
    """The functions do not fit together. Nothing has reached the switch."""


class FlowError(Exception):
    """One flow breaks the pipeline's rules. Its function is quarantined where it emitted it."""


class Overlap(FlowError):
    """A flow could match the same packet as the flows with these `keys`, and acts differently."""

    def __init__(self, message: str, keys: set[bytes]) -> None:
        super().__init__(message)
        self.keys = keys
