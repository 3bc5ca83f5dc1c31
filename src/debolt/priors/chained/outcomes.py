"""A column as the outcome of a log-linear model: its categories, or bins of its values or of its residuals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.priors.chained.bases import Indicators, Rank
from debolt.priors.chained.bins import Bins
from debolt.priors.chained.columns import ContinuousColumn, DiscreteColumn
from debolt.priors.chained.loglinear import Evidence, exponentials
from debolt.priors.chained.trend import Trend
from debolt.runtime.arrays import Array, choose

_PSEUDO_COUNT = 0.5  # Jeffreys's, so that a category that was never seen stays possible.
_LEAST_LOG_MASS = -1e6  # below a row's greatest. It is as good as impossible, and fits in float32.


class Outcomes(ABC):
    """The few outcomes that a column's cells can have, and the way to and from its values."""

    @property
    @abstractmethod
    def counts(self) -> Array:
        """How common each outcome is."""

    @property
    @abstractmethod
    def statistics(self) -> Array:
        """Functions of the outcome, as (statistics, outcomes)."""

    @property
    @abstractmethod
    def ranks(self) -> Array:
        """The rank of each statistic."""

    def refit(self, values: Array, predictors: Array, weights: Array) -> None:  # noqa: B027
        """Fit anything that the outcomes depend on, with these weights for the seen rows."""

    @abstractmethod
    def evidence(self, values: Array, predictors: Array) -> Evidence:
        """Say what is known of the outcomes of the column's seen rows. Both arguments span all rows."""

    @abstractmethod
    def draw(self, logits: Array, predictors: Array, generator: np.random.Generator) -> Array:
        """Draw the values of the column's uncertain rows, given their (outcomes, rows) logits and their tilts."""


@dataclass(frozen=True)
class Categories(Outcomes):
    """The categories of a discrete column. `codes` are those of its seen rows, in a draw."""

    column: DiscreteColumn
    codes: Array

    @property
    def counts(self) -> Array:
        """How common each category is."""
        return np.bincount(self.codes.astype(int), minlength=self.column.n_categories) + _PSEUDO_COUNT

    @property
    def statistics(self) -> Array:
        """Indicators of the categories, and their code if they are ordered."""
        return self._basis(np.arange(self.column.n_categories))

    @property
    def ranks(self) -> Array:
        """The rank of each statistic."""
        return np.array(self._basis.ranks)

    def evidence(self, values: Array, predictors: Array) -> Evidence:
        """Give the exact cells' categories, and the noisy ones' tilt."""
        return Evidence(values[self.column.exact].astype(int), self.column.log_weights)

    def draw(self, logits: Array, predictors: Array, generator: np.random.Generator) -> Array:
        """Draw codes."""
        return _draw_outcomes(logits, self.column.log_weights, generator)

    @cached_property
    def _basis(self) -> Indicators:
        return Indicators.of(self.codes, self.column.n_categories, self.column.is_ordered)


@dataclass(frozen=True)
class Binned(Outcomes):
    """Bins of a continuous column's values or, if it has a `trend`, of their residuals from that.

    A noisy column's trend is in the data's units, since its noise is.
    """

    column: ContinuousColumn
    bins: Bins
    trend: Trend | None = None

    @property
    def counts(self) -> Array:
        """How common each bin is."""
        return self.bins.counts

    @property
    def statistics(self) -> Array:
        """The bins' statistics."""
        return self.bins.statistics

    @property
    def ranks(self) -> Array:
        """The rank of each statistic. A trend leaves no direct link to model, unless it was fitted to drawn values."""
        if self.trend is None or len(self.column.noisy):
            return np.array(self.bins.ranks)
        return np.maximum(self.bins.ranks, Rank.CURVED)

    def refit(self, values: Array, predictors: Array, weights: Array) -> None:
        """Fit any trend again."""
        if self.trend is not None:
            self.trend.refit(values, predictors, self.column.seen, weights)

    def evidence(self, values: Array, predictors: Array) -> Evidence:
        """Give the exact cells' bins, and the likelihood of each bin for the noisy ones."""
        rows = self.column.exact
        binned = values[rows]
        if self.trend is not None:
            binned = self.trend.residuals(values, predictors, rows)
        log_masses, _, _ = self._tilted_moments(predictors)
        return Evidence(self.bins.locate(binned), _relative_to_peak(log_masses))

    def draw(self, logits: Array, predictors: Array, generator: np.random.Generator) -> Array:
        """Draw each cell's bin, and then its value from that bin times its tilt."""
        log_masses, means, variances = self._tilted_moments(predictors)
        chosen = _draw_outcomes(logits, _relative_to_peak(log_masses), generator)
        n_noisy = len(self.column.noisy)
        places = chosen[:n_noisy], np.arange(n_noisy)
        noisy_values = generator.normal(means[places], np.sqrt(variances[places]))
        missing_values = self.bins.draw(chosen[n_noisy:], generator)
        if self.trend is not None:
            # A fit shrinks its residuals' variance by its terms over its rows, and a bootstrap does so again.
            inflation = 1 / (1 - len(self.trend.coefficients) / len(self.column.seen))
            missing_values = self.trend.values(inflation * missing_values, predictors, self.column.missing)
        return np.concatenate([noisy_values, missing_values])

    def log_units(self, values: Array, predictors: Array, resolution: float) -> float:
        """Give the term that turns the log-likelihood of `evidence` into a log density, so that binnings compare.

        No bin counts as narrower than `resolution`. Each of a trend's coefficients has Akaike's penalty of one.
        """
        exact = values[self.column.exact]
        log_slopes = np.zeros(len(exact))
        n_coefficients = 0
        if self.trend is not None:
            n_coefficients = len(self.trend.coefficients)
            log_slopes = self.trend.line.scale.log_slope(exact[:, None])[:, 0]
        exact_bins = self.evidence(values, predictors).outcomes
        widths = self.bins.widths()[exact_bins] / np.exp(log_slopes)
        log_masses, _, _ = self._tilted_moments(predictors)
        return float(log_masses.max(axis=0).sum() - np.log(widths.clip(resolution)).sum() - n_coefficients)

    def _tilted_moments(self, predictors: Array) -> Array:
        if not len(self.column.noisy) or (self.trend is None and self.column.coupling is None):
            return self._fixed_moments
        means, variances = self.bins.kernels()
        predictions = np.zeros(1)
        if self.trend is not None:
            predictions = self.trend.predict(predictors, self.column.noisy)
        return self.column.tilted_moments(means[:, None] + predictions, variances[:, None])

    @cached_property
    def _fixed_moments(self) -> Array:
        means, variances = self.bins.kernels()
        return self.column.tilted_moments(means[:, None], variances[:, None])


def _relative_to_peak(log_masses: Array) -> Array:
    return np.maximum(log_masses - log_masses.max(axis=0), _LEAST_LOG_MASS).astype(np.float32)


def _draw_outcomes(logits: Array, log_likelihoods: Array, generator: np.random.Generator) -> Array:
    """Draw each row's outcome. The first rows are noisy, and have these (outcomes, noisy rows) likelihoods."""
    logits[:, : log_likelihoods.shape[1]] += log_likelihoods
    weights, _ = exponentials(logits)
    return choose(weights.T, 1, generator)[:, 0]
