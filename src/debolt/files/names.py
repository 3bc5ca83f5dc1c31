"""How a part of a file is named."""

from os.path import expanduser
from pathlib import Path


def split_name(name: str) -> tuple[Path, str | None]:
    """file.npz:train as its file and the part of it."""
    file, _, part = name.rpartition(":")
    if not Path(name).exists() and Path(file).suffix.lower() in (
        ".npy",
        ".npz",
        ".xlsx",
        ".xlsm",
        ".xls",
        ".fits",
        ".fit",
    ):
        return Path(expanduser(file)), part  # noqa: PTH111 - Path's own raises for a file named ~x
    return Path(expanduser(name)), None  # noqa: PTH111
