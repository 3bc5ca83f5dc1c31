"""Closed-form steps for either kind of mixture."""

from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.randomness import Stream
from debolt.tilt import Tilt


class MixtureLearner:
    """EM: statistics add up over an epoch's batches, and the prior is replaced at its end.

    score: the mean log Z′ a row during the last whole epoch.
    """

    def __init__(self, prior: Any, rows_an_epoch: int) -> None:
        self.prior, self.score = prior, -np.inf
        self._rows_an_epoch, self._rows = rows_an_epoch, 0
        self._sums: list[Array] = []

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        statistics = self.prior.statistics(tilt)
        self._sums = [old + new for old, new in zip(self._sums, statistics, strict=True)] if self._rows else statistics
        self._rows += len(rows)
        if self._rows >= self._rows_an_epoch:
            self.prior, self.score, self._rows = self.prior.improved(self._sums), float(self._sums[0]) / self._rows, 0

    def grow(self, components: int, generator: np.random.Generator) -> None:
        """Split the loosest components until there are this many."""
        while (missing := components - len(self.prior.shares)) > 0:
            order = np.argsort(-self.prior.looseness)
            self.prior = self.prior.split(order[: min(missing, max(len(order) // 2, 1))], generator)
        self.score = -np.inf
