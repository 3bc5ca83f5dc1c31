"""Least-squares predictions of a continuous column. Bins of its residuals stay fine however close the fit is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from debolt.priors.chained.bases import Standardised, off_scale, on_scale
from debolt.priors.chained.terms import ROUNDS, Features, significant_terms, untested_terms
from debolt.priors.scales import Scales
from debolt.runtime.arrays import TINY, Array

_REACH = 1.0  # A prediction may lie one range outside a column's bulk. Further out, a curved term is extrapolating.
_DAMPING = 1e-5  # of the normal equations' diagonal. It outweighs float32's rounding where features are collinear.
_STEPS = 3  # of iterative refinement, which undoes that damping wherever the rows determine a coefficient


@dataclass
class Trend:
    """A column's linear regression, on some scale.

    Attributes
    ----------
    line : Standardised
        What is predicted.
    features : Features
    coefficients : array of shape (features,)
        They change at each `refit`.
    unexplained : float
        The share of the column's variance that is left.
    """

    line: Standardised
    features: Features
    coefficients: Array
    unexplained: float

    @classmethod
    def learnt(cls, values: Array, scale: Scales, candidates: Features, features: Array) -> Self:
        """Fit it to some rows' values, by forward selection among their (candidates, rows) `features`."""
        line = Standardised.of(values, scale, _REACH)
        target = line(values)
        ranks = np.zeros(1, int)
        terms = untested_terms(ranks, candidates.ranks, len(values))
        for round_number in range(ROUNDS + 1):
            design = features[terms[0]]
            coefficients = _least_squares(design, target, np.ones(len(target)))
            residuals = target - coefficients @ design
            if round_number == ROUNDS:
                break
            standardised = residuals / (np.sqrt(np.mean(residuals**2)) + TINY)
            added = significant_terms(terms, standardised[None].astype(np.float32), features, ranks, candidates.ranks)
            if not added.any():
                break
            terms |= added
        unexplained = float(residuals @ residuals / (len(values) - len(design)))
        return cls(line, candidates.take(terms[0]), coefficients, unexplained)

    def refit(self, values: Array, predictors: Array, rows: Array, weights: Array) -> None:
        """Fit the coefficients again, to these rows with these weights."""
        self.coefficients = _least_squares(self.features(predictors, rows), self.line(values[rows]), weights)

    def predict(self, predictors: Array, rows: Array) -> Array:
        """Predict these rows, on the scale."""
        standardised = self.coefficients.astype(np.float32) @ self.features(predictors, rows)
        scaled = self.line.mean + self.line.std * standardised.astype(np.float64)
        return scaled.clip(self.line.low, self.line.high)

    def residuals(self, values: Array, predictors: Array, rows: Array) -> Array:
        """Give these rows' residuals, on the scale."""
        return on_scale(values[rows], self.line.scale) - self.predict(predictors, rows)

    def values(self, residuals: Array, predictors: Array, rows: Array) -> Array:
        """Give the values of these rows that have these residuals."""
        return off_scale(self.predict(predictors, rows) + residuals, self.line.scale)


def _least_squares(design: Array, target: Array, weights: Array) -> Array:
    """Give the coefficients of a (features, rows) design."""
    roots = np.sqrt(weights)
    weighted = design * roots.astype(np.float32)
    gram = (weighted @ weighted.T).astype(np.float64)
    inverse = np.linalg.inv(gram + _DAMPING * np.diag(np.diag(gram) + 1))
    coefficients = np.zeros(len(design))
    for _ in range(_STEPS):
        residuals = (roots * target).astype(np.float32) - coefficients.astype(np.float32) @ weighted
        coefficients += inverse @ (weighted @ residuals)
    return coefficients
