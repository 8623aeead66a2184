"""What the flow manager refuses."""


class PipelineError(Exception):
    """The functions do not fit together. Nothing has reached the switch."""


class FlowError(Exception):
    """One flow breaks the pipeline's rules. Its function is quarantined where it emitted it."""
