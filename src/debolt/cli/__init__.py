"""The command line."""

import codecs
import gc
import os
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_IN_ASCII = {"β": "beta", "→": "->", "−": "-", "±": "+-", "×": "x", "é": "e"}


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    """For a pipe whose encoding lacks a character, as on Windows."""
    assert isinstance(error, UnicodeEncodeError)
    return _IN_ASCII.get(own := error.object[error.start], ascii(own)[1:-1]), error.start + 1


class _Deferred(ModuleType):
    """Stands in for a module until it is first used."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def main() -> None:
    # scikit-learn imports these whether or not they are used, which takes longer than a small command's work.
    for name in {"scipy.stats", "pandas"} - sys.modules.keys():
        sys.modules[name] = _Deferred(name)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to what it has freed.
    gc.set_threshold(200_000)  # Imports make many objects, and no garbage.
    from debolt.cli.commands import app

    codecs.register_error("spelt_out", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="spelt_out")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that half-written drafts are removed
    app(prog_name="debolt")
