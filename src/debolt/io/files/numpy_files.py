"""Arrays in .npy and .npz files. Nothing is unpickled."""

import shutil
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

SUFFIXES = (".npy", ".npz")
# An array in an archive can't be memory-mapped, so all of it has to fit in memory.
MAX_NPZ_BYTES = 2**33


def read_array(path: Path, name: str | None) -> Array:
    """Read a .npy file, or one array of a .npz file. The first is memory-mapped, so it may be larger than memory."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return _read_member(loaded, path, name)
    except InputError:
        raise
    except (BadZipFile, EOFError, KeyError, SyntaxError, ValueError, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause or "object" in cause:
            cause = "it isn't a NumPy file of plain numbers"
        raise InputError(f"can't read {path}: {cause}") from None
    if name is not None:
        raise InputError(f"{path} holds one array, with no name")
    return loaded


def write_array(path: Path, values: Array, name: str) -> None:
    """Write a .npy file, or a .npz file that holds only this array."""
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, values, allow_pickle=False)
        return
    with ZipFile(path, "w", ZIP_DEFLATED) as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, values, allow_pickle=False)


def is_archive(path: Path) -> bool:
    """Return whether the path is named as a .npz file."""
    return path.suffix.lower() == ".npz"


def replace_array(path: Path, values: Array, original: Path, name: str | None) -> None:
    """Write a copy of the archive `original` with new values in one array, which needs no name if it is alone.

    The other members are copied as bytes, so they needn't fit in memory and are never unpickled.
    """
    try:
        with ZipFile(original) as old_archive, ZipFile(path, "w", ZIP_DEFLATED) as new_archive:
            for member_name in old_archive.namelist():
                with new_archive.open(member_name, "w", force_zip64=True) as new_member:
                    if name is None or member_name == f"{name}.npy":
                        np.save(new_member, values, allow_pickle=False)
                        continue
                    with old_archive.open(member_name) as old_member:
                        shutil.copyfileobj(old_member, new_member)
    except (BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"can't copy the other arrays of {original}: {error}") from None


def _read_member(archive: np.lib.npyio.NpzFile, path: Path, name: str | None) -> Array:
    if name is None and len(archive.files) == 1:
        name = archive.files[0]
    if name not in archive.files:
        raise InputError(f"{path} holds the arrays {', '.join(archive.files)}: pick one, as in {path.name}:NAME")
    assert archive.zip is not None  # It is None only once it is closed.
    if archive.zip.getinfo(f"{name}.npy").file_size > MAX_NPZ_BYTES:
        raise InputError(f"{path}:{name} unpacks to over {MAX_NPZ_BYTES:,} bytes: save it as .npy, which is streamed")
    return archive[name]
