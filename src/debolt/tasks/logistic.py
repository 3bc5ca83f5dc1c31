"""Logistic regression of a clean answer that is seen only through flips."""

from typing import Any

import numpy as np
from scipy.special import expit

from debolt.io.frames import holds_numbers
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

_MOST_STEPS = 200
_MOST_TERMS = 500


def design(on: Any) -> tuple[Array, list[str]]:
    """From a data frame: its numbers after a column of ones, and an indicator for each category but the first."""
    import pandas as pd

    terms = {"intercept": np.ones(len(on))}
    for name, column in on.items():
        if holds_numbers(column) and not hasattr(column, "cat"):
            terms[str(name)] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        coded = pd.Categorical(column).remove_unused_categories()
        if len(coded.categories) + len(terms) > _MOST_TERMS:
            raise InputError(f"with the categories of {name!r} the regression has over {_MOST_TERMS} terms")
        for state, label in list(enumerate(coded.categories))[1:]:
            terms[f"{name}={label}"] = np.where(coded.codes < 0, np.nan, coded.codes == state)
    return np.column_stack([*terms.values()]), [*terms]


def fitted(seen: Array, up: Array, down: Array, terms: Array, weights: Array) -> tuple[Array, Array]:
    """The coefficients and their standard errors, for rows with no blanks.

    Firth's adjustment takes off the likelihood's bias, and keeps it finite. The errors are the sandwich's, which
    allows for survey weights.
    """
    centre, spread = terms.mean(axis=0), terms.std(axis=0)
    centre[0], spread[0] = 0, 1
    if (
        len(terms) <= 2 * len(centre)
        or not spread.all()
        or np.linalg.matrix_rank((terms - centre) / spread) < len(centre)
    ):
        raise InputError("the regression has too few rows, or a column that is constant or follows from the others")
    standard, weights, coefficients = (terms - centre) / spread, weights / weights.mean(), np.zeros(len(centre))
    for _ in range(_MOST_STEPS):
        clean = expit(standard @ coefficients).clip(1e-9, 1 - 1e-9)
        chance, slope = up + (1 - up - down) * clean, (1 - up - down) * clean * (1 - clean)
        gain = weights * slope / (chance * (1 - chance))
        inverse = np.linalg.pinv((standard.T * gain * slope) @ standard)
        leverage = gain * slope * ((standard @ inverse) * standard).sum(axis=1)
        step = inverse @ ((gain * (seen - chance) + leverage * (0.5 - clean)) @ standard)
        coefficients += step * min(0.7, 1 / (np.abs(step).max() + 1e-300))
        if np.abs(step).max() < 1e-8:
            break
    else:
        raise InputError("the regression doesn't settle: under these flips the rows say too little about it")
    back = np.diag(1 / spread)
    back[0] -= centre / spread
    influence = (standard * (gain * (seen - chance) / np.sqrt(1 - leverage.clip(0, 0.9)))[:, None]) @ inverse @ back.T
    return back @ coefficients, np.linalg.norm(influence, axis=0)
