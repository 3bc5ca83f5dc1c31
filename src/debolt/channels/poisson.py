"""Counts, with a gain, an offset and Gaussian read noise."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from debolt.channels.density import Density
from debolt.channels.parameters import per_column, span
from debolt.core.channel import Usage
from debolt.core.kinds import ColumnKinds
from debolt.runtime.arrays import LARGEST_VALUE, Array
from debolt.runtime.errors import InputError

_BLURRED = 2.0  # From this read noise on, in counts, it is as good as more counts.


class Poisson(Density):
    """offset + gain × a Poisson count + Gaussian read noise. The clean value is its mean, so it is at least `offset`.

    Parameters
    ----------
    gain, read, offset : float or array of shape (columns,)
        In the data's units. `read` is a standard deviation.
    """

    name = "poisson"
    usage = Usage("poisson:GAIN[,READ[,OFFSET]]")

    def __init__(self, gain: Any = 1.0, read: Any = 0.0, offset: Any = 0.0) -> None:
        self.gain = gain
        self.read = read
        self.offset = offset

    @property
    def lower_bound(self) -> Any:
        return self.offset

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        gain, read, offset = (per_column(own, len(kinds), f"a Poisson {name}") for name, own in vars(self).items())
        if not 1 / LARGEST_VALUE <= gain.min() <= gain.max() <= LARGEST_VALUE or read.min() < 0:
            raise InputError("a Poisson gain must be positive, and its read noise can't be negative")
        if (below := observed < offset - 8 * read - 1e-6 * gain).any():
            row, column = np.argwhere(below)[0]
            raise InputError(
                f"row {row + 1}, column {column + 1} holds {observed[row, column]:g}, which no count gives with an "
                f"offset of {offset[column]:g} and read noise of {read[column]:g}"
            )

    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        seen, rate, read = (
            (observed - self.offset) / self.gain,
            (clean - self.offset) / self.gain,
            self.read / self.gain,
        )
        extra = np.square(read)
        # With no read noise it is the probability of the count, and otherwise a density.
        logs = _log_poisson((seen + extra).clip(0), rate + extra) - np.log(self.gain) * (extra > 0)
        if np.any(summed := (extra > 0) & (read < _BLURRED)):
            reach, total = int(np.ceil(4 * np.max(read, where=summed, initial=0))), np.array(-np.inf)
            for count in (np.round(seen).clip(reach) + step for step in range(-reach, reach + 1)):
                total = np.logaddexp(total, _log_poisson(count, rate) - np.square(seen - count) / (2 * extra))
            logs = np.where(summed, total - np.log(2 * np.pi * np.square(self.read)) / 2, logs)
        return np.where(rate < 0, -np.inf, logs)

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Low counts would seem too sure by their own variance, which would drag a mean down."""
        counted = np.maximum(observed - self.offset, 0) + self.gain
        return observed + self.gain * 0.5, self.gain * counted + np.square(self.read)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        counts = generator.poisson(np.fmax((clean - self.offset) / self.gain, 0))
        return self.offset + self.gain * counts + generator.normal(0, self.read, clean.shape) + 0 * clean

    def unbiased(self, observed: Array) -> Array:
        return observed.astype(np.float64)

    def unbiased_variance(self, observed: Array) -> Array:
        """A column's one figure, since weighing a count by its own would bias their mean."""
        return np.zeros(observed.shape)

    def describe(self) -> str:
        return f"Poisson, gain {span(self.gain)}, read noise {span(self.read)}, offset {span(self.offset)}"


def _log_poisson(count: Array, rate: Array) -> Array:
    return count * np.log(np.maximum(rate, 1e-300)) - rate - gammaln(count + 1)
