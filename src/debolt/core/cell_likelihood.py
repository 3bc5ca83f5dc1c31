"""Likelihoods of continuous cells that aren't Gaussian. Only expectation propagation needs this module.

Priors can only be tilted by a Gaussian. Expectation propagation (Minka, 2001) finds for each cell the Gaussian that has
the same effect as its true likelihood. The *cavity* is what the prior and the other cells say of a cell. The
*tilted moments* are the log mass, the mean and the variance of the cavity times the true likelihood.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from debolt.runtime.arrays import Array, Index


class HasTiltedMoments(Protocol):
    """A channel that can integrate each cell's likelihood against a Gaussian."""

    def tilted_moments(self, observed: Array, cavity: Array, guess: Array) -> Array:
        """Give the log mass, mean and variance of each cell's likelihood times its cavity, as (3, rows, columns).

        `cavity` and `guess` hold means and variances, as (2, rows, columns). `guess` is roughly those of the product.
        """

    def of_rows(self, rows: Index) -> Self:
        """Give the channel of these rows of its data."""


@dataclass(frozen=True)
class CellLikelihood:
    """The true likelihood of some of a tilt's continuous cells.

    Attributes
    ----------
    channel : HasTiltedMoments
    columns : array of shape (its columns,)
        The positions of the channel's columns among the tilt's continuous ones.
    observed : array of shape (rows, its columns, ...)
        What to pass to the channel's `tilted_moments`.
    cells : array of shape (rows, its columns)
        True for the cells that have this likelihood.
    """

    channel: HasTiltedMoments
    columns: Array
    observed: Array
    cells: Array

    def take(self, rows: Index) -> "CellLikelihood":
        """Select rows."""
        return CellLikelihood(self.channel.of_rows(rows), self.columns, self.observed[rows], self.cells[rows])

    def without(self, cells: Array) -> "CellLikelihood":
        """Give up these cells, which are a mask over all the tilt's continuous columns."""
        return replace(self, cells=self.cells & ~cells[:, self.columns])

    def write_moments(self, moments: Array, cavity: Array, guess: Array) -> None:
        """Write its cells' tilted moments into `moments`. All three arrays span the tilt's continuous columns."""
        columns = self.columns
        computed = self.channel.tilted_moments(self.observed, cavity[..., columns], guess[..., columns])
        moments[..., columns] = np.where(self.cells, computed, moments[..., columns])
