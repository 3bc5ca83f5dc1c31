"""The simple distributions that other models start from: independent categories, and the best single Gaussian."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.priors.gaussian.sketch import has_costly_missing_values
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning.em import StoppingRule
from debolt.priors.mixture import em
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.one_component import (
    MIN_VARIANCE_SHARE,
    bit_shares,
    category_shares,
    independent_gaussian,
    one_component,
    principal_axes,
)
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

MAX_CELLS = 6e7  # Rows past this many cells add little to a covariance.
_MIN_SAMPLE_ROWS = 1000  # However wide the rows are, fewer would say too little of them.

_FOLDS = 10  # Each fold's axes then come from nearly all the rows.
_MAX_CHEAP_RANK = 1500  # Past this, an eigendecomposition is so costly that two of the folds must do.

# Limits on the time of EM.
_EM_BUDGET = 8e12  # multiplications
_MAX_EM_ROWS = 20_000
_MAX_EM_EPOCHS = 60
_EM_TOLERANCE = 2e-5  # Nats a held-out cell. It is only a start, so it needn't converge.

_RIDGES = np.array([MIN_VARIANCE_SHARE, 0.05, 0.15, 0.4, 1])  # To try, as shares of the minor axes' variance.


@dataclass(frozen=True)
class Start:
    """A Gaussian for a model of continuous columns to start from.

    Attributes
    ----------
    whitening : Whitening
    margin : array of shape (columns,)
        The standard deviation, along each of the whitening's axes, that new rows have and the training rows lack.
    """

    whitening: Whitening
    margin: Array


def some_rows(data: Observations, cells: float, stream: Stream) -> Observations:
    """Sample the rows that make up about this many cells, in a random order."""
    n_rows = max(int(cells / data.width), _MIN_SAMPLE_ROWS)
    return data.take(stream.generator().permutation(len(data))[:n_rows])


def unit_shares(tilt: Tilt, kinds: ColumnKinds) -> Array:
    """Estimate the clean share of ones in each binary column, and then of each category in each categorical one."""
    shares = []
    if Kind.BINARY in tilt.factors:
        shares.append(bit_shares(tilt.binary))
    if Kind.CATEGORICAL in tilt.factors:
        padded = category_shares(tilt.categorical, kinds)
        shares.append(padded[padded > 0])
    return np.concatenate(shares)


def gaussian_start(data: Observations, full: bool, stream: Stream) -> Start:
    """Fit the clean rows' Gaussian, with a `full` or a diagonal covariance. Its posterior mean is the Wiener filter."""
    data = some_rows(data, MAX_CELLS, stream)
    tilt = data.tilt().continuous
    if full and not tilt.alike:
        return _by_em(data, tilt, stream)
    independent = independent_gaussian(tilt)
    if full:
        return _by_cross_validation(tilt, independent)
    return Start(independent, np.sqrt(MIN_VARIANCE_SHARE) * independent.scales)


# With one noise and nothing missing.


