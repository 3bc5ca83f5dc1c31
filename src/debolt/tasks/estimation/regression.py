"""Logistic regression of a clean binary answer that is observed only through flips."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, stdtrit

from debolt.channels import ByColumn
from debolt.channels.inversion import unbiased_indicators
from debolt.core.observations import Observations
from debolt.io.frames import holds_numbers
from debolt.io.labels import row_order
from debolt.io.options import Data
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks.estimation.share import CONFIDENCE, Groups, Share

if TYPE_CHECKING:
    import pandas as pd

_MAX_TERMS = 500  # A column with so many categories is likely an identifier, and each step is cubic in the terms.
_MAX_STEPS = 200  # Damped steps converge linearly, so a fit that needs more has an all but flat likelihood.
_DAMPING = 0.7  # Fisher scoring ignores the curvature of Firth's adjustment, so a whole step can overshoot.
_TOLERANCE = 1e-8  # On standardised coefficients, and far below any standard error.
_MAX_LEVERAGE = 0.9  # It keeps the correction of a residual finite.


def estimate_coefficients(
    data: Observations, predictors: Data, index: "pd.Index | None", groups: Groups, weights: Array
) -> list[Share]:
    """Regress the one column of `data` on the user's predictors, in each group. `index` labels the data's rows."""
    import pandas as pd

    if data.kinds.n_categories.tolist() != [2]:
        raise InputError("a regression is of one yes/no answer: give it alone a noise")
    design, names = design_matrix(pd.DataFrame(predictors).iloc[row_order(predictors, index, "on")])
    if len(design) != len(data):
        raise InputError(f"there are {len(data)} answers, but {len(design)} rows to regress them on")
    answers = data.values[:, 0].astype(np.float64)
    up, down = _flip_rates(data)
    is_usable = ~np.isnan(answers + design.sum(axis=1)) & (weights > 0)

    shares = []
    for group, members in groups.items():
        rows = np.arange(len(data))[members][is_usable[members]]
        coefficients, errors = fit_logistic(answers[rows], up[rows], down[rows], design[rows], weights[rows])
        quantile = float(stdtrit(len(rows) - len(names), (1 + CONFIDENCE) / 2))
        for name, value, error in zip(names, coefficients.tolist(), errors.tolist(), strict=True):
            margin = quantile * error
            shares.append(Share(name, group, value, error, value - margin, value + margin, len(rows)))
    return shares


def _flip_rates(data: Observations) -> tuple[Array, Array]:
    """Give P(0→1) and P(1→0) for each row of one binary column, under any channel that can be inverted."""
    _, channel = next(ByColumn(data.channel.groups(1)).parts(data.kinds))
    indicators = unbiased_indicators(channel, data.kinds)[0].reshape(-1, 2, 2)
    confusion = np.linalg.inv(indicators)  # [row, clean, observed]
    confusion = np.broadcast_to(confusion, (len(data), 2, 2))
    return confusion[:, 0, 1], confusion[:, 1, 0]


def design_matrix(predictors: "pd.DataFrame") -> tuple[Array, list[str]]:
    """Give the terms and their names: an intercept, the numbers, and an indicator for each category but the first."""
    import pandas as pd

    terms = {"intercept": np.ones(len(predictors))}
    for name, column in predictors.items():
        if holds_numbers(column) and not isinstance(column.dtype, pd.CategoricalDtype):
            terms[str(name)] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        coded = pd.Categorical(column).remove_unused_categories()
        if len(coded.categories) + len(terms) > _MAX_TERMS:
            raise InputError(f"with the categories of {name!r} the regression has over {_MAX_TERMS} terms")
        for code, label in enumerate(coded.categories[1:], start=1):
            terms[f"{name}={label}"] = np.where(coded.codes < 0, np.nan, coded.codes == code)
    return np.column_stack(list(terms.values())), list(terms)


def fit_logistic(answers: Array, up: Array, down: Array, design: Array, weights: Array) -> tuple[Array, Array]:
    """Give the coefficients and their standard errors, by Fisher scoring on rows with no missing values.

    `up` and `down` are each row's P(0→1) and P(1→0). Firth's (1993) adjustment removes the likelihood's bias, and
    keeps the coefficients finite. The errors are the sandwich estimate, which allows for survey weights.
    """
    terms, to_original_units = _standardised(design)
    weights = weights / weights.mean()
    signal = 1 - up - down
    coefficients = np.zeros(terms.shape[1])
    for _ in range(_MAX_STEPS):
        p_clean = expit(terms @ coefficients).clip(1e-9, 1 - 1e-9)
        p_observed = up + signal * p_clean
        slope = signal * p_clean * (1 - p_clean)  # Of p_observed, in the clean log-odds.
        gain = weights * slope / (p_observed * (1 - p_observed))
        scores = gain * (answers - p_observed)
        inverse_information = np.linalg.pinv((terms.T * gain * slope) @ terms)
        leverage = gain * slope * ((terms @ inverse_information) * terms).sum(axis=1)
        firth_adjustment = leverage * (0.5 - p_clean)
        step = inverse_information @ ((scores + firth_adjustment) @ terms)
        step_size = np.abs(step).max()
        coefficients += step * min(_DAMPING, 1 / (step_size + 1e-300))
        if step_size < _TOLERANCE:
            break
    else:
        raise InputError("the regression doesn't converge: under these flips the rows say too little about it")
    corrected_scores = scores / np.sqrt(1 - leverage.clip(0, _MAX_LEVERAGE))
    influence = (terms * corrected_scores[:, None]) @ inverse_information @ to_original_units.T
    return to_original_units @ coefficients, np.linalg.norm(influence, axis=0)


def _standardised(design: Array) -> tuple[Array, Array]:
    """Standardise every term but the intercept, and give the matrix that takes coefficients back to their units."""
    n_rows, n_terms = design.shape
    mean = design.mean(axis=0)
    std = design.std(axis=0)
    mean[0] = 0
    std[0] = 1
    if n_rows <= 2 * n_terms or not std.all() or np.linalg.matrix_rank((design - mean) / std) < n_terms:
        raise InputError("the regression has too few rows, or a column that is constant or follows from the others")
    to_original_units = np.diag(1 / std)
    to_original_units[0] -= mean / std
    return (design - mean) / std, to_original_units
