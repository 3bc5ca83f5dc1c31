"""Noises on numbers that are given by their log-likelihood, one cell at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from debolt.channels.lookup import of_log_weights
from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Label
from debolt.core.tilt import ContinuousTilt, Tilt
from debolt.runtime.arrays import Array, Index, blocks
from debolt.runtime.errors import InputError

_STEPS = np.linspace(-1, 1, 33)[:, None, None]
_CELLS_AT_ONCE = 1024


class Density(Channel):
    """On a column of a few levels, its tilt is exact. On reals it is a Gaussian, which the prior refines."""

    kinds = (Kind.CONTINUOUS,)

    @abstractmethod
    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """log P(observed | clean). `clean` may have an axis before the rows and the columns."""

    @abstractmethod
    def rough(self, observed: Array) -> tuple[Array, Array]:
        """The centre and the variance of a Gaussian in the clean value that is about like the likelihood."""

    @property
    def is_approximated(self) -> bool:
        return True

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        if any(isinstance(label, str) for label in labels):
            raise InputError(f"{type(self).__name__} is a noise on numbers, so it doesn't suit a column of text")
        return OnLevels(self, list(labels))

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        factor = ContinuousTilt.of(*self.rough(observed := observed.astype(np.float64, copy=False)))
        factor = factor.with_likelihood(self, observed, factor.seen) if self.is_approximated else factor
        return Tilt.of(factor, np.zeros(len(observed)))

    def tilted_moments(self, observed: Array, cavity: Array, guess: Array) -> Array:
        """As `ContinuousTilt`'s."""
        parts = blocks(len(observed), _CELLS_AT_ONCE // observed.shape[1])
        return np.hstack([self.of_rows(p).quadrature(observed[p], cavity[:, p], guess[:, p]) for p in parts])

    def quadrature(self, observed: Array, cavity: Array, guess: Array, power: float = 1.0) -> Array:
        """As `tilted_moments`, on points that are dense about the guess, and thin out until they cover the cavity."""
        centre, scale = guess[0], np.sqrt(guess[1])
        reach = np.arcsinh((np.abs(cavity[0] - centre) + 6 * np.sqrt(cavity[1])) / scale).clip(2.5)
        offsets = scale * np.sinh(reach * _STEPS)
        with np.errstate(all="ignore"):
            logs = power * self.log_likelihood(observed, centre + offsets)
            logs = np.fmax(logs, -1e200) - np.square(centre + offsets - cavity[0]) / (2 * cavity[1])
        best = logs.max(axis=0)
        weights = np.exp(logs - best) * np.hypot(scale, offsets) * reach * (2 / (len(_STEPS) - 1))
        total = weights.sum(axis=0)
        shift = (weights * offsets).sum(axis=0) / total
        variance = np.maximum((weights * np.square(offsets - shift)).sum(axis=0) / total, 1e-3 * guess[1])
        moments = best + np.log(total / np.sqrt(2 * np.pi * cavity[1])), centre + shift, variance
        return np.where((observed == observed) & (best > -1e199), moments, np.nan)


class OnLevels(Channel):
    """A noise on numbers, where the clean ones are among these levels: Theorem 1 with one log-likelihood for each."""

    kinds = (Kind.BINARY, Kind.CATEGORICAL)
    reads_codes = False

    def __init__(self, noise: Density, levels: list[Any]) -> None:
        self.noise = noise
        self.levels = levels

    @property
    def ndim(self) -> int:
        return self.noise.ndim

    @property
    def reusable(self) -> Channel:
        return self.noise

    def of_rows(self, rows: Index) -> Self:
        return type(self)(self.noise.of_rows(rows), self.levels)

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        return type(self)(self.noise.of_columns(columns, n_columns), self.levels)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        self.noise.check(observed, ColumnKinds.all_continuous(len(kinds)))

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        clean = np.broadcast_to(np.array(self.levels, float)[:, None, None], (len(self.levels), *observed.shape))
        with np.errstate(all="ignore"):
            logs = np.where(observed == observed, self.noise.log_likelihood(observed.astype(np.float64), clean), 0)
        logs = np.moveaxis(np.fmax(logs, -np.inf), 0, 2)
        if (impossible := np.isinf(logs.max(axis=2))).any():
            raise InputError(f"under this noise, no level of the clean values gives {observed[impossible][0]:g}")
        return of_log_weights(logs)

    def describe(self) -> str:
        return self.noise.describe()
