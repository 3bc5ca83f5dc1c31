"""The size of a network and the length of its training, from the size of the data."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.core import loop
from debolt.priors.neural.layout import Layout

_IMAGE_WIDTH = 32  # Noisy targets need many steps, so a narrow network gets further than a wide one in the same time.
_ROW_WIDTHS = (32, 256)
_ROWS_A_SQUARED_UNIT = 0.4  # A perceptron then has about thirty weights for each row.
_IMAGE_PASSES = 64  # in a step
_ROW_PASSES = 512  # With fewer, the optimiser would take longer than the passes.
_MAX_EPOCHS = 100  # By then a network is learning its rows' own noise.
_MIN_STEPS = 100
_WARM_UP_SHARE = 0.02
_UNDRAWN_SHARE = 0.3  # of the steps come before any posterior draws, which would be poor until then.
_BUDGET = 6.5e12  # multiplications, in all of training's forward passes. That is about ten minutes on two cores.
# A network that is nearly right needs only a short fit, at a low rate.
_FINE_TUNING_DIVISOR = 20
_MIN_FINE_TUNING_STEPS = 20
_FINE_TUNING_RATE = 0.3


@dataclass(frozen=True)
class Recipe:
    """How a network is trained.

    Attributes
    ----------
    steps, batch_size : int
    first_drawn_step : int
        The first step that also learns from posterior draws.
    learns_from_observed : bool
        False if it learns from draws alone.
    rate : float
        A factor on the optimiser's own.
    """

    steps: int
    batch_size: int
    first_drawn_step: int
    learns_from_observed: bool = True
    rate: float = 1.0

    @classmethod
    def of(cls, layout: Layout, n_rows: float, passes_a_row: int, cost: float, steps: int | None) -> Self:
        """Plan for `n_rows` distinct windows, each of which takes this many passes of `cost` multiplications."""
        n_passes = _IMAGE_PASSES if layout.is_image else _ROW_PASSES
        batch_size = n_passes // passes_a_row
        if steps is None:
            affordable = _BUDGET / (cost * n_passes)
            steps = max(int(min(affordable, _MAX_EPOCHS * n_rows / batch_size)), _MIN_STEPS)
        return cls(steps, batch_size, int(_UNDRAWN_SHARE * steps))

    @property
    def schedule(self) -> loop.Schedule:
        """The loop's schedule."""
        warm_up = int(_WARM_UP_SHARE * self.steps)
        return loop.Schedule(self.steps, self.batch_size, warm_up=warm_up, rate_factor=self.rate)

    def fine_tuning(self) -> Self:
        """Give the recipe that goes on from a network that this one trained."""
        steps = max(self.steps // _FINE_TUNING_DIVISOR, _MIN_FINE_TUNING_STEPS)
        first_drawn_step = 0 if self.first_drawn_step < self.steps else steps
        return replace(self, steps=steps, first_drawn_step=first_drawn_step, rate=_FINE_TUNING_RATE)


def default_width(layout: Layout, n_rows: float) -> int:
    """Give the channels of a U-Net's fine grid, or the units of a perceptron's layers, which grow with the rows."""
    if layout.is_image:
        return _IMAGE_WIDTH
    least, most = _ROW_WIDTHS
    units = math.sqrt(n_rows / _ROWS_A_SQUARED_UNIT)
    rounded_up = least * math.ceil(units / least)
    return int(np.clip(rounded_up, least, most))
