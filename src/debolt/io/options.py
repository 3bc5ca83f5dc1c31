"""What users may give as data and as noise, and what they may say about reading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from numpy.typing import ArrayLike

from debolt.channels import Gaussian
from debolt.core.channel import Channel
from debolt.io import missing_codes
from debolt.io.frames import Data as Data
from debolt.io.tables.column import Reading
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from debolt.io.noise.level import NoiseLevel

# A channel or its syntax, such as "flip:0.1" or "label=flip:0.1", a list of those, or a dictionary of them by column.
Noise: TypeAlias = Channel | str | Sequence[Channel | str] | Mapping[Any, Channel | str | None] | None
# "category", "ordered" or "real": as "a,b=ordered", a list of those, or a dictionary that may also list categories.
Kinds: TypeAlias = str | Sequence[str] | Mapping[Any, Any] | None
Visible: TypeAlias = str | Mapping[Any, Any]  # as for `BoltzmannMachine`
ColumnNames: TypeAlias = str | Sequence[Any]

MODEL_NOISE = "own"  # The default for `noise=`, where None means that the rows are clean.


class Scope(Enum):
    """Which of a table's columns are modelled, if the user names none."""

    ALL = auto()  # Every one, as for the plain estimators. A noise is taken as it is given.
    SUITED = auto()  # All but free text, identifiers and the like.
    NOISY = auto()  # Those that a noise falls on.


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about the data. Those not listed here are as for `Denoiser`.

    Attributes
    ----------
    visible : str
        How to infer the kinds that `kind` doesn't give, as for `BoltzmannMachine`.
    scope : Scope
    set_aside : sequence
        Lists of a table's columns that go with a question, such as its groups, and aren't modelled.
    positions : sequence of int or None
        Of an array's or counts' columns, the numbers of those to keep and to name. An empty one keeps all.
    stored_noise : Channel or None
        A model's own noise, in place of `noise`.
    stored_level : NoiseLevel or None
        The estimate that it came from, if any.
    """

    noise: Noise = None
    kind: Kinds = None
    columns: ColumnNames | None = None
    blank: ArrayLike | None = None
    decimal: str | None = None
    qubits: list[int] | None = None
    header: bool | None = None
    transpose: bool = False
    bit_order: str = "right"
    time: str | int | None = None
    group: str | int | None = None
    visible: str = "found"
    scope: Scope = Scope.SUITED
    set_aside: Sequence[ColumnNames] = ()
    positions: Sequence[int] | None = None
    stored_noise: Channel | None = None
    stored_level: "NoiseLevel | None" = None

    @classmethod
    def plain(cls, noise: Noise, visible: Visible = "auto") -> Self:
        """Give the options of a plain estimator, which models every column."""
        return cls(noise, visible="auto", scope=Scope.ALL).with_visible(visible)

    def with_visible(self, visible: Visible) -> Self:
        """Take on an estimator's `visible`, unless that is "auto"."""
        if isinstance(visible, Mapping):
            return replace(self, kind=visible, visible="found")
        if visible == "auto":
            return self
        return replace(self, visible=visible)

    @property
    def missing_codes(self) -> tuple[str, ...]:
        """What stands for a missing value, as text."""
        return missing_codes.as_texts(self.blank)

    @property
    def reading(self) -> Reading:
        """The part that a table's reader needs."""
        return Reading(self.missing_codes, self.decimal, self.header, self.transpose)


def noise_or_errors(noise: Noise, errors: Data) -> Noise:
    """Give the noise, or else the Gaussian one that has these error bars."""
    if errors is None:
        return noise
    if noise is not None:
        raise InputError("give either noise or errors, not both")
    return Gaussian(errors)
