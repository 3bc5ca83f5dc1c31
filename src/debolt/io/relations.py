"""Finding the exact linear relations among a table's columns, by forward selection."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from debolt.core.relations import Relations
from debolt.io.tally import Tally
from debolt.runtime.arrays import LARGEST_VALUE, TINY, Array

# These bound the time of the search.
_MAX_ROWS = 1000
_MAX_COLUMNS = 256
_MAX_STEPS = 400  # in all. The columns that the others predict best go first.
_MIN_EXPLAINED = 0.8  # Pairwise correlations are rough, but give a column in a relation more of its variance than this.
_ALWAYS_TRIED = 8  # Under heavy tails those correlations can miss a relation altogether.
_MIN_STEP_GAIN = 0.03  # of the residual variance. One of 30 items of a total gains about this much.

_MAX_DECIMALS = 8  # A column that needs more is taken not to be rounded.
_FLOAT_ERROR = 1e-6  # of a value that isn't rounded to decimals. It may have been stored in single precision.
_EXACT = 1e-9  # of a column's standard deviation
_CLEAR = 20  # Each term must vary this many times as much as the rounding. Any ratings agree within their rounding.
_EXCEPTION_SHARE = 0.02  # of the rows, which may break a relation, as typing errors do
_SIGNIFICANT = 7.0  # nats, beyond those that it takes to name the terms


@dataclass(frozen=True)
class _Fit:
    """A least-squares fit of one column on some terms, in z-scores, and the rows that it rests on."""

    terms: list[int]
    slopes: Array
    intercept: float
    rows: Array
    residuals: Array

    @property
    def error(self) -> float:
        return float(np.sqrt(np.sum(self.residuals**2) / max(len(self.rows) - len(self.terms) - 1, 1)))


def find_relations(values: Array, columns: list[int]) -> list[Relations]:
    """Find the relations among these exact columns of numbers. Those that share no column are listed apart."""
    if not 2 <= len(columns) <= _MAX_COLUMNS:
        return []
    stride = math.ceil(len(values) / _MAX_ROWS)
    sample = np.asarray(values[::stride], np.float64)[:, columns]
    varies = np.fmax.reduce(sample) - np.fmin.reduce(sample) > 1 / LARGEST_VALUE  # Squares of less underflow.
    if varies.sum() < 2:
        return []
    search = _Search(sample[:, varies])
    fits = search.run()
    if not fits:
        return []

    slopes = np.zeros((len(fits), varies.sum()))
    for row, (target, fit) in zip(slopes, fits.items(), strict=True):
        row[target] = 1
        row[fit.terms] = -fit.slopes
    coefficients = slopes / search.stds
    constants = np.array([fit.intercept for fit in fits.values()]) + coefficients @ search.centres
    errors = np.array([fit.error for fit in fits.values()])
    is_term = slopes != 0
    _, system_of_relation = connected_components(is_term @ is_term.T)
    systems = []
    for system in np.unique(system_of_relation):
        rows = system_of_relation == system
        linked = np.flatnonzero(is_term[rows].any(axis=0))
        coarseness = np.abs(coefficients[rows][:, linked]).max(axis=0) * search.steps[linked]
        log_coarseness = np.log10(coarseness + TINY).round(2)  # Near ties go to the smaller standard deviation.
        linked = linked[np.lexsort((search.stds[linked], -log_coarseness))]
        relations = Relations(
            columns=np.array(columns)[varies][linked],
            coefficients=coefficients[rows][:, linked],
            constants=constants[rows],
            errors=errors[rows],
            stds=search.stds[linked],
            decimals=search.decimals[linked],
        )
        systems.append(relations)
    return systems


class _Search:
    """It gives each column in turn the terms that predict it best, until they do so exactly or stop gaining."""

    def __init__(self, values: Array) -> None:
        self.centres = np.nanmean(values, axis=0)
        self.stds = np.nanstd(values, axis=0) + TINY
        self.decimals = _decimals(values)
        float_errors = _FLOAT_ERROR * np.nanmax(np.abs(values), axis=0)
        self.steps = np.where(self.decimals >= 0, 10.0**-self.decimals, float_errors)
        for column in np.flatnonzero(self.decimals == 0):
            tally = Tally.of(values[:, column])
            self.steps[column] = tally.step if tally.is_whole else float_errors[column]
        self._is_seen = ~np.isnan(values)
        self._scores = np.nan_to_num((values - self.centres) / self.stds)
        self._is_available = np.ones(values.shape[1], bool)
        self._steps_left = _MAX_STEPS

    def run(self) -> dict[int, _Fit]:
        """Give the fit of each column that follows from others. It is then no term of any later one."""
        explained = self._explained_shares()
        n_tried = max(np.sum(explained > _MIN_EXPLAINED), _ALWAYS_TRIED)
        fits = {}
        for target in np.argsort(-explained)[:n_tried].tolist():
            self._is_available[target] = False
            fit = self._relation_of(target)
            if fit is None:
                self._is_available[target] = True
            else:
                fits[target] = fit
        return fits

    def _explained_shares(self) -> Array:
        """Give each column's R² on all the others, from pairwise correlations."""
        is_seen = self._is_seen.astype(np.float64)
        squares = np.square(self._scores).T @ is_seen + TINY
        correlations = self._scores.T @ self._scores / np.sqrt(squares) / np.sqrt(squares.T)
        variances, axes = np.linalg.eigh(correlations)
        precisions = np.square(axes) @ (1 / variances.clip(1e-9))
        return 1 - 1 / precisions

    def _relation_of(self, target: int) -> _Fit | None:
        """Add terms until the fit is exact. Failing that, give the first fit that is exact in all but a few rows.

        Those few may only be the rows in which one more term isn't zero, so the search goes on after such a fit.
        """
        fit = self._fit(target, [])
        with_exceptions = None
        while self._steps_left > 0:
            self._steps_left -= 1
            term = self._best_term(fit)
            if term is None:
                break
            fit = self._fit(target, [*fit.terms, term])
            exact = self._if_exact(target, fit)
            if exact is not None:
                return exact
            with_exceptions = with_exceptions or self._if_mostly_exact(target, fit)
        return with_exceptions

    def _fit(self, target: int, terms: list[int], rows: Array | None = None) -> _Fit:
        if rows is None:
            rows = np.flatnonzero(self._is_seen[:, [target, *terms]].all(axis=1))
        design = self._design(terms, rows)
        solution = np.linalg.lstsq(design, self._scores[rows, target])[0]
        residuals = self._scores[rows, target] - design @ solution
        return _Fit(terms, solution[:-1], float(solution[-1]), rows, residuals)

    def _design(self, terms: list[int], rows: Array) -> Array:
        return np.column_stack([self._scores[:, terms][rows], np.ones(len(rows))])

    def _best_term(self, fit: _Fit) -> int | None:
        """Choose the column with the largest partial correlation, each in the rows that have it."""
        basis, _ = np.linalg.qr(self._design(fit.terms, fit.rows))
        size = basis.shape[1]
        is_seen = self._is_seen[fit.rows].astype(np.float64)
        scores = self._scores[fit.rows]
        # In each candidate's own rows, the present terms are regressed out of both it and the residuals.
        outer_products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        grams = (is_seen.T @ outer_products).reshape(-1, size, size)
        projections = np.stack([scores.T @ basis, is_seen.T @ (basis * fit.residuals[:, None])], axis=2)
        shared = projections.mT @ np.linalg.solve(grams + 1e-14 * np.eye(size), projections)
        term_squares = np.square(scores).sum(axis=0) - shared[:, 0, 0]
        residual_squares = np.square(fit.residuals) @ is_seen - shared[:, 1, 1]
        covariances = fit.residuals @ scores - shared[:, 0, 1]

        dof = is_seen.sum(axis=0) - size - 1
        is_usable = self._is_available & (dof >= 2) & (term_squares > 1e-11 * len(basis)) & (residual_squares > 0)
        is_usable[fit.terms] = False
        shares = np.divide(covariances**2, term_squares * residual_squares, out=np.zeros(len(dof)), where=is_usable)
        gains = shares - (1 - shares) / dof.clip(1)  # less what chance gives
        return int(gains.argmax()) if gains.max() > _MIN_STEP_GAIN else None

    def _if_mostly_exact(self, target: int, fit: _Fit) -> _Fit | None:
        """Refit without the few worst rows, and give that fit if it is exact."""
        n_exceptions = int(_EXCEPTION_SHARE * self._n_informative(target, fit.rows))
        if not n_exceptions or np.median(np.abs(fit.residuals)) > fit.error / 3:
            return None
        trimmed = fit
        for _ in range(2):
            predicted = self._scores[:, fit.terms][fit.rows] @ trimmed.slopes + trimmed.intercept
            misfits = np.abs(self._scores[fit.rows, target] - predicted)
            trimmed = self._fit(target, fit.terms, fit.rows[np.argsort(misfits)[:-n_exceptions]])
        return self._if_exact(target, trimmed)

    def _if_exact(self, target: int, fit: _Fit) -> _Fit | None:
        """Give the fit without its idle terms, if it holds to within rounding and that can't be chance."""
        is_needed = np.abs(fit.slopes) > _CLEAR * (fit.error + _EXACT)
        if not is_needed.any():
            return None
        if not is_needed.all():
            fit = self._fit(target, np.compress(is_needed, fit.terms).tolist(), fit.rows)
        steps = self.steps / self.stds
        rounding = steps[target] + np.abs(fit.slopes) @ steps[fit.terms]
        if np.abs(fit.residuals).max() > 0.75 * rounding or _CLEAR * fit.error > 1:
            return None
        precision = max(fit.error, steps[target] / np.sqrt(12))
        nats_a_row = np.log(self._scores[fit.rows, target].std() / precision + TINY)
        n_free_rows = max(self._n_informative(target, fit.rows) - len(fit.terms), 0)
        nats_to_name_terms = len(fit.terms) * np.log(len(steps))
        if n_free_rows * nats_a_row > _SIGNIFICANT + nats_to_name_terms:
            return fit
        return None

    def _n_informative(self, target: int, rows: Array) -> int:
        """Count the rows that don't have the column's commonest value. Two columns of mostly zeros mostly agree."""
        _, counts = np.unique(self._scores[rows, target], return_counts=True)
        return len(rows) - int(counts.max())


def _decimals(values: Array) -> Array:
    """Give the fewest decimals that spell each column's values, or −1 if those are many."""
    values = np.nan_to_num(values)
    decimals = np.full(values.shape[1], -1)
    for count in reversed(range(_MAX_DECIMALS + 1)):
        decimals[(values.round(count) == values).all(axis=0)] = count
    return decimals
