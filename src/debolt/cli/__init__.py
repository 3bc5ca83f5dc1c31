"""The command line."""

import codecs
import gc
import os
import signal
import sys

_IN_ASCII = {"β": "beta", "→": "->", "−": "-", "±": "+-", "×": "x", "é": "e"}


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    """Replace a character, for a pipe whose encoding lacks it, as on Windows."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _IN_ASCII.get(character, ascii(character)[1:-1]), error.start + 1


def main() -> None:
    """Run the command that was typed."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to what it has freed.
    gc.set_threshold(200_000)  # Imports make many objects, and no garbage.
    from debolt.cli.commands import app

    codecs.register_error("spelt_out", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="spelt_out")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that half-written drafts are removed
    app(prog_name="debolt")
