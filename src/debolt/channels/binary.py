"""Channels for bits (Theorem 1)."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from debolt.arrays import Array
from debolt.channels.base import Channel, checked_beta, first_non_bit, per_column, span
from debolt.errors import InputError
from debolt.tilt import BinaryTilt


class BitChannel(Channel):
    """A channel that treats each bit alone."""

    binary: ClassVar[bool] = True

    @abstractmethod
    def log_weights(self, columns: int) -> Array:
        """−β φ(x, y) as [observed bit, clean bit, column]. It checks the channel's own values."""

    def check(self, observed: Array) -> None:
        self.log_weights(observed.shape[1])
        if place := first_non_bit(observed):
            raise InputError(
                f"{type(self).__name__.lower()} needs data that is all 0 and 1, but {place}. "
                "Threshold the data yourself, or use Gaussian noise or squared error."
            )

    def tilt(self, observed: Array, rows: Array | slice) -> BinaryTilt:
        weights = self.log_weights(observed.shape[1])
        gaps = weights[:, 1] - weights[:, 0]
        certain, best = np.isinf(gaps), weights.max(axis=1)
        gaps[certain] = 0
        zeros, ones = observed == 0, observed == 1
        is_zero, is_one = zeros.astype(np.float64), ones.astype(np.float64)
        log_constant = is_zero @ best[0] + is_one @ best[1]
        is_zero *= gaps[0]
        is_one *= gaps[1]
        is_one += is_zero
        return BinaryTilt(is_one, (zeros & certain[0]) | (ones & certain[1]), ones.view(np.uint8), log_constant)


class Flip(BitChannel):
    """Each bit flips on its own.

    Parameters
    ----------
    up : float or array of shape (columns,)
        P(0→1): the chance that a clean 0 is observed as 1.
    down : float or array of shape (columns,), optional
        P(1→0). The same as `up` if not given.
    """

    def __init__(self, up: Any, down: Any = None) -> None:
        self.up = up
        self.down = down

    def rates(self, columns: int) -> tuple[Array, Array]:
        """P(0→1) and P(1→0), each (columns,)."""
        up = per_column(self.up, columns, "the flip rate P(0→1)")
        down = up if self.down is None else per_column(self.down, columns, "the flip rate P(1→0)")
        if min(up.min(), down.min()) < 0:
            raise InputError(f"a flip rate can't be negative, but one is {min(up.min(), down.min()):g}")
        if (up + down).max() >= 1:
            worst = int(np.argmax(up + down))
            where = f" in column {worst + 1}" if np.ptp(up + down) else ""
            raise InputError(
                f"flip rates must sum to less than 1, or the data says nothing about the clean bits, "
                f"but P(0→1) = {up[worst]:g} and P(1→0) = {down[worst]:g}{where}."
                + " A rate of 10% is written 0.1."
                * bool(max(up[worst], down[worst]) > 1)
            )
        return up, down

    def log_weights(self, columns: int) -> Array:
        up, down = self.rates(columns)
        with np.errstate(divide="ignore"):
            return np.log([[1 - up, down], [up, 1 - down]])

    def corrupt(self, clean: Any, random_state: Any = None) -> Array:
        """Noisy copies of clean rows."""
        rows = np.asarray(clean).reshape(len(clean), -1)
        self.check(rows)
        up, down = self.rates(rows.shape[1])
        generator = np.random.default_rng(random_state)
        flipped = generator.random(rows.shape, np.float32) < np.where(rows == 1, np.float32(down), np.float32(up))
        return np.where(flipped, 1.0 - rows.astype(np.float32), rows).astype(rows.dtype).reshape(np.shape(clean))

    def describe(self) -> str:
        down = self.up if self.down is None else self.down
        return f"flips: a true 0 reads as 1 with probability {span(self.up)}, a true 1 as 0 with {span(down)}"


class Hamming(BitChannel):
    """Weighted Hamming distortion, at slope `beta` in nats a unit.

    Parameters
    ----------
    beta : float
    up, down : float or array of shape (columns,)
        The cost of coding an observed 0 as 1, and of coding an observed 1 as 0.
    """

    def __init__(self, beta: float = 1.0, up: Any = 1.0, down: Any = 1.0) -> None:
        self.beta = beta
        self.up = up
        self.down = down

    def costs(self, columns: int) -> tuple[Array, Array]:
        up, down = (per_column(cost, columns, "a Hamming cost") for cost in (self.up, self.down))
        if min(up.min(), down.min()) <= 0:
            raise InputError("Hamming costs must be positive")
        return up, down

    def log_weights(self, columns: int) -> Array:
        up, down = self.costs(columns)
        return -checked_beta(self.beta) * np.array([[0 * up, up], [down, 0 * down]])

    def distortion(self, observed: Array, mean: Array, variance: Any) -> Array:
        """Each row's expected φ(x, y), where y has these means."""
        up, down = self.costs(observed.shape[1])
        return ((observed == 0) * mean) @ up + ((observed == 1) * (1.0 - mean)) @ down

    def describe(self) -> str:
        even = np.all(np.equal(self.up, 1)) and np.all(np.equal(self.down, 1))
        costs = "" if even else f" (0→1 costs {span(self.up)}, 1→0 costs {span(self.down)})"
        return f"Hamming distortion{costs} at β = {self.beta:.4g}"


class ExactBits(Channel):
    """No noise. With `probabilities`, a value between 0 and 1 is the chance that its bit is 1."""

    binary: ClassVar[bool] = True

    def __init__(self, probabilities: bool = False) -> None:
        self.probabilities = probabilities

    def check(self, observed: Array) -> None:
        if place := first_non_bit(observed, self.probabilities):
            allowed = "between 0 and 1" if self.probabilities else "that are 0 or 1"
            raise InputError(f"a binary model needs values {allowed}, but {place}")

    def tilt(self, observed: Array, rows: Array | slice) -> BinaryTilt:
        seen = observed == observed
        values = observed if seen.all() else np.where(seen, observed, 0)
        values = values.view(np.uint8) if values.dtype == bool else values
        return BinaryTilt(np.broadcast_to(0.0, values.shape), seen, values, np.zeros(len(values)))

    def describe(self) -> str:
        return "none"
