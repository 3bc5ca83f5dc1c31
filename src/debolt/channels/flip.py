"""Binary values and categories that change at random."""

import numpy as np

from debolt.channels.lookup import as_codes, category_mask, category_pair_mask, of_log_weights
from debolt.channels.parameters import Parameter, per_column, span
from debolt.channels.swaps import INDISTINGUISHABLE, Swaps
from debolt.core.channel import Losses, Usage
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.runtime.arguments import is_auto
from debolt.runtime.arrays import Array, is_seen
from debolt.runtime.errors import InputError


class Flip(Swaps):
    """Independent flips, as in a binary symmetric or asymmetric channel, or in randomised response.

        P(observed 1 | clean 0) = up        P(observed 0 | clean 1) = down

    Among K > 2 categories, a value becomes each of the others with probability up / (K − 1). For `corrupt`, a
    column's categories are the values that it holds, so flatten an array whose columns share an alphabet.

    Parameters
    ----------
    up : float or array of shape (columns,) or (rows, columns), or "auto"
        P(0→1): the probability that a clean 0 is observed as 1. With "auto", a `Denoiser` or `estimate` learns one
        rate for each column, from the other columns.
    down : float or array of shape (columns,) or (rows, columns), optional
        P(1→0). By default it is the same as `up`.

    Examples
    --------
    >>> clean = np.tile([0, 1], (10_000, 1))
    >>> noisy = Flip(0.1, 0.3).corrupt(clean, random_state=0)
    >>> (noisy != clean).mean(axis=0).round(1)
    array([0.1, 0.3])
    """

    name = "flip"
    usage = Usage("flip:RATE, flip:auto or flip:P(0→1),P(1→0)", file_layout="rates")

    def __init__(self, up: Parameter, down: Parameter = None) -> None:
        self.up = up
        self.down = down

    @property
    def is_unknown(self) -> bool:
        """Whether its one rate is "auto"."""
        return is_auto(self.up) and self.down is None

    def rates(self, columns: int) -> tuple[Array, Array]:
        """Give P(0→1) and P(1→0) for each of this many columns, once they are known to be probabilities."""
        up = per_column(self.up, columns, "the flip rate P(0→1)")
        down = up
        if self.down is not None:
            down = per_column(self.down, columns, "the flip rate P(1→0)")
        lowest = min(up.min(), down.min())
        if lowest < 0:
            raise InputError(f"a flip rate can't be negative, but one is {lowest:g}")
        highest = max(up.max(), down.max())
        if highest > 1:
            raise InputError(f"a flip rate of {highest:g} is over 1. A rate of 10% is written 0.1.")
        return up, down

    def confusion(self, kinds: ColumnKinds) -> Array:
        """Give P(observed | clean) as [column, observed code, clean code]."""
        up, down = self.rates(len(kinds))
        if kinds.max_categories == 2:
            return np.array([[1 - up, down], [up, 1 - down]]).transpose(2, 0, 1)
        if (up != down).any():
            raise InputError("flips among three or more categories take one rate")
        identity = np.eye(kinds.max_categories)
        stays = 1 - up
        goes_to_each = up / (kinds.n_categories - 1)
        matrices = identity * stays[:, None, None] + (1 - identity) * goes_to_each[:, None, None]
        return np.where(category_pair_mask(kinds), matrices, identity)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse rates that aren't probabilities, or that leave a whole column independent of its clean values."""
        if self.is_unknown:
            return
        if self._differs_by_row:
            flat, cell_kinds = self._as_one_row(observed.shape, kinds)
            self._check_binary(observed, kinds)
            flat.confusion(cell_kinds)
            return
        confusion = self.confusion(kinds)
        is_uninformative = np.isclose(confusion[:, 0, 0], confusion[:, 0, 1], rtol=0, atol=INDISTINGUISHABLE)
        if is_uninformative.any():
            column = is_uninformative.argmax()
            up, down = self.rates(len(kinds))
            place = "" if is_uninformative.all() else f" in column {column + 1}, counting from 1"
            raise InputError(
                f"with flip rates of {up[column]:g} and {down[column]:g}{place}, "
                "the data says nothing of the clean values"
            )
        super().check(observed, kinds)

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Weight each clean category by the probability that it gives the observed one."""
        if not self._differs_by_row:
            return super().tilt(observed, kinds)
        flat, cell_kinds = self._as_one_row(observed.shape, kinds)
        cells = observed.ravel()
        log_weights = flat.log_weights(cell_kinds)[np.arange(len(cells)), as_codes(cells)]
        log_weights = np.where(is_seen(cells)[:, None], log_weights, 0)
        log_weights = np.where(category_mask(cell_kinds), log_weights, -np.inf)
        return of_log_weights(log_weights.reshape(*observed.shape, -1))

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Flip cells at random. A flip adds to the code, modulo the number of categories."""
        if self._differs_by_row:
            flat, cell_kinds = self._as_one_row(clean.shape, kinds)
            return flat.draw(clean.reshape(1, -1), cell_kinds, generator).reshape(clean.shape)
        up, down = self.rates(len(kinds))
        cell_rates = np.where(clean == 1, down.astype(np.float32), up.astype(np.float32))
        is_flipped = generator.random(clean.shape, np.float32) < cell_rates
        shift = 1 if kinds.max_categories == 2 else generator.integers(1, kinds.n_categories, clean.shape)
        flipped = (clean.astype(np.float32) + shift) % kinds.n_categories.astype(np.float32)
        return np.where(is_flipped, flipped, clean).astype(clean.dtype)

    def indicators(self, kinds: ColumnKinds) -> Array:
        """Give unbiased indicators of the clean code. If the rates differ by row, the rows are the second axis."""
        if not self._differs_by_row:
            return super().indicators(kinds)
        shape = np.broadcast(self.up, self.down, kinds.n_categories).shape
        flat, cell_kinds = self._as_one_row(shape, kinds)
        by_row = flat.indicators(cell_kinds).reshape(-1, len(kinds), kinds.max_categories, kinds.max_categories)
        return np.moveaxis(by_row, 0, 1)

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Estimate without bias whether each cell is wrong."""
        if not self._differs_by_row:
            return super().losses(observed, kinds, posterior)
        flat, cell_kinds = self._as_one_row(observed.shape, kinds)
        probabilities = posterior.probabilities
        if probabilities is not None:
            probabilities = probabilities.reshape(1, observed.size, -1)
        flat_posterior = Moments(posterior.mean.reshape(1, -1), probabilities=probabilities)
        losses = flat.losses(observed.reshape(1, -1), cell_kinds, flat_posterior)
        return Losses(
            after=losses.after.reshape(observed.shape),
            before=losses.before.reshape(observed.shape),
            std=losses.std.reshape(observed.shape),
        )

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Look for a category that is too rare. Rates that differ by row are tested by each column's mean."""
        if not self._differs_by_row:
            return super().contradiction(observed, kinds, posterior)
        return self.map_parameters(_mean_over_rows).contradiction(observed, kinds, None)

    def describe(self) -> str:
        """Give its rates in words."""
        if self.is_unknown:
            return "flips, at a rate to be learnt"
        if self.down is None:
            return f"flips: a true value reads as another with probability {span(self.up)}"
        return f"flips: a true 0 reads as 1 with probability {span(self.up)}, a true 1 as 0 with {span(self.down)}"

    @property
    def _differs_by_row(self) -> bool:
        return self.ndim > 1

    def _as_one_row(self, shape: tuple[int, ...], kinds: ColumnKinds) -> tuple["Flip", ColumnKinds]:
        """Lay data of this shape out as one long row, with a column for each cell, and give its flips and kinds."""

        def flatten(rate: Array | None) -> Array | None:
            if rate is None:
                return None
            return np.broadcast_to(rate, shape).ravel()

        try:
            flat = self.map_parameters(flatten)
        except ValueError:
            raise InputError(f"flip rates for each row must have the data's shape, {shape}") from None
        return flat, ColumnKinds(np.tile(kinds.n_categories, shape[0]))


def _mean_over_rows(rate: Array) -> Array:
    if np.ndim(rate) < 2:
        return rate
    return np.mean(rate, axis=0)
