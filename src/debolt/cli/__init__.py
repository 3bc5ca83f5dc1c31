"""The command line."""

import signal
import sys


def main() -> None:
    from debolt.cli.commands import app

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that half-written drafts are removed
    app(prog_name="debolt")
