"""Arrays in .npy and .npz files. Nothing is unpickled."""

import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError

SUFFIXES = (".npy", ".npz")
MOST_NPZ_BYTES = 2**33


def read_array(path: Path, name: str | None) -> Array:
    """A .npy file is memory-mapped, so it may be larger than memory."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if name is not None:
                raise InputError(f"{path} holds one array, with no name")
            return loaded
        with loaded:
            if name not in loaded.files and (name is not None or len(loaded.files) != 1):
                raise InputError(f"{path} holds the arrays {', '.join(loaded.files)}: pick one, as in {path.name}:NAME")
            name = name or loaded.files[0]
            if loaded.zip.getinfo(f"{name}.npy").file_size > MOST_NPZ_BYTES:
                raise InputError(
                    f"{path}:{name} unpacks to over {MOST_NPZ_BYTES:,} bytes: save it as .npy, which is streamed"
                )
            return loaded[name]
    except InputError:
        raise
    except (BadZipFile, EOFError, KeyError, SyntaxError, ValueError, zlib.error) as error:
        cause = "it isn't a NumPy file of plain numbers" if "pickle" in str(error) or "object" in str(error) else error
        raise InputError(f"can't read {path}: {cause}") from None


def write_array(path: Path, values: Array, name: str) -> None:
    with path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, values, allow_pickle=False)
            return
        with ZipFile(file, "w", ZIP_DEFLATED) as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.save(member, values, allow_pickle=False)
