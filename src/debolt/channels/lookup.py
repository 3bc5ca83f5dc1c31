"""Channels whose observed values are states too, so that a small table for each column gives the tilt (Theorem 1)."""

from abc import abstractmethod

import numpy as np

from debolt.arrays import Array
from debolt.channels.base import Channel
from debolt.errors import InputError
from debolt.rows import first_non_bit
from debolt.tilt import BitTilt, CategoryTilt, Tilt


class Lookup(Channel):
    @abstractmethod
    def log_weights(self, states: Array) -> Array:
        """−β φ(x, y) as [column, observed state, clean state]. It checks the channel's own values."""

    def check(self, observed: Array, states: Array) -> None:
        self.log_weights(states)
        if states.max() == 2 and (place := first_non_bit(observed)):
            raise InputError(
                f"{self.name} needs data that is all 0 and 1, but {place}. "
                "Threshold the data yourself, or use Gaussian noise or squared error."
            )

    def tilt(self, observed: Array, states: Array) -> Tilt:
        return looked_up(self.log_weights(states), observed, states)


def looked_up(log_weights: Array, observed: Array, states: Array) -> Tilt:
    best = log_weights.max(axis=2)
    if states.max() > 2:
        seen, cells = observed == observed, (np.arange(len(states)), np.nan_to_num(observed).astype(int))
        known = np.exp(log_weights[cells] - best[cells][:, :, None])
        weights = np.where(seen[:, :, None], known, 1) * (np.arange(states.max()) < states[:, None])
        return Tilt.of(CategoryTilt(weights), np.sum(best[cells], axis=1, where=seen))
    gaps = (log_weights[:, :, 1] - log_weights[:, :, 0]).T.copy()
    certain = np.isinf(gaps)
    gaps[certain] = 0
    zeros, ones = observed == 0, observed == 1
    is_zero, is_one = zeros.astype(np.float64), ones.astype(np.float64)
    log_constant = is_zero @ best[:, 0] + is_one @ best[:, 1]
    is_zero *= gaps[0]
    is_one *= gaps[1]
    is_one += is_zero
    return Tilt.of(BitTilt(is_one, (zeros & certain[0]) | (ones & certain[1]), ones.view(np.uint8)), log_constant)
