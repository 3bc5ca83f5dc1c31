"""Channels whose observed values are states too, so that a small table for each column gives the tilt (Theorem 1)."""

from abc import abstractmethod

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import BinaryTilt, CategoricalTilt, Tilt
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.errors import InputError


class Lookup(Channel):
    @abstractmethod
    def log_weights(self, kinds: ColumnKinds) -> Array:
        """−β φ(x, y) as [column, observed state, clean state]. It checks the channel's own values."""

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        self.log_weights(kinds)
        if kinds.max_categories == 2 and (place := first_non_binary(observed)):
            raise InputError(
                f"{self.name} needs data that is all 0 and 1, but {place}. "
                "Threshold the data yourself, or use Gaussian noise or squared error."
            )

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        return looked_up(self.log_weights(kinds), observed, kinds)


def of_log_weights(logs: Array) -> Tilt:
    """From (rows, columns, clean states)."""
    best = logs.max(axis=2, keepdims=True)
    if logs.shape[2] > 2:
        return Tilt.of(CategoricalTilt(np.exp(logs - best)), best.sum(axis=(1, 2)))
    certain = np.isinf(field := logs[:, :, 1] - logs[:, :, 0])
    return Tilt.of(BinaryTilt(np.where(certain, 0, field), certain, (field > 0).view(np.uint8)), best.sum(axis=(1, 2)))


def looked_up(log_weights: Array, observed: Array, kinds: ColumnKinds) -> Tilt:
    if kinds.max_categories > 2:
        # A blank is one more observed state, whose weights are all 1.
        real, columns = np.arange(kinds.max_categories) < kinds.n_categories[:, None, None], np.arange(len(kinds))
        logs = np.where(real, np.pad(log_weights, ((0, 0), (0, 1), (0, 0))), -np.inf)
        best, seen = logs.max(axis=2), np.nan_to_num(observed, nan=kinds.max_categories).astype(np.intp)
        weights = np.exp(logs - np.nan_to_num(best, neginf=0)[:, :, None])
        return Tilt.of(CategoricalTilt(weights[columns, seen]), best[columns, seen].sum(axis=1))
    best = np.nan_to_num(log_weights.max(axis=2), neginf=0)
    gaps = (log_weights[:, :, 1] - log_weights[:, :, 0]).T.copy()
    certain = np.isinf(gaps)
    gaps[certain] = 0
    zeros, ones = observed == 0, observed == 1
    is_zero, is_one = zeros.astype(np.float64), ones.astype(np.float64)
    log_constant = is_zero @ best[:, 0] + is_one @ best[:, 1]
    is_zero *= gaps[0]
    is_one *= gaps[1]
    is_one += is_zero
    return Tilt.of(BinaryTilt(is_one, (zeros & certain[0]) | (ones & certain[1]), ones.view(np.uint8)), log_constant)
