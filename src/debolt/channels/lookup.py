"""Channels whose observed values are categories too, so that a small table for each column gives the tilt."""

from abc import abstractmethod

import numpy as np

from debolt.core.channel import Channel
from debolt.core.factors import BinaryTilt, CategoricalTilt
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.errors import InputError


class Lookup(Channel):
    """A noise or a distortion between the categories of discrete columns, given by `log_weights`."""

    @abstractmethod
    def log_weights(self, kinds: ColumnKinds) -> Array:
        """Give log P(x | y), or −β φ(x, y), as [column, observed code, clean code]. It checks the parameters too."""

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse parameters that make no table, and binary columns that hold other values than 0 and 1."""
        self.log_weights(kinds)
        self._check_binary(observed, kinds)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Look each observed value up in its column's table."""
        return looked_up(self.log_weights(kinds), observed, kinds)

    def _check_binary(self, observed: Array, kinds: ColumnKinds) -> None:
        if kinds.max_categories != 2:
            return
        place = first_non_binary(observed)
        if place is not None:
            raise InputError(
                f"{self.name or type(self).__name__} needs data that is all 0 and 1, but {place}. "
                "Threshold the data yourself, or use Gaussian noise or squared error."
            )


def category_mask(kinds: ColumnKinds) -> Array:
    """Give (columns, codes): true for the codes that each column has, and false for those that only pad a table."""
    return np.arange(kinds.max_categories) < kinds.n_categories[:, None]


def category_pair_mask(kinds: ColumnKinds) -> Array:
    """Give (columns, codes, codes): true where a column has both codes."""
    is_category = category_mask(kinds)
    return is_category[:, None] & is_category[:, :, None]


def as_codes(values: Array) -> Array:
    """Convert categories' codes to indices. A missing value becomes 0, for the caller to mask."""
    return np.nan_to_num(values).astype(int)


def of_log_weights(log_weights: Array) -> Tilt:
    """Make a tilt from each cell's log-weights, of shape (rows, columns, clean codes)."""
    largest = log_weights.max(axis=2, keepdims=True)
    log_constant = largest.sum(axis=(1, 2))
    if log_weights.shape[2] > 2:
        return Tilt.of(CategoricalTilt(np.exp(log_weights - largest)), log_constant)
    log_odds = log_weights[:, :, 1] - log_weights[:, :, 0]
    exact = np.isinf(log_odds)
    factor = BinaryTilt(field=np.where(exact, 0, log_odds), exact=exact, value=(log_odds > 0).view(np.uint8))
    return Tilt.of(factor, log_constant)


def looked_up(log_weights: Array, observed: Array, kinds: ColumnKinds) -> Tilt:
    """Make the tilt of observed rows from a table of log-weights, as [column, observed code, clean code]."""
    if kinds.max_categories > 2:
        return _categorical_tilt(log_weights, observed, kinds)
    return _binary_tilt(log_weights, observed)


def _categorical_tilt(log_weights: Array, observed: Array, kinds: ColumnKinds) -> Tilt:
    # A missing value is one more observed code, whose weights are all 1.
    missing_code = kinds.max_categories
    log_weights = np.pad(log_weights, ((0, 0), (0, 1), (0, 0)))
    log_weights = np.where(category_mask(kinds)[:, None], log_weights, -np.inf)
    largest = log_weights.max(axis=2)
    weights = np.exp(log_weights - np.nan_to_num(largest, neginf=0)[:, :, None])

    # Each cell's place among all the columns' codes. `take` is several times as fast as two indices.
    codes = np.nan_to_num(observed, nan=missing_code).astype(np.intp)
    places = codes + (missing_code + 1) * np.arange(len(kinds))
    cell_weights = weights.reshape(largest.size, -1).take(places, axis=0)
    return Tilt.of(CategoricalTilt(cell_weights), largest.take(places).sum(axis=1))


def _binary_tilt(log_weights: Array, observed: Array) -> Tilt:
    largest = np.nan_to_num(log_weights.max(axis=2), neginf=0)
    log_odds = (log_weights[:, :, 1] - log_weights[:, :, 0]).T.copy()  # [observed code, column]
    is_certain = np.isinf(log_odds)
    log_odds[is_certain] = 0

    is_zero = observed == 0
    is_one = observed == 1
    exact = (is_zero & is_certain[0]) | (is_one & is_certain[1])
    zeros = is_zero.astype(np.float64)
    ones = is_one.astype(np.float64)
    log_constant = zeros @ largest[:, 0] + ones @ largest[:, 1]
    # The field is zeros × log_odds[0] + ones × log_odds[1], worked out in place since the arrays are large.
    field = np.multiply(ones, log_odds[1], out=ones)
    field += np.multiply(zeros, log_odds[0], out=zeros)
    return Tilt.of(BinaryTilt(field, exact, is_one.view(np.uint8)), log_constant)
