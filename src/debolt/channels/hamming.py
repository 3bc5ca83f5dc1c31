"""Weighted Hamming distortion."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import expit

from debolt.channels.distortion import Distortion
from debolt.channels.flip import Flip
from debolt.channels.lookup import Lookup
from debolt.channels.parameters import checked_beta, per_column, span
from debolt.core.channel import Usage
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Moments
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


class Hamming(Lookup, Distortion):
    """Weighted Hamming distortion, at slope `beta` in nats a unit.

    Parameters
    ----------
    beta : float
    up, down : float or array of shape (columns,)
        The cost of coding an observed 0 as 1, and of coding an observed 1 as 0. With more categories they are equal.
    """

    kinds = (Kind.BINARY, Kind.CATEGORICAL)
    name = "hamming"
    usage = Usage("hamming or hamming:A,B", suits_every_column=True)
    reference_name = "independent columns"

    def __init__(self, beta: float = 1.0, up: Any = 1.0, down: Any = 1.0) -> None:
        self.beta = beta
        self.up = up
        self.down = down

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take the two costs, or none."""
        up, down = numbers or (1.0, 1.0)
        return cls(1.0, up, down)

    def costs(self, columns: int) -> tuple[Array, Array]:
        up, down = (per_column(cost, columns, "a Hamming cost") for cost in (self.up, self.down))
        if min(up.min(), down.min()) <= 0:
            raise InputError("Hamming costs must be positive")
        return up, down

    def table(self, kinds: ColumnKinds) -> Array:
        """φ as [column, observed state, clean state]."""
        up, down = self.costs(len(kinds))
        if ((up != down) & kinds.is_categorical).any():
            raise InputError("between three or more categories, Hamming distortion takes one cost")
        above = np.triu(np.ones((kinds.max_categories,) * 2), 1)
        return up[:, None, None] * above + down[:, None, None] * above.T

    def log_weights(self, kinds: ColumnKinds) -> Array:
        return -checked_beta(self.beta) * self.table(kinds)

    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        (up, down), mean, many = self.costs(len(kinds)), posterior.mean.astype(np.float64), kinds.is_categorical
        costs = np.where(
            many, (mean != observed) * up, (observed == 0) * mean * up + (observed == 1) * (1 - mean) * down
        )
        if posterior.probabilities is not None:
            kept = np.take_along_axis(posterior.probabilities, observed[:, many, None].astype(int), axis=2)[:, :, 0]
            costs[:, many] = (1 - kept) * up[many]
        return costs.sum(axis=1)

    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        table, cells = self.table(kinds), (np.arange(len(kinds)), observed.astype(int))
        return reduce(
            np.add,
            ((table[:, :, at] - table[:, :, 0])[cells] @ (words == at).T for at in range(1, kinds.max_categories)),
        )

    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        shares, table, (up, down) = self._shares(observed, kinds), self.table(kinds), self.costs(len(kinds))

        def independent(beta: float) -> tuple[float, float]:
            # The commonest states are the only ones that the best output uses. With those known it is in closed form.
            lost, kept = np.exp(-np.minimum(beta * up, 600))[:, None], -np.expm1(-beta * up)[:, None]
            ranked = -np.sort(-shares, axis=1)
            level = (ranked.cumsum(axis=1) * lost / (kept + lost * np.arange(1, shares.shape[1] + 1))).max(axis=1)
            output = np.maximum(shares - level[:, None], 0) + 1e-300 * (shares == ranked[:, :1])
            output /= output.sum(axis=1, keepdims=True)
            ones = shares[:, 1] / kept[:, 0] + shares[:, 0] * np.exp(-beta * down) / np.expm1(-beta * down)
            output[kinds.is_binary, :2] = np.column_stack([1 - ones, ones]).clip(0, 1)[kinds.is_binary]
            joint = np.exp(-np.minimum(beta * table, 600)) * output[:, None]
            totals = joint.sum(axis=2)
            distortion = (shares * (joint * table).sum(axis=2) / totals).sum()
            return distortion, max(-(shares * np.log(totals)).sum() - beta * distortion, 0) / np.log(2)

        return independent

    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        return float((self._shares(observed, kinds)[:, None] @ self.table(kinds)).min(axis=2).sum())

    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        return float(np.log((1 / distortion - 1) * (kinds.n_categories.mean() - 1)))

    def as_noise(self, kinds: ColumnKinds) -> Flip:
        rates = expit(np.log(kinds.n_categories - 1) - self.beta)
        return Flip(rates if np.ptp(kinds.n_categories) else float(rates[0]))

    @staticmethod
    def _shares(observed: Array, kinds: ColumnKinds) -> Array:
        return np.stack([(observed == state).mean(axis=0) for state in range(kinds.max_categories)], axis=1)

    def describe(self) -> str:
        even = np.all(np.equal(self.up, 1)) and np.all(np.equal(self.down, 1))
        costs = "" if even else f" (0→1 costs {span(self.up)}, 1→0 costs {span(self.down)})"
        return f"Hamming distortion{costs} at β = {self.beta:.4g}"
