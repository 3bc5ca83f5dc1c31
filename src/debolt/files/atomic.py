"""Writing a file so that it is either whole or as it was."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from debolt.errors import InputError, WriteError


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a path that can't be written or that is one of the inputs."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} isn't an ordinary file, so it can't be replaced")
    if not path.parent.is_dir():
        raise InputError(f"can't write {path}: the folder {path.parent} doesn't exist")
    inputs = [source for source in inputs if source.exists()]
    if path.exists() and any(map(path.samefile, inputs)):
        raise InputError(f"{path} is one of this command's inputs. Choose another name for the output.")
    probe = _draft_name(path.resolve())
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once the block has ended well."""
    draft = _draft_name(target := path.resolve())  # A link stays a link.
    try:
        draft.touch(mode=target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666)
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise WriteError(f"can't write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def _draft_name(path: Path) -> Path:
    """It keeps the extensions, from which many writers take the format."""
    return path.with_name(f".{secrets.token_hex(4)}.{path.name[-100:]}")
