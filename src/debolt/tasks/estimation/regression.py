"""Linear and logistic regression of rows with no missing values, with sandwich standard errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from debolt.runtime.arrays import TINY, Array
from debolt.runtime.errors import InputError
from debolt.tasks.estimation.pooling import Coefficients

if TYPE_CHECKING:
    import pandas as pd

_MAX_TERMS = 500  # A column with so many categories is likely an identifier, and each step is cubic in the terms.
_MAX_STEPS = 200  # Damped steps converge linearly, so a fit that needs more has an all but flat likelihood.
_MAX_PLAIN_STEPS = 40  # Newton's steps converge in about ten, if there is a maximum.
_DAMPING = 0.7  # Fisher scoring ignores the curvature of Firth's adjustment, so a whole step can overshoot.
_TOLERANCE = 1e-8  # On standardised coefficients, and far below any standard error.
_MAX_LEVERAGE = 0.9  # It keeps the correction of a residual finite.


@dataclass(frozen=True)
class Design:
    """A regression's terms: an intercept, the numbers, and an indicator for each category but the first.

    Attributes
    ----------
    terms : array of shape (rows, terms)
        As they were observed, with NaN where a predictor is missing.
    names : list of str
    predictor_of : array of shape (terms,)
        The predictor that each term comes from, or −1 for the intercept.
    is_category : array of shape (predictors,)
    """

    terms: Array
    names: list[str]
    predictor_of: Array
    is_category: Array

    @classmethod
    def of(cls, predictors: "pd.DataFrame") -> Self:
        """Make it from columns that are numbers, or pandas' categories."""
        terms = [np.ones(len(predictors))]
        names = ["intercept"]
        predictor_of = [-1]
        is_category = (predictors.dtypes == "category").to_numpy()
        for position, (name, column) in enumerate(predictors.items()):
            if is_category[position]:
                coded = column.array.remove_unused_categories()
                if len(coded.categories) + len(terms) > _MAX_TERMS:
                    raise InputError(f"with the categories of {name!r} the regression has over {_MAX_TERMS} terms")
                for code, label in enumerate(coded.categories[1:], start=1):
                    terms.append(np.where(coded.codes < 0, np.nan, coded.codes == code))
                    names.append(f"{name}={label}")
            else:
                terms.append(column.to_numpy(np.float64))
                names.append(str(name))
            predictor_of += [position] * (len(terms) - len(predictor_of))
        return cls(np.column_stack(terms), names, np.array(predictor_of), is_category)

    def at(self, drawn: Array, observed: Array, is_discrete: Array) -> Array:
        """Give the terms of drawn (rows, predictors). `observed` has the design's own rows in the same codes.

        A drawn category gets the terms of a row in which it was observed.
        """
        terms = np.ones((len(drawn), len(self.names)))
        for position, is_category in enumerate(self.is_category):
            its_terms = self.predictor_of == position
            if is_category or is_discrete[position]:
                codes, examples = np.unique(observed[:, position], return_index=True)
                places = np.searchsorted(codes, drawn[:, position]).clip(max=np.sum(~np.isnan(codes)) - 1)
                terms[:, its_terms] = self.terms[examples][:, its_terms][places]
            else:
                terms[:, its_terms] = drawn[:, [position]]
        return terms


def fit_linear(outcome: Array, design: Array, weights: Array) -> Coefficients:
    """Fit by weighted least squares."""
    terms, to_original_units = _standardised(design)
    inverse_information = np.linalg.inv((terms.T * weights) @ terms)
    coefficients = inverse_information @ (weights * outcome @ terms)
    scores = weights * (outcome - terms @ coefficients)
    directions = terms @ inverse_information
    leverage = weights * (directions * terms).sum(axis=1)
    return _with_errors(coefficients, directions, scores, leverage, to_original_units)


def fit_logistic(answers: Array, design: Array, weights: Array) -> Coefficients:
    """Fit by maximum likelihood or, if the predictors separate the answers, with Firth's adjustment."""
    no_flips = np.zeros(len(answers))
    fit = _fisher_scoring(answers, no_flips, no_flips, design, weights, is_adjusted=False)
    return fit or fit_through_flips(answers, no_flips, no_flips, design, weights)


def fit_through_flips(answers: Array, up: Array, down: Array, design: Array, weights: Array) -> Coefficients:
    """Fit a logistic regression of the clean answers. `up` and `down` are each row's P(0→1) and P(1→0).

    Firth's (1993) adjustment removes the likelihood's bias, and keeps the coefficients finite.
    """
    fit = _fisher_scoring(answers, up, down, design, weights, is_adjusted=True)
    if fit is None:
        raise InputError("the regression doesn't converge: the rows say too little about it")
    return fit


def check_size(n_rows: int, n_terms: int) -> None:
    """Refuse a regression with too few rows."""
    if n_rows <= 2 * n_terms:
        raise InputError(f"the regression has too few rows: {n_rows}, for {n_terms} terms")


def _fisher_scoring(
    answers: Array, up: Array, down: Array, design: Array, weights: Array, is_adjusted: bool
) -> Coefficients | None:
    """Fit a logistic regression through flips, with Firth's adjustment or without. It gives None if it diverges."""
    terms, to_original_units = _standardised(design)
    weights = weights / weights.mean()
    signal = 1 - up - down
    coefficients = np.zeros(terms.shape[1])
    max_steps = _MAX_STEPS if is_adjusted else _MAX_PLAIN_STEPS
    damping = _DAMPING if is_adjusted else 1
    for _ in range(max_steps):
        p_clean = expit(terms @ coefficients).clip(1e-9, 1 - 1e-9)
        p_observed = up + signal * p_clean
        slope = signal * p_clean * (1 - p_clean)  # Of p_observed, in the clean log-odds.
        gain = weights * slope / (p_observed * (1 - p_observed))
        scores = gain * (answers - p_observed)
        directions = terms @ np.linalg.pinv((terms.T * gain * slope) @ terms)
        leverage = gain * slope * (directions * terms).sum(axis=1)
        step = (scores + is_adjusted * leverage * (0.5 - p_clean)) @ directions
        step_size = np.abs(step).max()
        coefficients += step * min(damping, 1 / (step_size + TINY))  # No coefficient moves by more than 1.
        if step_size < _TOLERANCE:
            return _with_errors(coefficients, directions, scores, leverage, to_original_units)
    return None


def _with_errors(
    coefficients: Array, directions: Array, scores: Array, leverage: Array, to_original_units: Array
) -> Coefficients:
    """Add the sandwich errors (HC2), which allow for survey weights and for a variance that differs between rows.

    `directions` is the (rows, terms) design times the inverse of the information.
    """
    corrected_scores = scores / np.sqrt(1 - leverage.clip(0, _MAX_LEVERAGE))
    influence = (directions * corrected_scores[:, None]) @ to_original_units.T
    n_rows, n_terms = directions.shape
    errors = np.linalg.norm(influence, axis=0)
    return Coefficients(to_original_units @ coefficients, errors, np.full(n_terms, n_rows - n_terms))


def _standardised(design: Array) -> tuple[Array, Array]:
    """Standardise every term but the intercept, and give the matrix that takes coefficients back to their units."""
    check_size(*design.shape)
    mean = design.mean(axis=0)
    std = design.std(axis=0)
    mean[0] = 0
    std[0] = 1
    if not std.all() or np.linalg.matrix_rank((design - mean) / std) < design.shape[1]:
        raise InputError("the regression has a column that is constant or follows from the others")
    to_original_units = np.diag(1 / std)
    to_original_units[0] -= mean / std
    return (design - mean) / std, to_original_units
