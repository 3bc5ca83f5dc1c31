"""A user's own noise, from its log-probability alone."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from debolt.channels.confusion import Confusion
from debolt.channels.density import Density
from debolt.core.channel import Channel, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Label
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_DISTANCES = np.geomspace(1e-7, 1e3, 36)
_OFFSETS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])[:, None, None]


class CustomNoise(Density):
    """Any noise on one cell at a time. A model file can't hold it, so a loaded model asks for it again.

    Parameters
    ----------
    log_probability : function of (observed, clean)
        log P(observed | clean), for arrays or for single values. On a column of categories it is given their labels.
        On reals it should have one peak in the clean value.
    sample : function of (clean, generator), optional
        Observed values, which `corrupt` needs.
    """

    usage = Usage(adapts_to_labels=True)

    def __init__(self, log_probability: Callable[[Any, Any], Any], sample: Callable[..., Any] | None = None) -> None:
        self.log_probability = log_probability
        self.sample = sample

    def map_parameters(self, change: Callable[[Any], Any]) -> Self:
        return self

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        if not callable(self.log_probability):
            raise InputError("CustomNoise takes a function of (observed, clean) that gives log P(observed | clean)")

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        seen, clean = np.broadcast_arrays(observed, clean)
        logs, known = np.zeros(seen.shape), seen == seen
        try:
            logs[known] = self.log_probability(seen[known], clean[known])
        except (TypeError, ValueError):  # It takes single values.
            logs[known] = [self._of_one(*pair) for pair in zip(seen[known], clean[known], strict=True)]
        return logs

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """The peak is sought at every scale. Squaring the likelihood gives even heavy tails a variance."""
        size = np.abs(np.nan_to_num(observed)) + 1
        with np.errstate(all="ignore"):
            logs = np.fmax(self.log_likelihood(observed, observed + size * _OFFSETS), -np.inf)
        if np.isinf(best := logs.max(axis=0)).any():
            raise InputError(
                f"the custom noise gives {observed[np.isinf(best)][0]:g} no probability at any clean value"
            )
        peak = _OFFSETS.ravel()[(logs - 1e-9 * np.abs(_OFFSETS)).argmax(axis=0)]
        reach = np.max(np.abs(_OFFSETS - peak) * (logs > best - 1), axis=0) + np.abs(peak) / 4 + _DISTANCES[0]
        guess = np.array([np.nan_to_num(observed) + size * peak, np.square(size * reach)])
        for _ in range(2):
            found = self.quadrature(observed, guess * [[[1]], [[25]]], guess, power=2)[1:]
            guess = np.where(np.isnan(found), guess, found)
        return guess[0] + 0 * observed, 2 * guess[1]

    def mixes(self, labels: Sequence[Label]) -> bool:
        """It does if, among these, it is a confusion matrix."""
        return any(isinstance(label, str) for label in labels) or np.allclose(self._table(labels).sum(axis=1), 1)

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        return _Tabled(self, list(labels), self._table(labels)) if self.mixes(labels) else super().for_labels(labels)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        if self.sample is None:
            raise InputError("to corrupt data, CustomNoise needs `sample`, a function of (clean, generator)")
        return np.asarray(self.sample(clean, generator))

    def describe(self) -> str:
        return "a custom law"

    def _table(self, labels: Sequence[Label]) -> Array:
        """[clean, observed]."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.exp([[self._of_one(seen, clean) for seen in labels] for clean in labels]))

    def _of_one(self, observed: Any, clean: Any) -> float:
        try:
            return float(self.log_probability(observed, clean))
        except (ValueError, ZeroDivisionError):  # as from math.log(0)
            return -np.inf


class _Tabled(Confusion):
    def __init__(self, noise: CustomNoise, labels: list[Any], table: Array) -> None:
        super().__init__(table / table.sum(axis=1, keepdims=True).clip(1e-300), labels)
        self.noise, self.table = noise, table

    @property
    def reusable(self) -> Channel:
        return self.noise
