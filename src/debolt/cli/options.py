"""Options that several commands share, as they were typed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from debolt.tasks.denoising.reading import ImageFile

Value = TypeVar("Value")
Arguments = dict[str, Any]  # Keyword arguments, each of its own type.


@dataclass(frozen=True)
class DataOptions:
    """The data's file, and the options that say how to read it."""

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
    image: bool = False
    time: str | None = None
    group: str | None = None

    @property
    def source(self) -> "str | ImageFile":
        """The data, as `Denoiser` takes it."""
        from debolt.tasks.denoising.reading import ImageFile

        if self.image:
            return ImageFile(self.data)
        return self.data

    @property
    def arguments(self) -> Arguments:
        """The same, as `Denoiser` and `ReadOptions` take them."""
        return {
            "noise": self.noise or None,
            "kind": self.kind or None,
            "columns": self.columns,
            "blank": self.blank,
            "decimal": self.decimal,
            "qubits": listed(self.qubits, int, "--qubits"),
            "header": {None: None, "yes": True, "no": False}[self.header],
            "transpose": self.transpose,
            "bit_order": self.bit_order,
            "time": self.time,
            "group": self.group,
        }


@dataclass(frozen=True)
class ModelOptions:
    """The options that shape a model, and say where it runs."""

    prior: str | None = None
    hidden: str | None = None
    covariance: str | None = None
    patch: int | None = None
    components: int | None = None
    steps: int | None = None
    seed: int = 0
    threads: int | None = None
    device: str | None = None
    strength: float = 1.0

    @property
    def named_prior(self) -> tuple[str | None, Arguments]:
        """The prior that the options ask for, if any, and its parameters."""
        sizes = listed(self.hidden, int, "--hidden")
        hidden = None if sizes is None else tuple(sizes)
        by_prior = {
            "boltzmann": _given(hidden=hidden, covariance=self.covariance, n_steps=self.steps, device=self.device),
            "mixture": _given(n_components=self.components),
        }
        if self.prior == "neural":
            by_prior["neural"] = _given(n_steps=self.steps, device=self.device)
            by_prior["boltzmann"] = _given(hidden=hidden, covariance=self.covariance)
        names = {name for name, parameters in by_prior.items() if parameters}
        if self.prior:
            names.add(self.prior)
        if len(names) > 1:
            raise InputError(
                "--hidden and --covariance are for a Boltzmann machine, --steps and --device for that or a neural "
                "prior, and --components for a mixture"
            )
        if not names:
            return None, {}
        (name,) = names
        return name, by_prior.get(name, {})


def listed(text: str | None, convert: Callable[[str], Value], option: str) -> list[Value] | None:
    """Give the values of an option such as 1,2,3, if it was given."""
    if text is None:
        return None
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{option} takes {kind} with commas between them, not {text!r}") from None


def _given(**parameters: object) -> Arguments:
    return {name: value for name, value in parameters.items() if value is not None}
