"""Progress bars on standard error, for whoever has asked to see them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown(wanted: bool = True) -> Iterator[None]:
    """Draw the bars of the work done inside this block."""
    if not wanted or _display.get() is not None:
        yield
        return
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    display = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def hidden() -> Iterator[None]:
    """Draw nothing for the work done inside this block."""
    display_token = _display.set(None)
    try:
        yield
    finally:
        _display.reset(display_token)


@contextmanager
def bar(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a bar during this block, and yield a function that takes how much of `total` is done."""
    display = _display.get()
    if display is None or display.disable:
        yield lambda done: None
        return
    task = display.add_task(description, total=total)
    display.start()
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        display.remove_task(task)
        if not display.tasks:  # Results are printed between bars.
            display.stop()


def warn(message: str) -> None:
    """Give a message as a note if progress is being shown, and otherwise as a Python warning."""
    if _display.get() is None:
        warnings.warn(message, stacklevel=2)
    note(message)


def note(message: str) -> None:
    """Say something that a person who watches the bars would want to know."""
    display = _display.get()
    if display is not None:
        display.console.print(message, markup=False, highlight=False, soft_wrap=True)
