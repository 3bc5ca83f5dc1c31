"""A probability for each string of bits: a mixture whose components are single strings."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import BinaryTilt, Moments
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.discrete import log_weights, tilted_means
from debolt.runtime import parallel
from debolt.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Strings:
    """strings: (components − 1, columns). The last component is independent bits, so that no row is impossible."""

    strings: Array
    background: Array

    def rows_a_block(self, tilt: BinaryTilt) -> int:
        return max(1, 2**22 // (len(self.strings) + 1))

    def given(self, tilt: BinaryTilt) -> "_Given":
        return _Given(self, tilt.log_odds())

    def draw(self, components: Array, tilt: BinaryTilt | None, generator: np.random.Generator) -> Array:
        means = self.background if tilt is None else tilted_means(self.background, tilt.log_odds())
        others = generator.random((len(components), len(self.background))) < means
        return np.where(components[:, None] < len(self.strings), self.strings.take(components, 0, mode="clip"), others)

    def to_arrays(self) -> dict[str, Array]:
        return {"strings": self.strings, "background": self.background}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], components: int, kinds: ColumnKinds) -> Self:
        if (arrays["strings"].shape, arrays["background"].shape) != ((components - 1, len(kinds)), (len(kinds),)):
            raise ValueError("its strings don't match their probabilities")
        return cls(**arrays)


class StringTable(FiniteMixture):
    family_types: ClassVar[dict[Kind, Any]] = {Kind.BINARY: Strings}

    @property
    def strings(self) -> Array:
        return self.families[Kind.BINARY].strings

    def describe(self) -> dict[str, Any]:
        return {"strings": len(self.strings)}


class _Given:
    def __init__(self, family: Strings, log_odds: Array) -> None:
        self._family, self._log_odds = family, log_odds
        others = log_weights(family.background, log_odds).sum(axis=1)
        self.log_likelihoods = np.vstack([string_log_weights(log_odds, family.strings).T, others])

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        others = responsibilities[-1][:, None] * tilted_means(self._family.background, self._log_odds)
        return Moments.of_bits((responsibilities[:-1].T @ self._family.strings + others).clip(0, 1), with_variance)


def all_strings(bits: int) -> Array:
    """(2^bits, bits), where string i spells i with its lowest bit first."""
    return (np.arange(2**bits)[:, None] >> np.arange(bits) & 1).astype(np.uint8)


def string_log_weights(log_odds: Array, strings: Array) -> Array:
    """(rows, strings), under a tilt."""
    return parallel.matmul(log_odds, strings.T.astype(np.float64)) - np.maximum(log_odds, 0).sum(axis=1, keepdims=True)
