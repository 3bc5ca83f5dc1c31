"""The command line."""

import codecs
import gc
import os
import signal
import sys

_IN_ASCII = {"β": "beta", "→": "->", "−": "-", "±": "+-", "×": "x", "é": "e"}


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    """For a pipe whose encoding lacks a character, as on Windows."""
    assert isinstance(error, UnicodeEncodeError)
    return _IN_ASCII.get(own := error.object[error.start], ascii(own)[1:-1]), error.start + 1


def main() -> None:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to what it has freed.
    gc.set_threshold(200_000)  # Imports make many objects, and no garbage.
    from debolt.cli.commands import app

    codecs.register_error("spelt_out", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="spelt_out")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that half-written drafts are removed
    app(prog_name="debolt")
