"""The error that the command line shows as one line, with no traceback."""


class UsageError(Exception):
    """The user can put this right, and the message says how."""
