"""Rubin's rules, which make one estimate and interval from the fits to many draws of a table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from debolt.runtime.arrays import TINY, Array

_MIN_DRAWS = 40  # With fewer, the variance between draws is too uncertain to say when to stop.
# Of a standard error. It takes a draw for each percent of the information that is missing, which is the usual rule.
_MONTE_CARLO_ERROR = 0.1


@dataclass(frozen=True)
class Coefficients:
    """A regression's estimates.

    Attributes
    ----------
    values, standard_errors, degrees_of_freedom : arrays of shape (terms,)
    """

    values: Array
    standard_errors: Array
    degrees_of_freedom: Array


def pooled(fits: Iterable[Coefficients]) -> Coefficients:
    """Pool as many fits as make the Monte Carlo error small (Rubin, 1987).

    The degrees of freedom are Barnard and Rubin's (1999), which are never more than those of one fit.

    Examples
    --------
    >>> fits = [Coefficients(np.array([value]), np.array([2.0]), np.array([50.0])) for value in (1, 2, 3)]
    >>> result = pooled(fits)
    >>> result.values, result.standard_errors**2
    (array([2.]), array([5.33333333]))
    """
    values = []
    variances = []
    for fit in fits:
        values.append(fit.values)
        variances.append(fit.standard_errors**2)
        if len(values) >= _MIN_DRAWS:
            _, missing_information = _total_variance(values, variances)
            if len(values) >= missing_information.max() / _MONTE_CARLO_ERROR**2:
                break
    total, missing_information = _total_variance(values, variances)
    complete = fit.degrees_of_freedom
    observed = (complete + 1) / (complete + 3) * complete * (1 - missing_information)
    degrees_of_freedom = 1 / (missing_information**2 / (len(values) - 1) + 1 / (observed + TINY))
    return Coefficients(np.mean(values, axis=0), np.sqrt(total), degrees_of_freedom)


def _total_variance(values: list[Array], variances: list[Array]) -> tuple[Array, Array]:
    """Give the variance of the pooled estimates, and the share of it that is between draws."""
    between = (1 + 1 / len(values)) * np.var(values, axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    return total, between / (total + TINY)
