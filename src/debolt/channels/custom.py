"""A user's own noise, from its log-probability alone."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from debolt.channels.confusion import Confusion
from debolt.channels.density import Density
from debolt.core.channel import Channel, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.schema import Label
from debolt.runtime.arrays import TINY, Array, is_seen
from debolt.runtime.errors import InputError


class CustomNoise(Density):
    """Any noise that acts on each cell independently, given as a function.

        P(observed row | clean row) = Π exp(log_probability(observed cell, clean cell))

    A model file can't hold a function, so a loaded model asks for it again.

    Parameters
    ----------
    log_probability : function of (observed, clean)
        log P(observed | clean), for arrays or for single values. On a categorical column it is given the labels.
        On a continuous one it should have one peak in the clean value.
    sample : function of (clean, generator), optional
        It draws observed values. Only `corrupt` needs it.

    Examples
    --------
    A counter that misses a fifth of the events:

    >>> from scipy.stats import binom
    >>> noise = CustomNoise(
    ...     lambda observed, clean: binom.logpmf(observed, clean, 0.8),
    ...     sample=lambda clean, generator: generator.binomial(clean.astype(int), 0.8),
    ... )
    >>> bool(noise.corrupt([[100, 200]], random_state=0).sum() < 300)
    True
    """

    usage = Usage(adapts_to_labels=True)

    def __init__(
        self,
        log_probability: Callable[..., float | Array],
        sample: Callable[[Array, np.random.Generator], ArrayLike] | None = None,
    ) -> None:
        self.log_probability = log_probability
        self.sample = sample

    def map_parameters(self, change: Callable[[Array], object]) -> Self:
        """Give itself, since no parameter is for particular rows or columns."""
        return self

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a `log_probability` that isn't a function."""
        if not callable(self.log_probability):
            raise InputError("CustomNoise takes a function of (observed, clean) that gives log P(observed | clean)")

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """Call the function on the cells that aren't missing: all at once if it can take that, or else one by one."""
        observed, clean = np.broadcast_arrays(observed, clean)
        seen = is_seen(observed)
        log_likelihoods = np.zeros(observed.shape)
        try:
            log_likelihoods[seen] = self.log_probability(observed[seen], clean[seen])
        except (TypeError, ValueError):
            pairs = zip(observed[seen], clean[seen], strict=True)
            log_likelihoods[seen] = [self._log_probability_of_cell(*pair) for pair in pairs]
        return log_likelihoods

    def mixes(self, labels: Sequence[Label]) -> bool:
        """Tell whether to take the column as categorical: its labels are text, or the function sums to 1 among them."""
        if any(isinstance(label, str) for label in labels):
            return True
        return np.allclose(self._table(labels).sum(axis=1), 1)

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        """Give a confusion matrix if it mixes these labels, and otherwise a noise on numbers with these levels."""
        if self.mixes(labels):
            return _Tabled(self, list(labels), self._table(labels))
        return super().for_labels(labels)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Draw observed rows by `sample`."""
        if self.sample is None:
            raise InputError("to corrupt data, CustomNoise needs `sample`, a function of (clean, generator)")
        return np.asarray(self.sample(clean, generator))

    def describe(self) -> str:
        """Say only that it is the user's."""
        return "a custom noise"

    def _table(self, labels: Sequence[Label]) -> Array:
        """Give P(observed | clean) among these labels, as [clean, observed]."""
        log_table = []
        with np.errstate(all="ignore"):
            for clean in labels:
                log_table.append([self._log_probability_of_cell(observed, clean) for observed in labels])
            return np.nan_to_num(np.exp(log_table))

    def _log_probability_of_cell(self, observed: Label, clean: Label) -> float:
        try:
            return float(self.log_probability(observed, clean))
        except (ValueError, ZeroDivisionError):  # as from math.log(0)
            return -np.inf


class _Tabled(Confusion):
    """A custom noise's confusion matrix among some labels, which remembers the function that it came from."""

    def __init__(self, noise: CustomNoise, labels: list[Label], table: Array) -> None:
        totals = table.sum(axis=1, keepdims=True).clip(TINY)
        super().__init__(table / totals, labels)
        self.noise = noise
        self.table = table

    @property
    def reusable(self) -> Channel:
        return self.noise
