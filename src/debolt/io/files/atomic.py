"""Writing a file so that it is either whole or as it was."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from debolt.runtime.errors import InputError, WriteError


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a path that can't be written or that is one of the inputs."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} isn't an ordinary file, so it can't be replaced")
    if not path.parent.is_dir():
        raise InputError(f"can't write {path}: the folder {path.parent} doesn't exist")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of this command's inputs. Choose another name for the output.")
    probe = _draft_folder(path.resolve())
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once the block has ended well.

    The draft lies in a hidden folder under the name that it will have, since writers take the format from
    the name, and some, such as gzip, store it.
    """
    target = path.resolve()  # A link stays a link.
    folder = _draft_folder(target)
    draft = folder / path.name
    try:
        folder.mkdir()
        draft.touch(mode=_draft_permissions(target))
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise WriteError(f"can't write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _draft_folder(target: Path) -> Path:
    """Name a folder beside the target, since a rename is atomic only within one file system."""
    return target.with_name(f".debolt-{secrets.token_hex(4)}")


def _draft_permissions(target: Path) -> int:
    """Keep a private file private, but let its owner write the draft."""
    if target.exists():
        return target.stat().st_mode & 0o777 | 0o600
    return 0o666
