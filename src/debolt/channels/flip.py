"""Bits and categories that change at random."""

from typing import Any

import numpy as np

from debolt.channels.lookup import of_log_weights
from debolt.channels.parameters import per_column, span
from debolt.channels.swaps import Swaps
from debolt.core.channel import Losses, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.tilt import Moments, Tilt
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError


class Flip(Swaps):
    """Each bit flips on its own. A category becomes one of the others, each as likely, with probability `up`.

    Parameters
    ----------
    up : float or array of shape (columns,) or (rows, columns)
        P(0→1): the probability that a clean 0 is observed as 1.
    down : the same, optional
        P(1→0). The same as `up` if not given.
    """

    name = "flip"
    usage = Usage("flip:RATE or flip:P(0→1),P(1→0)", file_layout="rates")

    def __init__(self, up: Any, down: Any = None) -> None:
        self.up = up
        self.down = down

    def rates(self, columns: int) -> tuple[Array, Array]:
        """P(0→1) and P(1→0), each (columns,)."""
        up = per_column(self.up, columns, "the flip rate P(0→1)")
        down = up if self.down is None else per_column(self.down, columns, "the flip rate P(1→0)")
        if min(up.min(), down.min()) < 0:
            raise InputError(f"a flip rate can't be negative, but one is {min(up.min(), down.min()):g}")
        if max(up.max(), down.max()) > 1:
            raise InputError(f"a flip rate of {max(up.max(), down.max()):g} is over 1. A rate of 10% is written 0.1.")
        return up, down

    def confusion(self, kinds: ColumnKinds) -> Array:
        """P(x | y) as [column, observed state, clean state]. States past a column's last stay as they are."""
        up, down = self.rates(len(kinds))
        if kinds.max_categories == 2:
            return np.array([[1 - up, down], [up, 1 - down]]).transpose(2, 0, 1)
        if (up != down).any():
            raise InputError("flips among three or more categories take one rate")
        real, same = np.arange(kinds.max_categories) < kinds.n_categories[:, None], np.eye(kinds.max_categories)
        mixed = same * (1 - up[:, None, None]) + (1 - same) * (up / (kinds.n_categories - 1))[:, None, None]
        return np.where(real[:, None] & real[:, :, None], mixed, same)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        if self.ndim < 2:
            return super().tilt(observed, kinds)
        flat, cells, each = self._cell_by_cell(observed, kinds)
        logs = flat.log_weights(each)[np.arange(len(each)), np.nan_to_num(cells[0]).astype(int)]
        real = np.arange(logs.shape[1]) < each.n_categories[:, None]
        return of_log_weights(
            np.where(real, np.where(cells.T == cells.T, logs, 0), -np.inf).reshape(*observed.shape, -1)
        )

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        if self.ndim < 2:
            return super().losses(observed, kinds, posterior)
        (flat, cells, each), chances = self._cell_by_cell(observed, kinds), posterior.probabilities
        given = Moments(
            posterior.mean.reshape(1, -1), None, None if chances is None else chances.reshape(1, observed.size, -1)
        )
        return Losses(*(own.reshape(observed.shape) for own in vars(flat.losses(cells, each, given)).values()))

    def indicators(self, kinds: ColumnKinds) -> Array:
        if self.ndim < 2:
            return super().indicators(kinds)
        flat, _, each = self._cell_by_cell(np.empty(np.broadcast(self.up, self.down, kinds.n_categories).shape), kinds)
        return np.moveaxis(
            flat.indicators(each).reshape(-1, len(kinds), kinds.max_categories, kinds.max_categories), 0, 1
        )

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        if self.ndim < 2:
            return super().contradiction(observed, kinds, posterior)
        return self.map_parameters(lambda rate: np.mean(rate, axis=0) if np.ndim(rate) > 1 else rate).contradiction(
            observed, kinds, None
        )

    def _cell_by_cell(self, observed: Array, kinds: ColumnKinds) -> tuple["Flip", Array, ColumnKinds]:
        """Rates that differ by row, with their cells and the cells' states, as one long row."""
        try:
            flat = self.map_parameters(
                lambda rate: rate if rate is None else np.broadcast_to(rate, observed.shape).ravel()
            )
        except ValueError:
            raise InputError(f"flip rates for each row must have the data's shape, {observed.shape}") from None
        return flat, observed.reshape(1, -1), ColumnKinds(np.tile(kinds.n_categories, len(observed)))

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        if self.ndim > 1:
            flat, _, each = self._cell_by_cell(observed, kinds)
            Flip(0.1).check(observed, kinds)
            flat.confusion(each)
            return
        confusion = self.confusion(kinds)
        if (silent := np.isclose(confusion[:, 0, 0], confusion[:, 0, 1], rtol=0, atol=1e-9)).any():
            up, down = (rates[silent.argmax()] for rates in self.rates(len(kinds)))
            where = "" if silent.all() else f" in column {silent.argmax() + 1}, counting from 1"
            raise InputError(
                f"with flip rates of {up:g} and {down:g}{where}, the data says nothing of the clean values"
            )
        super().check(observed, kinds)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        if self.ndim > 1:
            flat, cells, each = self._cell_by_cell(clean, kinds)
            return flat.draw(cells, each, generator).reshape(clean.shape)
        up, down = self.rates(len(kinds))
        flipped = generator.random(clean.shape, np.float32) < np.where(clean == 1, np.float32(down), np.float32(up))
        shift = 1 if kinds.max_categories == 2 else generator.integers(1, kinds.n_categories, clean.shape)
        return np.where(
            flipped, (clean.astype(np.float32) + shift) % kinds.n_categories.astype(np.float32), clean
        ).astype(clean.dtype)

    def describe(self) -> str:
        if self.down is None:
            return f"flips: a true value reads as another with probability {span(self.up)}"
        return f"flips: a true 0 reads as 1 with probability {span(self.up)}, a true 1 as 0 with {span(self.down)}"
