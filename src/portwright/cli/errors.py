"""How a command ends when it cannot do its job. The message goes to standard error."""


class CommandError(Exception):
    status = 1


class Failed(CommandError):
    """The input was fine, but the job could not be done."""


class BadInput(CommandError):
    status = 2
