"""How a part of a file is named."""

import os.path
import re
from pathlib import Path

from debolt.io.files.text import suffix_of

_SUFFIXES_WITH_PARTS = (".npy", ".npz", ".xlsx", ".xlsm", ".xls", ".fits", ".fit", ".fts", ".fz", ".json")


def split_name(name: str) -> tuple[Path, str | None]:
    """Split a name such as file.npz:train into the file's path and the name of its array, sheet, table or circuit."""
    if not _expanded(name).exists():
        # Any colon may be the one: a drive's comes before it, and a part's name may have its own.
        for colon in re.finditer(":", name):
            path = _expanded(name[: colon.start()])
            if suffix_of(path) in _SUFFIXES_WITH_PARTS:
                return path, name[colon.end() :]
    return _expanded(name), None


def _expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for a file named ~x
