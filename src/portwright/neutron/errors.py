"""The ways in which a call to Neutron fails."""


class Unreachable(Exception):
    """The broker, the server or its database did not answer. Trying again may help."""


class Refused(Exception):
    """The server is well, but cannot answer this one question."""


class NoReply(Unreachable):
    """A call was sent, and its timeout passed."""
