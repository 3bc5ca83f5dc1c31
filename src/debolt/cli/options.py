"""Options that several commands share, as typed."""

from collections.abc import Callable
from dataclasses import dataclass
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


def listed(text: str, convert: Callable[[str], Value], option: str) -> list[Value]:
    """The values of an option such as 1,2,3."""
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{option} takes {kind} with commas between them, not {text!r}") from None
