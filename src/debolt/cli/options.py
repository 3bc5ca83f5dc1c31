"""Options that several commands share, as typed."""

from collections.abc import Callable
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import TypeVar

from debolt.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class DataOptions:
    data: str
    noise: str | None = None
    columns: str | None = None
    blank: str | None = None
    decimal: str | None = None
    qubits: str | None = None
    by: str | None = None

    @property
    def stand_ins(self) -> tuple[str, ...]:
        return () if self.blank is None else tuple(self.blank.split(","))


@dataclass(frozen=True)
class ModelOptions:
    prior: str | None = None
    hidden: str | None = None
    covariance: str | None = None
    patch: int | None = None
    components: int | None = None
    steps: int | None = None
    seed: int = 0
    threads: int | None = None
    device: str | None = None


def split_name(spec: str) -> tuple[Path, str | None]:
    """file.npz:train as its file and the part of it."""
    file, _, part = spec.rpartition(":")
    if not Path(spec).exists() and Path(file).suffix.lower() in (".npy", ".npz", ".xlsx"):
        return Path(expanduser(file)), part  # noqa: PTH111 - Path's own raises for a file named ~x
    return Path(expanduser(spec)), None  # noqa: PTH111


def listed(text: str, convert: Callable[[str], Value], option: str) -> list[Value]:
    """The values of an option such as 1,2,3."""
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{option} takes {kind} with commas between them, not {text!r}") from None
