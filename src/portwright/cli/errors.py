"""How a command ends when it cannot do its job. The message goes to standard error."""


class CommandError(Exception):
    """An error that ends a command, with its exit `status`."""

    status = 1


class Failed(CommandError):
    """The input was fine, but the job could not be done."""


class BadInput(CommandError):
    """The user's input or usage is wrong."""

    status = 2
