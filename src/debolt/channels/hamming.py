"""Weighted Hamming distortion."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import expit

from debolt.arrays import Array
from debolt.channels.base import Distortion, checked_beta, per_column, span
from debolt.channels.flip import Flip
from debolt.channels.lookup import Lookup
from debolt.columns import Kind
from debolt.errors import InputError


class Hamming(Lookup, Distortion):
    """Weighted Hamming distortion, at slope `beta` in nats a unit.

    Parameters
    ----------
    beta : float
    up, down : float or array of shape (columns,)
        The cost of coding an observed 0 as 1, and of coding an observed 1 as 0.
    """

    kinds = (Kind.BITS,)
    name = "hamming"
    syntax = "hamming or hamming:A,B"
    reference_name = "independent columns"

    def __init__(self, beta: float = 1.0, up: Any = 1.0, down: Any = 1.0) -> None:
        self.beta = beta
        self.up = up
        self.down = down

    @classmethod
    def parse(cls, arguments: str) -> Self:
        try:
            up, down = map(float, (arguments or "1,1").split(","))
        except ValueError:
            raise InputError(f"hamming:{arguments} isn't of the form {cls.syntax}") from None
        return cls(1.0, up, down)

    def costs(self, columns: int) -> tuple[Array, Array]:
        up, down = (per_column(cost, columns, "a Hamming cost") for cost in (self.up, self.down))
        if min(up.min(), down.min()) <= 0:
            raise InputError("Hamming costs must be positive")
        return up, down

    def log_weights(self, states: Array) -> Array:
        up, down = self.costs(len(states))
        return -checked_beta(self.beta) * np.array([[0 * up, up], [down, 0 * down]]).transpose(2, 0, 1)

    def distortion(self, observed: Array, mean: Array, variance: Any) -> Array:
        up, down = self.costs(observed.shape[1])
        return ((observed == 0) * mean) @ up + ((observed == 1) * (1.0 - mean)) @ down

    def costs_of_words(self, observed: Array, words: Array) -> Array:
        up, down = self.costs(observed.shape[1])
        return np.where(observed == 1, -down, up) @ words.T

    def reference(self, observed: Array) -> Callable[[float], tuple[float, float]]:
        ones, (up, down) = observed.mean(axis=0, dtype=np.float64), self.costs(observed.shape[1])

        def independent(beta: float) -> tuple[float, float]:
            raised, lowered = np.exp(-np.minimum(beta * np.array([up, down]), 600))
            output = np.clip(ones / -np.expm1(-beta * up) + (1 - ones) * lowered / np.expm1(-beta * down), 0, 1)
            given_0, given_1 = 1 - output + output * raised, (1 - output) * lowered + output
            level = ((1 - ones) * up * output * raised / given_0 + ones * down * (1 - output) * lowered / given_1).sum()
            free_energy = -((1 - ones) * np.log(given_0) + ones * np.log(given_1)).sum()
            return level, max(free_energy - beta * level, 0) / np.log(2)

        return independent

    def largest(self, observed: Array) -> float:
        ones, (up, down) = observed.mean(axis=0), self.costs(observed.shape[1])
        return float(np.minimum(ones * down, (1 - ones) * up).sum())

    def beta_for(self, distortion: float) -> float:
        return float(np.log(1 / distortion - 1))

    def as_noise(self) -> Flip:
        return Flip(float(expit(-self.beta)))

    def describe(self) -> str:
        even = np.all(np.equal(self.up, 1)) and np.all(np.equal(self.down, 1))
        costs = "" if even else f" (0→1 costs {span(self.up)}, 1→0 costs {span(self.down)})"
        return f"Hamming distortion{costs} at β = {self.beta:.4g}"
