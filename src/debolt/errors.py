"""Errors whose message is meant for the user."""


class DeboltError(Exception):
    """The command line prints these without a traceback."""


class InputError(DeboltError, ValueError):
    """Data, an option or a file that can't be used."""


class DivergenceError(DeboltError, RuntimeError):
    """Training blew up, and lowering the learning rate didn't mend it."""
