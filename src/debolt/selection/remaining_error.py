"""How much error is left after denoising, estimated from the noisy data and not from the model's confidence."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from debolt.core.channel import Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class ErrorRange:
    """A root mean square for reals, and otherwise the share that is wrong. Of the noisy cells that weren't blank.

    low, high: a 95% range. before: the noise's own. blanks: the model's own figure for the blanks that it filled.
    """

    value: float
    low: float
    high: float
    before: float
    kind: Kind
    blanks: float | None = None

    def __float__(self) -> float:
        return self.value

    def widened(self, margin: float) -> Self:
        """Allow for a noise whose variance was estimated, and may be off by this much."""
        low = np.sqrt(max(self.low**2 - margin, 0))
        high = np.sqrt(self.high**2 + margin)
        return replace(self, low=float(low), high=float(high))


@dataclass(frozen=True)
class RemainingError:
    """The mean squared error a cell, or the share that is wrong, over the cells that weren't blank.

    before: the noise's own. low, high: two standard errors either side.
    """

    value: float
    standard_error: float
    before: float
    kind: Kind

    @property
    def low(self) -> float:
        return max(self.value - 2 * self.standard_error, 0.0)

    @property
    def high(self) -> float:
        return max(self.value, 0.0) + 2 * self.standard_error

    @classmethod
    def of(cls, losses: Array, cells: float, before: float, kind: Kind, luck: float = 0.0) -> Self | None:
        """From the summed losses of about independent rows or blocks, their cells, and the true total's spread."""
        if len(losses) < 3 or not before > 0:
            return None
        spread = np.std(losses / before, ddof=1) * before * np.sqrt(len(losses)) * stdtrit(len(losses) - 1, 0.977) / 2
        return cls(float(losses.sum() / cells), float(np.hypot(spread, luck) / cells), before, kind)

    @classmethod
    def of_rows(cls, losses: Losses, kinds: ColumnKinds) -> Self | None:
        """Of the reals if any are noisy, and otherwise of the other columns."""
        known = ~np.isnan(losses.after)
        kind = Kind.CONTINUOUS if known[:, kinds.is_continuous].any() else Kind.BINARY
        known &= kinds.is_continuous == (kind is Kind.CONTINUOUS)
        if not known.any():
            return None
        cells, value = known.sum(axis=1), losses.after[known].mean()
        sums = np.sum(losses.after - value, axis=1, where=known) + value * cells.mean()
        return cls.of(
            sums, cells.sum(), float(losses.before[known].mean()), kind, float(np.hypot.reduce(losses.std[known]))
        )

    def as_range(self, blanks: float | None = None) -> ErrorRange:
        power, most = (0.5, np.inf) if self.kind is Kind.CONTINUOUS else (1, 1)
        figures = self.value, self.low, self.high, self.before
        value, low, high, before = (float(np.clip(figure, 0, most) ** power) for figure in figures)
        return ErrorRange(value, low, high, before, self.kind, None if blanks is None else blanks**power)
