"""A probability for each string of bits, as a mixture whose components are single strings."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.storage import stored_as
from debolt.core.tilt import Tilt
from debolt.priors.mixture.base import BaseMixture
from debolt.priors.mixture.discrete import log_weights, tilted_means
from debolt.priors.mixture.family import Posteriors
from debolt.runtime import parallel
from debolt.runtime.arrays import Array

PAIRS_A_BLOCK = 2**22  # of a row and a string. Their log-weights take 32 megabytes.


@dataclass(frozen=True, eq=False)
class Strings:
    """The `Family` of single strings. A last component of independent bits keeps any row from being impossible.

    Attributes
    ----------
    strings : array of shape (components − 1, columns)
    background : array of shape (columns,)
        Each P(1) in the last component.
    """

    kind: ClassVar[Kind] = Kind.BINARY

    strings: Array
    background: Array

    def block_size(self, tilt: Tilt) -> int:
        """Say how many rows to condition on at once."""
        return max(1, PAIRS_A_BLOCK // (len(self.strings) + 1))

    def given(self, tilt: Tilt) -> Posteriors:
        """Weigh every component by each row's tilt."""
        return _StringPosteriors(self, tilt.binary.log_odds())

    def draw(self, components: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Give each of these components' strings, or a draw from the background."""
        means = self.background
        if tilt is not None:
            means = tilted_means(means, tilt.binary.log_odds())
        from_background = generator.random((len(components), len(self.background))) < means
        is_listed = components < len(self.strings)
        return np.where(is_listed[:, None], self.strings.take(components, 0, mode="clip"), from_background)


@dataclass(frozen=True, eq=False)
class StringTable(BaseMixture[Strings]):
    """A table of probabilities. Its `weights` are each listed string's, and then that of all other strings."""

    families: dict[Kind, Strings] = field(metadata=stored_as(""))

    @property
    def strings(self) -> Array:
        """The (strings, columns) bits of those that are listed."""
        return self.families[Kind.BINARY].strings

    def describe(self) -> dict[str, object]:
        """Give the number of strings that it lists."""
        return {"strings": len(self.strings)}

    def check_stored(self) -> None:
        """Raise ValueError unless its strings fit its weights and its columns."""
        super().check_stored()
        n_columns = len(self.kinds)
        background = self.families[Kind.BINARY].background
        if self.strings.shape != (len(self.weights) - 1, n_columns) or background.shape != (n_columns,):
            raise ValueError("its strings don't match their probabilities")


class _StringPosteriors:
    """A string is its own posterior, so a tilt moves only the background."""

    def __init__(self, family: Strings, log_odds: Array) -> None:
        self._family = family
        self._log_odds = log_odds
        of_background = log_weights(family.background, log_odds).sum(axis=1)
        self.log_likelihoods = np.vstack([string_log_weights(log_odds, family.strings).T, of_background])

    def moments(self, responsibilities: Array, with_variance: bool) -> Moments:
        from_strings = responsibilities[:-1].T @ self._family.strings
        from_background = responsibilities[-1][:, None] * tilted_means(self._family.background, self._log_odds)
        return Moments.of_binary((from_strings + from_background).clip(0, 1), with_variance)


def all_strings(bits: int) -> Array:
    """List the (2^bits, bits) strings of this length. String i spells the number i, with its lowest bit first."""
    numbers = np.arange(2**bits)[:, None]
    return ((numbers >> np.arange(bits)) & 1).astype(np.uint8)


def string_log_weights(log_odds: Array, strings: Array) -> Array:
    """Give the (rows, strings) log-weights under a tilt with these log-odds. The likeliest of all strings has 0."""
    highest = np.maximum(log_odds, 0).sum(axis=1, keepdims=True)
    return parallel.matmul(log_odds, strings.T.astype(np.float64)) - highest
