"""Named arrays and one JSON object in a safetensors file, with a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from debolt.io.files.atomic import replacing
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 2**24


def write_archive(path: Path, content: str, facts: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Write facts and arrays as one safetensors file, with a checksum. `content` is "model" or "checkpoint"."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}  # or safetensors writes nonsense
    header = {"format_version": FORMAT_VERSION, "content": content, **facts}
    text = json.dumps(header | {"sha256": _checksum(header, arrays)}, sort_keys=True)
    with replacing(path) as draft:
        draft.write_bytes(save(arrays, metadata={"debolt": text}))


def read_archive(path: Path, content: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read the facts and arrays of a file of this content, and refuse one that is damaged or from a later version."""
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
    foreign = InputError(f"{path} isn't a debolt {content} file")
    if header_bytes > path.stat().st_size:
        raise InputError(f"{path} isn't a debolt {content} file, or it is damaged")
    if header_bytes > MAX_HEADER_BYTES:
        raise InputError(f"{path} has a header of {header_bytes:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get("debolt", "null"))
            if not isinstance(header, dict) or header.get("content") != content:
                raise foreign
            if header.get("format_version") not in range(
                1 if content == "model" else FORMAT_VERSION, FORMAT_VERSION + 1
            ):
                raise InputError(
                    f"{path} has format version {header.get('format_version')}, and this debolt writes version "
                    f"{FORMAT_VERSION}. Use the debolt that wrote it, or for a model any later one."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
    except (SafetensorError, json.JSONDecodeError, RecursionError, TypeError) as error:
        raise InputError(f"{path} isn't a debolt {content} file, or it is damaged ({error})") from None
    if header.pop("sha256", None) != _checksum(header, arrays):
        raise InputError(f"{path} is damaged: its checksum doesn't match its contents")
    return header, arrays


def format_version(path: Path) -> int:
    """Of a file that `read_archive` has opened."""
    with safe_open(path, framework="numpy") as file:
        return json.loads(file.metadata()["debolt"])["format_version"]


def _checksum(header: dict[str, Any], arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
