"""How much error is left after denoising, estimated from the noisy data and not from the model's confidence.

The channel gives an unbiased estimate of each cell's loss, such as Stein's (SURE) for Gaussian noise. Here those are
averaged, and given a confidence interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from debolt.channels.learnt import LearntRate
from debolt.core.channel import Losses
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.priors.safeguards import TrainingError
from debolt.priors.stacking.examples import noisy_columns
from debolt.runtime.arrays import Array

_MIN_UNITS = 3  # rows or blocks. The standard deviation of two says next to nothing.
_TWO_SIGMA_QUANTILE = 0.977  # The share of a normal distribution below two standard deviations.


@dataclass(frozen=True)
class ErrorRange:
    """The error that remains in the noisy cells that weren't missing, as it is reported to users.

    Each figure is a root mean square error for continuous cells, and otherwise the share of cells that are wrong.

    Attributes
    ----------
    value : float
    low, high : float
        A 95% confidence interval.
    before : float
        The error of the noisy data.
    kind : Kind
        Continuous for a root mean square error.
    blanks : float or None
        The error that the model expects in the missing values that it imputed.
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
    """An unbiased estimate of the mean loss of the noisy cells that weren't missing. It can be below zero.

    Attributes
    ----------
    value : float
        The mean squared error of continuous cells, or else the share of cells that are wrong.
    standard_error : float
    before : float
        The mean loss of the noisy data.
    kind : Kind
        Continuous for a squared error.
    """

    value: float
    standard_error: float
    before: float
    kind: Kind

    @property
    def low(self) -> float:
        """The lower end of a 95% confidence interval."""
        return max(self.value - 2 * self.standard_error, 0.0)

    @property
    def high(self) -> float:
        """The upper end of a 95% confidence interval."""
        return max(self.value, 0.0) + 2 * self.standard_error

    @classmethod
    def of(cls, losses: Array, n_cells: float, before: float, kind: Kind, true_loss_std: float = 0.0) -> Self | None:
        """Estimate it from the summed losses of nearly independent rows or blocks, which hold `n_cells` in all.

        `true_loss_std` is the standard deviation of the true total loss, given what was observed. It gives None if
        there is no noise, or there are too few losses.
        """
        n_units = len(losses)
        if n_units < _MIN_UNITS or not before > 0:
            return None
        unit_std = np.std(losses / before, ddof=1) * before  # In units of `before`, the squares can't overflow.
        # It is widened so that two standard errors span the interval of Student's t.
        total_std = unit_std * np.sqrt(n_units) * stdtrit(n_units - 1, _TWO_SIGMA_QUANTILE) / 2
        standard_error = np.hypot(total_std, true_loss_std) / n_cells
        return cls(float(losses.sum() / n_cells), float(standard_error), before, kind)

    @classmethod
    def of_rows(cls, losses: Losses, kinds: ColumnKinds) -> Self | None:
        """Estimate it for a table: over its continuous columns if any are noisy, and otherwise over the others."""
        has_loss = ~np.isnan(losses.after)
        if has_loss[:, kinds.is_continuous].any():
            kind = Kind.CONTINUOUS
            has_loss &= kinds.is_continuous
        else:
            kind = Kind.BINARY
        if not has_loss.any():
            return None
        cells_by_row = has_loss.sum(axis=1)
        mean_loss = losses.after[has_loss].mean()
        # As for any ratio estimator, a row's sum is adjusted for its number of cells, so that this adds no variance.
        row_losses = np.sum(losses.after - mean_loss, axis=1, where=has_loss) + mean_loss * cells_by_row.mean()
        before = float(losses.before[has_loss].mean())
        true_loss_std = float(np.hypot.reduce(losses.std[has_loss]))
        return cls.of(row_losses, cells_by_row.sum(), before, kind, true_loss_std)

    @classmethod
    def from_stored(cls, stored: TrainingError) -> Self:
        """Read what `stored` gave."""
        kind = Kind.CONTINUOUS if stored.is_squared else Kind.BINARY
        return cls(stored.value, stored.standard_error, stored.before, kind)

    def stored(self, fingerprint: int) -> TrainingError:
        """Give it as a model keeps it, for the training rows that have this fingerprint."""
        return TrainingError(fingerprint, self.value, self.standard_error, self.before, self.kind is Kind.CONTINUOUS)

    def as_range(self, imputation_loss: float | None = None) -> ErrorRange:
        """Put it in the data's units, with the mean loss that the model expects in any values that it imputed."""
        imputation_error = None
        if imputation_loss is not None:
            imputation_error = self._as_error(imputation_loss)
        return ErrorRange(
            value=self._as_error(self.value),
            low=self._as_error(self.low),
            high=self._as_error(self.high),
            before=self._as_error(self.before),
            kind=self.kind,
            blanks=imputation_error,
        )

    def _as_error(self, loss: float) -> float:
        if self.kind is Kind.CONTINUOUS:
            return float(np.clip(loss, 0, np.inf) ** 0.5)
        return float(np.clip(loss, 0, 1))


def with_uncertain_rates(
    error: ErrorRange | None, rates: Sequence[LearntRate], data: Observations
) -> ErrorRange | None:
    """Widen a share that is wrong by the uncertainty of any rates that were learnt.

    A change in a rate moves the share by about as much: up where cells are kept, and down where they are mended.
    """
    is_noisy = noisy_columns(data)
    if not rates or data.kinds.is_continuous[is_noisy].any():
        return error
    untold = [rate for rate in rates if rate.rate == 0]
    told = [rate for rate in rates if rate.rate > 0]
    n_noisy = int(is_noisy.sum())
    unseen = sum(rate.high for rate in untold) / n_noisy
    if len(untold) == n_noisy:
        return ErrorRange(0.0, 0.0, unseen, 0.0, Kind.BINARY)
    if error is None:
        return None
    # A column whose rate is zero has no part in the estimate, so that is spread over all the noisy columns.
    weight = 1 - len(untold) / n_noisy
    margin = sum(rate.high - rate.low for rate in told) / 2 / n_noisy
    value = weight * error.value
    low = value - np.hypot(weight * (error.value - error.low), margin)
    high = value + np.hypot(weight * (error.high - error.value), margin) + unseen
    return replace(
        error, value=value, low=max(float(low), 0.0), high=min(float(high), 1.0), before=weight * error.before
    )
