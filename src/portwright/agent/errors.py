"""Why the agent cannot start, or cannot do what it was asked."""


class ConfigError(Exception):
    """The configuration is wrong. The message names the place and the cause."""


class AgentError(Exception):
    """Something that the agent depends on is missing or broken. The message says what to do."""


class NotFound(Exception):
    """A request names something that the agent does not know."""
