"""A Gaussian for a handful of exact rows, whose relations are proved by an exact test.

Cross-validation can't see that three points lie on a line, since any two do. Nor can EM, when each step widens the
missing values by as much as so few rows leave in doubt.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from debolt.core.observations import Observations
from debolt.priors.gaussian.shrinkage import student_factor
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.one_component import MIN_VARIANCE_SHARE, one_component
from debolt.priors.mixture.privacy import fit_privately
from debolt.runtime.arrays import Array

_FALSE_ALARMS = 0.02  # The chance that independent columns are found related, as with a lead of two standard errors.


def proved_gaussian(data: Observations) -> FiniteMixture:
    """Fit one component, in which each continuous column is regressed on those before it where that is significant."""
    return fit_privately(data, _fitted, lambda _, rows: _fitted(rows))


def has_relations(mixture: FiniteMixture) -> bool:
    """Tell whether any two of its continuous columns are correlated."""
    return bool(np.triu(mixture.gaussians.covariances, 1).any())


def _fitted(data: Observations) -> FiniteMixture:
    tilt = data.tilt()
    mixture = one_component(tilt, data.kinds, diagonal=True)
    family = mixture.gaussians
    values = np.where(tilt.continuous.seen, (tilt.continuous.observed - family.centre) / family.units, np.nan)
    n_columns = values.shape[1]
    counts = tilt.continuous.seen.sum(axis=0)
    dof = np.maximum(counts - 1, 1)
    variances = family.covariances[0].diagonal() * (counts + 1) / dof * student_factor(dof)

    # A row is the intercepts, plus the slopes times itself, plus independent residuals.
    slopes = np.zeros((n_columns, n_columns))
    intercepts = np.zeros(n_columns)
    for column in range(1, n_columns):
        regression = _significant_regression(values[:, :column], values[:, column], _FALSE_ALARMS / (n_columns - 1))
        if regression is not None:
            slopes[column, :column], intercepts[column], variances[column] = regression
    loadings = np.linalg.inv(np.eye(n_columns) - slopes)
    family = replace(family, means=(loadings @ intercepts)[None], covariances=(loadings * variances @ loadings.T)[None])
    return mixture.with_family(family)


def _significant_regression(predictors: Array, target: Array, level: float) -> tuple[Array, float, float] | None:
    """Give the slopes, the intercept and a new row's residual variance, on all the predictors or on the best one."""
    n_predictors = predictors.shape[1]
    subsets = [[predictor] for predictor in range(n_predictors)]
    if n_predictors > 1:
        subsets.append(list(range(n_predictors)))
    best = None
    level /= len(subsets)
    for subset in subsets:
        is_complete = ~np.isnan(predictors[:, subset]).any(axis=1) & ~np.isnan(target)
        n_rows = is_complete.sum()
        dof = n_rows - 1 - len(subset)
        if dof < 1 or np.ptp(target[is_complete]) == 0:
            continue
        inputs = predictors[is_complete][:, subset]
        outputs = target[is_complete]
        centred = inputs - inputs.mean(axis=0)
        slopes = np.linalg.lstsq(centred, outputs - outputs.mean())[0]
        unexplained = np.var(outputs - centred @ slopes) / outputs.var()
        p_value = betainc(dof / 2, len(subset) / 2, min(unexplained, 1))
        if p_value < level:
            level = p_value
            variance = unexplained * outputs.var() * (n_rows + 1 + len(subset)) / dof * student_factor(dof)
            all_slopes = np.zeros(n_predictors)
            all_slopes[subset] = slopes
            best = all_slopes, outputs.mean() - inputs.mean(axis=0) @ slopes, max(variance, MIN_VARIANCE_SHARE)
    return best
