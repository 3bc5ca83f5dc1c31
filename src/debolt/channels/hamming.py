"""Weighted Hamming distortion."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.special import expit

from debolt.channels.distortion import Distortion
from debolt.channels.flip import Flip
from debolt.channels.lookup import Lookup
from debolt.channels.parameters import Parameter, checked_beta, per_column, span
from debolt.core.channel import Usage
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.errors import InputError

_MAX_EXPONENT = 600  # exp(−600) doesn't underflow, so no sum of weights is zero.


class Hamming(Lookup, Distortion):
    """Weighted Hamming distortion: the cost of coding a row x as y is a sum over the cells that differ.

        φ(x, y) = Σ up × [x = 0 and y = 1] + down × [x = 1 and y = 0]

    Each y gets the weight exp(−beta × φ(x, y)).

    Parameters
    ----------
    beta : float, default 1
        The slope of the rate-distortion curve, in nats for each unit of cost. A higher one keeps y closer to x.
    up, down : float or array of shape (columns,), default 1
        The cost of coding an observed 0 as 1, and of coding an observed 1 as 0. With more categories they must be
        equal, and are the cost of any change.

    Examples
    --------
    At unit costs it gives the same posterior as flips at the rate 1 / (1 + exp(beta)):

    >>> Hamming(beta=np.log(9)).as_noise(ColumnKinds.all_binary(4)).describe()
    'flips: a true value reads as another with probability 0.1'
    """

    kinds = (Kind.BINARY, Kind.CATEGORICAL)
    name = "hamming"
    usage = Usage("hamming or hamming:A,B", suits_every_column=True)
    reference_name = "independent columns"

    def __init__(self, beta: float = 1.0, up: Parameter = 1.0, down: Parameter = 1.0) -> None:
        self.beta = beta
        self.up = up
        self.down = down

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Take the two costs, or none."""
        if not numbers:
            return cls()
        up, down = numbers
        return cls(up=up, down=down)

    def costs(self, columns: int) -> tuple[Array, Array]:
        """Give `up` and `down` for each of this many columns, once they are known to be positive."""
        up = per_column(self.up, columns, "a Hamming cost")
        down = per_column(self.down, columns, "a Hamming cost")
        if min(up.min(), down.min()) <= 0:
            raise InputError("Hamming costs must be positive")
        return up, down

    def table(self, kinds: ColumnKinds) -> Array:
        """Give φ as [column, observed code, clean code]."""
        up, down = self.costs(len(kinds))
        if ((up != down) & kinds.is_categorical).any():
            raise InputError("between three or more categories, Hamming distortion takes one cost")
        above_diagonal = np.triu(np.ones((kinds.max_categories, kinds.max_categories)), 1)
        return up[:, None, None] * above_diagonal + down[:, None, None] * above_diagonal.T

    def log_weights(self, kinds: ColumnKinds) -> Array:
        """Give −β φ as [column, observed code, clean code]."""
        return -checked_beta(self.beta) * self.table(kinds)

    def distortion(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Array:
        """Give each row's expected cost. With no probabilities, a categorical y is its likeliest category."""
        up, down = self.costs(len(kinds))
        mean = posterior.mean.astype(np.float64)
        is_categorical = kinds.is_categorical
        binary_costs = (observed == 0) * mean * up + (observed == 1) * (1 - mean) * down
        costs = np.where(is_categorical, (mean != observed) * up, binary_costs)
        if posterior.probabilities is not None:
            codes = observed[:, is_categorical, None].astype(int)
            unchanged = np.take_along_axis(posterior.probabilities, codes, axis=2)[:, :, 0]
            costs[:, is_categorical] = (1 - unchanged) * up[is_categorical]
        return costs.sum(axis=1)

    def costs_of_words(self, observed: Array, kinds: ColumnKinds, words: Array) -> Array:
        """Give φ(x, y) as (rows, words), less the cost of coding x as all zeros."""
        table = self.table(kinds)
        cells = (np.arange(len(kinds)), observed.astype(int))

        def costs_of_code(code: int) -> Array:
            extra_costs = table[:, :, code] - table[:, :, 0]
            return extra_costs[cells] @ (words == code).T

        costs = costs_of_code(1)
        for code in range(2, kinds.max_categories):
            costs += costs_of_code(code)
        return costs

    def reference(self, observed: Array, kinds: ColumnKinds) -> Callable[[float], tuple[float, float]]:
        """Give a function from β to (D, R in bits), for independent columns with the data's frequencies."""
        shares = _category_shares(observed, kinds)
        table = self.table(kinds)
        up, down = self.costs(len(kinds))

        def point(beta: float) -> tuple[float, float]:
            output = _best_categorical_output(shares, beta * up)
            output[kinds.is_binary, :2] = _best_binary_output(shares, beta * up, beta * down)[kinds.is_binary]
            weights = np.exp(-np.minimum(beta * table, _MAX_EXPONENT)) * output[:, None]
            partitions = weights.sum(axis=2)
            distortion = (shares * (weights * table).sum(axis=2) / partitions).sum()
            rate = -(shares * np.log(partitions)).sum() - beta * distortion
            return distortion, max(rate, 0) / np.log(2)

        return point

    def largest(self, observed: Array, kinds: ColumnKinds) -> float:
        """Give the distortion of coding each column as its one cheapest category."""
        mean_costs = _category_shares(observed, kinds)[:, None] @ self.table(kinds)
        return float(mean_costs.min(axis=2).sum())

    def beta_for(self, distortion: float, kinds: ColumnKinds) -> float:
        """Give the β at which a cell changes with this probability, at unit costs."""
        odds_against_change = 1 / distortion - 1
        return float(np.log(odds_against_change * (kinds.n_categories.mean() - 1)))

    def as_noise(self, kinds: ColumnKinds) -> Flip:
        """Give the flips that have the same posterior as this slope has at unit costs."""
        rates = expit(np.log(kinds.n_categories - 1) - self.beta)
        if np.ptp(kinds.n_categories) == 0:
            return Flip(float(rates[0]))
        return Flip(rates)

    def describe(self) -> str:
        """Give its slope, and its costs unless they are all 1."""
        if np.all(np.equal(self.up, 1)) and np.all(np.equal(self.down, 1)):
            return f"Hamming distortion at β = {self.beta:.4g}"
        return f"Hamming distortion (0→1 costs {span(self.up)}, 1→0 costs {span(self.down)}) at β = {self.beta:.4g}"


def _category_shares(observed: Array, kinds: ColumnKinds) -> Array:
    """Give each column's frequencies, as (columns, codes)."""
    return np.stack([(observed == code).mean(axis=0) for code in range(kinds.max_categories)], axis=1)


def _best_categorical_output(shares: Array, exponent: Array) -> Array:
    """Give each column's optimal distribution of y, where any change has the weight exp(−exponent).

    It is in proportion to how far each share is above a water level, so only the commonest categories are used.
    """
    change_weight = np.exp(-np.minimum(exponent, _MAX_EXPONENT))[:, None]
    weight_gap = -np.expm1(-exponent)[:, None]  # 1 − change_weight, without cancellation
    descending = -np.sort(-shares, axis=1)
    n_used = np.arange(1, shares.shape[1] + 1)
    levels = descending.cumsum(axis=1) * change_weight / (weight_gap + change_weight * n_used)
    output = np.maximum(shares - levels.max(axis=1)[:, None], 0)
    output += TINY * (shares == descending[:, :1])  # Rounding must not leave out even the commonest.
    return output / output.sum(axis=1, keepdims=True)


def _best_binary_output(shares: Array, up_exponent: Array, down_exponent: Array) -> Array:
    """Give each column's optimal P(y = 0) and P(y = 1), where the two changes have the weights exp(−exponent)."""
    ones = shares[:, 1] / -np.expm1(-up_exponent) + shares[:, 0] * np.exp(-down_exponent) / np.expm1(-down_exponent)
    return np.column_stack([1 - ones, ones]).clip(0, 1)
