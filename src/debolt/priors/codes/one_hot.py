"""The code that models one-hot groups of binary columns as categorical ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from debolt.core.factors import BinaryTilt, CategoricalTilt, Factor
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class OneHot:
    """A `Code` that turns each group of bits that exclude one another into one column, with a category for each bit.

    The inner columns are the bits that are in no group, and then the groups, of which those with two categories come
    first and are binary.

    Attributes
    ----------
    group : array of shape (bits,)
        Each bit's group, or −1.
    optional : array of shape (groups,)
        Whether a row may have none of the group's bits on. That is then its last category.
    leak : array of shape (1,)
        The probability that a group's bits are anything at all, so that no row is impossible.

    Examples
    --------
    >>> code = OneHot(group=np.array([0, 0, 0, -1]), optional=np.array([1]), leak=np.array([1e-6]))
    >>> code.inner_rows(np.array([[0, 1, 0, 1], [0, 0, 0, 0]]))
    array([[1, 1],
           [0, 3]])
    """

    name: ClassVar[str] = "one_hot"

    group: Array
    optional: Array
    leak: Array

    @property
    def outer_kinds(self) -> ColumnKinds:
        """The kinds of the data's columns, which are all binary."""
        return ColumnKinds.all_binary(len(self.group))

    @cached_property
    def inner_kinds(self) -> ColumnKinds:
        """The kinds of the prior's columns."""
        ungrouped = np.full(np.count_nonzero(self._is_ungrouped), 2)
        return ColumnKinds(np.append(ungrouped, self._group_kinds.n_categories))

    def tilt(self, tilt: Tilt) -> Tilt:
        """Turn a tilt on the bits into one on the inner columns."""
        log_weights, _ = self._log_weights(tilt)
        largest = log_weights.max(axis=2, keepdims=True)
        # The leak is left out where it can't matter, so that exact rows stay exact.
        matters = log_weights > largest + np.log(self.leak[0]) / 2
        weights = np.exp(log_weights - largest) * matters

        is_pair = self._group_kinds.is_binary
        factors: dict[Kind, Factor] = {}
        n_binary = int(self._is_ungrouped.sum() + is_pair.sum())
        if n_binary:
            ungrouped = BinaryTilt(*(array[:, self._is_ungrouped] for array in tilt.binary.arrays))
            pairs = _as_binary(log_weights[:, is_pair, :2], weights[:, is_pair, :2])
            factors[Kind.BINARY] = BinaryTilt.beside([ungrouped, pairs], np.arange(n_binary))
        if not is_pair.all():
            factors[Kind.CATEGORICAL] = CategoricalTilt(weights[:, ~is_pair, : self._group_kinds.max_categories])
        return Tilt(factors, tilt.log_constant + largest[:, :, 0].sum(axis=1))

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments:
        """Give the bits' posterior moments, from those of the inner columns."""
        n_groups = len(self.optional)
        is_pair = self._group_kinds.is_binary
        pair_means = inner.mean[:, -n_groups:][:, is_pair]
        probabilities = np.zeros((len(tilt), *self._bits.shape))
        probabilities[:, is_pair, :2] = np.stack([1 - pair_means, pair_means], axis=2)
        if inner.probabilities is not None:
            probabilities[:, ~is_pair, : inner.probabilities.shape[2]] = inner.probabilities

        _, unleaked = self._log_weights(tilt)
        mean = np.empty(tilt.binary.field.shape)
        mean[:, self._is_ungrouped] = inner.mean[:, :-n_groups]
        mean[:, self._bits[self._has_bit]] = (probabilities * unleaked)[:, self._has_bit]
        return Moments.of_binary(np.where(tilt.binary.exact, tilt.binary.value, mean), with_variance)

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Spell inner rows of shape (..., rows, inner columns) as bits, which agree with any tilt's exact cells."""
        n_groups = len(self.optional)
        groups, categories = np.nonzero(self._has_bit)
        bits = self._bits[groups, categories]
        rows = np.empty((*inner.shape[:-1], len(self.group)), np.uint8)
        rows[..., self._is_ungrouped] = inner[..., :-n_groups]
        rows[..., bits] = inner[..., -n_groups:][..., groups] == categories
        if tilt is None:
            return rows
        _, unleaked = self._log_weights(tilt)
        rows[..., bits] &= unleaked[:, groups, categories] > 0.5
        return np.where(tilt.binary.exact, tilt.binary.value > 0.5, rows).astype(np.uint8)

    def inner_rows(self, rows: Array) -> Array:
        """Give the likeliest inner rows for rows of bits with no missing values."""
        # The category with no bit loses to a bit that is on, and beats one that is off.
        votes = np.where(self._has_bit, rows[:, self._bits], 0.5 * self._is_all_off)
        return np.hstack([rows[:, self._is_ungrouped], votes.argmax(axis=2)])

    def describe(self) -> dict[str, object]:
        """Give its number of groups, for people to read."""
        return {"exclusive_groups": len(self.optional)}

    @cached_property
    def _is_ungrouped(self) -> Array:
        return self.group < 0

    @cached_property
    def _group_kinds(self) -> ColumnKinds:
        return ColumnKinds(self._has_bit.sum(axis=1) + self.optional)

    @cached_property
    def _bits(self) -> Array:
        """Each category's bit or −1, in an array of shape (groups, categories)."""
        sizes = np.bincount(self.group[self.group >= 0])
        has_bit = np.arange(sizes.max() + 1) < sizes[:, None]
        bits = np.full(has_bit.shape, -1)
        bits[has_bit] = np.argsort(self.group, kind="stable")[-sizes.sum() :]
        return bits

    @cached_property
    def _has_bit(self) -> Array:
        return self._bits >= 0

    @cached_property
    def _is_all_off(self) -> Array:
        """A mask of shape (groups, categories), true for the category of an optional group that has no bit on."""
        is_first_without_bit = (~self._has_bit).cumsum(axis=1) == 1
        return is_first_without_bit & (self.optional[:, None] > 0)

    def _log_weights(self, tilt: Tilt) -> tuple[Array, Array]:
        """Give the tilt's log weight for each (row, group, category), and the share of it that isn't the leak's."""
        log_odds = np.where(self._has_bit, tilt.binary.log_odds()[:, self._bits], 0)
        log_all_off = -np.maximum(log_odds, 0).sum(axis=2, keepdims=True)
        log_uniform = np.log((1 + np.exp(-np.abs(log_odds))) / 2).sum(axis=2, keepdims=True)
        log_unleaked = np.log1p(-self.leak[0]) + log_all_off + log_odds
        log_weights = np.logaddexp(log_unleaked, np.log(self.leak[0]) + log_uniform)
        is_category = self._has_bit | self._is_all_off
        return np.where(is_category, log_weights, -np.inf), np.exp(log_unleaked - log_weights)


def _as_binary(log_weights: Array, weights: Array) -> BinaryTilt:
    """Turn the weights of groups with two categories into a tilt on bits, which is exact where a weight is zero."""
    log_odds = log_weights[:, :, 1] - log_weights[:, :, 0]
    is_exact = (weights == 0).any(axis=2)
    return BinaryTilt(field=log_odds * ~is_exact, exact=is_exact, value=(log_odds > 0).astype(int))
