"""Failures that the user is told about in one sentence, with no traceback."""


class UserError(Exception):
    """The message is translated, names the cause and is shown as it is."""


class UsageError(UserError):
    """The command line was wrong; the process exits with 2."""


class Superseded(Exception):
    """A newer request made this work pointless."""