def _by_cross_validation(tilt: ContinuousTilt, independent: Whitening) -> Start:
    """Give each principal axis the variance that held-out rows have along it, less the noise."""
    rows = (tilt.observed - independent.centre) / independent.units
    n_rows = len(rows)
    scatter = parallel.matmul(rows.T, rows)
    sample_variances, axes = principal_axes(scatter / n_rows)
    variances = sample_variances
    if n_rows >= 4:
        folds = blocks(n_rows, -(-n_rows // _FOLDS))
        if min(rows.shape) > _MAX_CHEAP_RANK:
            folds = folds[:2]
        by_fold = parallel.run(lambda fold: _held_out_variances(rows, scatter, fold), folds)
        variances = isotonic_regression(np.mean(by_fold, axis=0), increasing=False).x

    noise = tilt.variance / independent.units**2
    noise_on_axes = axes**2 @ noise
    floor = MIN_VARIANCE_SHARE * min(1.0, float(np.median(independent.scales**2)) + float(noise.min()))
    # A variance less its noise is only known to within its standard error, so it is at least a quarter of that.
    quarter_error = 0.25 * noise_on_axes * np.sqrt(2 / n_rows)
    clean = np.maximum(variances - noise_on_axes, quarter_error + floor)
    margin = np.maximum(variances - sample_variances, floor)
    return Start(replace(independent, scales=np.sqrt(clean), axes=axes), np.sqrt(margin))


def _held_out_variances(rows: Array, scatter: Array, fold: slice) -> Array:
    """Give a fold's variance along each principal axis of the other rows. `rows` are centred, with this scatter."""
    held_out = rows[fold]
    n_columns = rows.shape[1]
    n_training = len(rows) - len(held_out)
    training_mean = -held_out.sum(axis=0) / n_training
    if n_training > n_columns:
        covariance = (scatter - held_out.T @ held_out) / n_training - np.outer(training_mean, training_mean)
        _, axes = principal_axes(covariance)
    else:
        axes = _spanned_axes(np.delete(rows, fold, axis=0) - training_mean)
    residuals = held_out - training_mean
    variances = np.square(residuals @ axes.T).mean(axis=0)

    # The axes that the other rows don't span share what is left.
    n_unspanned = n_columns - len(axes)
    rest = (np.square(residuals).sum(axis=1).mean() - variances.sum()) / max(n_unspanned, 1)
    return np.concatenate([variances, np.full(n_unspanned, max(rest, 0))])


def _spanned_axes(rows: Array) -> Array:
    """Give the principal axes of rows that are fewer than their columns, from their Gram matrix."""
    squares, combinations = principal_axes(rows @ rows.T)
    is_spanned = squares > 1e-10 * squares[0]
    return combinations[is_spanned] @ rows / np.sqrt(squares[is_spanned, None])


# With missing values, or with noise that differs from row to row.


def _by_em(data: Observations, tilt: ContinuousTilt, stream: Stream) -> Start:
    """Run EM until held-out rows stop gaining. They also choose a ridge to add to every variance."""
    n_columns = data.shape[1]
    n_rows, max_epochs = _affordable_rows_and_epochs(tilt)
    n_held_out = min(n_rows // 10, max(200, 50_000 // n_columns))
    validation = data.tilt(slice(0, n_held_out or n_rows))

    def score(mixture: FiniteMixture) -> float:
        return float(mixture.log_tilted_partition(validation, stream).value.mean())

    best = one_component(data.tilt(slice(n_held_out, None)), data.kinds)
    stopping = StoppingRule(_EM_TOLERANCE * n_columns, max_epochs, score=score(best))
    with progress.bar("Fitting a Gaussian", max_epochs + 1) as report:
        for _, improved in em.epochs(best, data.take(slice(n_held_out, n_rows))):
            improved_score = score(improved)
            if improved_score > stopping.score:
                best = improved
            if stopping.stops_after(improved_score):
                break
            report(stopping.n_steps)
        minor_variance = np.quantile(best.gaussians.whitening(0).scales ** 2, 0.1)
        ridge = max(minor_variance * _RIDGES, key=lambda ridge: score(_with_ridge(best, ridge)))
        _, best = next(em.epochs(best, data.take(slice(0, n_rows))))  # The last step takes in the held-out rows.
    return Start(_with_ridge(best, ridge).gaussians.whitening(0), np.full(n_columns, np.sqrt(ridge)))


def _affordable_rows_and_epochs(tilt: ContinuousTilt) -> tuple[int, int]:
    """Share the budget out. It takes the rows that leave room for six epochs, and at least two for each column."""
    n_columns = tilt.seen.shape[1]
    if has_costly_missing_values(tilt.variance, tilt.seen):
        solving = 10 * n_columns**2
    elif tilt.variance.ndim > 1:
        solving = 4 * n_columns**3
    else:
        solving = 4 * (~tilt.seen).sum(axis=1).max() ** 3
    cost_a_row = 20 * n_columns**2 + 2e5 + solving
    n_rows = min(len(tilt), max(int(_EM_BUDGET / 6 / cost_a_row), 2 * n_columns), _MAX_EM_ROWS)
    n_epochs = int(np.clip(_EM_BUDGET / (n_rows * cost_a_row), 3, _MAX_EM_EPOCHS))
    return n_rows, n_epochs


def _with_ridge(mixture: FiniteMixture, ridge: float) -> FiniteMixture:
    family = mixture.gaussians
    return mixture.with_family(replace(family, covariances=family.covariances + ridge * np.eye(len(family.centre))))
