"""Parts of messages: lists of names, and options as their reader would type them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

MAX_LISTED = 12  # names, which fit on a line
_FLAGS = {"sample_weight": "weights"}  # Every other flag is its argument's name with hyphens.
_on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)


@contextmanager
def on_command_line() -> Iterator[None]:
    """Have the messages made inside this block name flags."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def option(argument: str, value: object = None) -> str:
    """Spell an option for the interface in use.

    Parameters
    ----------
    argument : str
        The name of the Python argument.
    value : optional
        What to set it to. A mapping is a value for each column.

    Returns
    -------
    str
        ``blank=-9999`` in Python, and ``--blank -9999`` on the command line.
    """
    if not _on_command_line.get():
        if value is None:
            return f"`{argument}`"
        return f"{argument}={value!r}"
    flag = "--" + _FLAGS.get(argument, argument).replace("_", "-")
    if value is None:
        return flag
    if isinstance(value, bool):
        return f"{flag} {'yes' if value else 'no'}"
    if isinstance(value, Mapping):
        return " ".join(f"{flag} '{column}={setting}'" for column, setting in value.items())
    return f"{flag} {value}"


def for_interface(on_command_line: str, in_python: str) -> str:
    """Pick the advice that suits the interface in use."""
    return on_command_line if _on_command_line.get() else in_python


def join_names(names: Sequence[object], limit: int = MAX_LISTED) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(map(str, names[:limit]))
    if len(names) <= limit:
        return listed
    return f"{listed} and {len(names) - limit:,} more"
