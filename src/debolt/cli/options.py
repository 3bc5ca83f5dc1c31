"""Options that several commands share, as typed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from debolt.runtime.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class DataOptions:
    data: str
    noise: list[str] | None = None
    columns: str | None = None
    blank: str | None = None
    decimal: str | None = None
    qubits: str | None = None
    kind: list[str] | None = None
    header: str | None = None
    transpose: bool = False
    bit_order: str = "right"

    @property
    def arguments(self) -> dict[str, Any]:
        """As the library takes them."""
        qubits = None if self.qubits is None else listed(self.qubits, int, "--qubits")
        return {
            "noise": self.noise or None,
            "kind": self.kind or None,
            "columns": self.columns,
            "blank": self.blank,
            "decimal": self.decimal,
            "qubits": qubits,
            "header": None if self.header is None else self.header == "yes",
            "transpose": self.transpose,
            "bit_order": self.bit_order,
        }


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

    @property
    def named_prior(self) -> tuple[str | None, dict[str, Any]]:
        """The prior that the options ask for, if any, and its parameters."""
        hidden = None if self.hidden is None else tuple(listed(self.hidden, int, "--hidden"))
        machine = {"hidden": hidden, "covariance": self.covariance, "n_steps": self.steps, "device": self.device}
        given: dict[str, dict[str, Any]] = {"boltzmann": machine, "mixture": {"n_components": self.components}}
        given = {name: {key: value for key, value in own.items() if value is not None} for name, own in given.items()}
        names = {name for name, own in given.items() if own} | ({self.prior} if self.prior else set())
        if len(names) > 1:
            raise InputError(
                "--hidden, --covariance, --steps and --device are for a Boltzmann machine, "
                "and --components for a mixture"
            )
        name = next(iter(names), None)
        return name, given.get(name or "", {})


def listed(text: str, convert: Callable[[str], Value], option: str) -> list[Value]:
    """The values of an option such as 1,2,3."""
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{option} takes {kind} with commas between them, not {text!r}") from None
