"""The best plain Gaussian for the clean rows, from which a machine starts as the Wiener filter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from debolt import parallel, progress
from debolt.arrays import Array, blocks
from debolt.priors.gaussian.whitening import Conditioned, Whitening, rows_a_batch
from debolt.randomness import Stream
from debolt.tilt import GaussianTilt, TiltedRows

_MOST_CELLS = 6e7  # Rows past this many cells add little to a covariance.
_FOLDS = 10
_OVERSHOOT = 1.4  # EM goes only part of the way when information is missing.
_FLOOR = 1e-6  # The least variance, as a share of a column's own.
_EM_BUDGET = 8e12  # multiplications


@dataclass(frozen=True)
class Start:
    """`margin` is the spread along each of the whitening's axes that new rows have and the training rows lack."""

    whitening: Whitening
    margin: Array


def gaussian_start(data: TiltedRows, full: bool, stream: Stream) -> Start:
    rows, columns = data.shape
    picked = stream.generator().permutation(rows)[: max(int(_MOST_CELLS / columns), 1000)]
    tilt = data.tilt(picked)
    assert isinstance(tilt, GaussianTilt)
    whitening = _independent(tilt)
    if full and tilt.variance.ndim == 1 and tilt.seen.all():
        return _cross_validated(tilt, whitening)
    if full:
        return _expectation_maximisation(tilt, whitening)
    return Start(whitening, np.sqrt(_FLOOR) * whitening.scales)


def _independent(tilt: GaussianTilt) -> Whitening:
    """Independent columns. A constant column gets a tiny spread, and a blank one the typical column's."""
    counts = tilt.seen.sum(axis=0)
    known = counts > 0
    centre = np.sum(tilt.observed, axis=0, where=tilt.seen) / np.maximum(counts, 1)
    variance = np.sum((tilt.observed - centre) ** 2, axis=0, where=tilt.seen) / np.maximum(counts, 1)
    variance[variance <= (1e-13 * centre) ** 2] = 0
    noise = np.sum(tilt.cell_variance, axis=0, where=tilt.seen) / np.maximum(counts, 1)
    typical = np.median(variance[variance > 0]) if variance.any() else max(np.abs(centre).max(), 1.0) ** 2 * 1e-6
    centre[~known], variance[~known] = np.median(centre[known]) if known.any() else 0, typical
    # Columns that look alike share a unit, so that a nearly constant pixel isn't blown up.
    alike = np.ptp(np.log(np.quantile(variance[variance > 0], [0.6, 1]))) < np.log(16) if variance.any() else True
    spread = (
        np.full_like(variance, typical) if alike and len(variance) > 32 else np.where(variance > 0, variance, typical)
    )
    shared_noise = tilt.variance.ndim == 1 and (tilt.variance > 1e-12 * spread).all()
    units = np.sqrt(tilt.variance * np.median(spread / tilt.variance) if shared_noise else spread)
    # Variance less noise is only known to within its sampling error.
    doubt = 0.5 * variance * np.sqrt(2 / np.maximum(counts, 1)) * (noise > 0)
    clean = np.maximum(np.maximum(variance - noise, doubt), _FLOOR * spread)
    return Whitening(centre, units, np.sqrt(clean) / units)


def _cross_validated(tilt: GaussianTilt, whitening: Whitening) -> Start:
    """The principal axes, each with the variance that held-out rows have along it, less the noise."""
    rows = (tilt.observed - whitening.centre) / whitening.units
    count, columns = rows.shape
    noise = tilt.variance / whitening.units**2
    scatter = parallel.matmul(rows.T, rows)
    seen_variance, axes = _principal(scatter / count)
    variance = seen_variance
    if count >= 4:
        folds = blocks(count, -(-count // _FOLDS))[: _FOLDS if min(count, columns) <= 1500 else 2]
        held_out = parallel.run(lambda fold: _held_out_variance(rows, scatter, fold), folds)
        variance = isotonic_regression(np.mean(held_out, axis=0), increasing=False).x
    noise_on_axes = axes**2 @ noise
    doubt = 0.25 * noise_on_axes * np.sqrt(2 / count)
    floor = _FLOOR * min(1.0, float(np.median(whitening.scales**2)) + float(noise.min()))
    clean = np.maximum(variance - noise_on_axes, doubt + floor)
    margin = np.maximum(variance - seen_variance, floor)
    return Start(replace(whitening, scales=np.sqrt(clean), axes=axes), np.sqrt(margin))


def _held_out_variance(rows: Array, scatter: Array, fold: slice) -> Array:
    held, columns = rows[fold], rows.shape[1]
    kept = len(rows) - len(held)
    offset = -held.sum(axis=0) / kept  # the other rows' mean
    if kept > columns:
        axes = _principal((scatter - held.T @ held) / kept - np.outer(offset, offset))[1]
    else:
        others = np.delete(rows, fold, axis=0) - offset
        lengths, mixes = _principal(others @ others.T)
        spanned = lengths > 1e-10 * lengths[0]
        axes = mixes[spanned] @ others / np.sqrt(lengths[spanned, None])
    variance = np.square((held - offset) @ axes.T).mean(axis=0)
    unspanned = columns - len(axes)
    rest = (np.square(held - offset).sum(axis=1).mean() - variance.sum()) / max(unspanned, 1)
    return np.concatenate([variance, np.full(unspanned, max(rest, 0))])


def _principal(covariance: Array) -> tuple[Array, Array]:
    variances, vectors = np.linalg.eigh(covariance)
    return variances[::-1], np.ascontiguousarray(vectors[:, ::-1].T)


def _expectation_maximisation(tilt: GaussianTilt, whitening: Whitening) -> Start:
    """EM until held-out rows stop gaining. They also choose how much to add to every variance."""
    columns = len(whitening.centre)
    solved = columns if tilt.variance.ndim > 1 else (~tilt.seen).sum(axis=1).max()
    cost_a_row = 4 * solved**3 + 20 * columns**2 + 2e5
    count = min(len(tilt), max(int(_EM_BUDGET / 6 / cost_a_row), 2 * columns), 20_000)
    passes = int(np.clip(_EM_BUDGET / (count * cost_a_row), 3, 60))
    held = min(count // 10, max(200, 50_000 // columns))
    validation, training = tilt.take(slice(0, held or count)), tilt.take(slice(held, count))

    def score(whitening: Whitening) -> float:
        return sum(part.log_density().sum() for part in _batches(validation, whitening)) / len(validation)

    def widened(whitening: Whitening, extra: float) -> Whitening:
        return replace(whitening, scales=np.sqrt(whitening.scales**2 + extra))

    best = _pairwise(tilt.take(slice(held, None)), whitening)
    best_score = score(best)
    with progress.bar("Fitting a Gaussian", passes + 1) as report:
        for done in range(passes):
            whitening = _improved(training, best)
            if (gain := score(whitening) - best_score) > 0:
                best, best_score = whitening, best_score + gain
            if gain < 2e-5 * columns:
                break
            report(done + 1)
        extras = np.quantile(best.scales**2, 0.1) * np.array([_FLOOR, 0.05, 0.15, 0.4, 1])
        extra = max(extras, key=lambda extra: score(widened(best, extra)))
        return Start(widened(_improved(tilt.take(slice(0, count)), best), extra), np.full(columns, np.sqrt(extra)))


def _pairwise(tilt: GaussianTilt, whitening: Whitening) -> Whitening:
    """Each pair of columns' covariance over the rows that have both. Negative variances show how rough that is."""
    rows, seen = (
        np.where(tilt.seen, tilt.observed - whitening.centre, 0) / whitening.units,
        tilt.seen.astype(np.float32),
    )
    covariance = parallel.matmul(rows.T, rows) / np.maximum(parallel.matmul(seen.T, seen), 1)
    np.fill_diagonal(covariance, whitening.scales**2)
    variances, axes = _principal(covariance)
    floor = max(-0.3 * variances[-1], 1e-3 * float(whitening.scales.min()) ** 2)
    return replace(whitening, scales=np.sqrt(np.maximum(variances, floor)), axes=axes)


def _batches(tilt: GaussianTilt, whitening: Whitening) -> Iterator[Conditioned]:
    for part in blocks(len(tilt), 2 * rows_a_batch(tilt, full=True, extra_a_row=0)):
        yield Conditioned(whitening, tilt.take(part), np.dtype(np.float64))


def _improved(tilt: GaussianTilt, whitening: Whitening) -> Whitening:
    """One step of EM, with one row's worth of pull toward independent columns."""
    columns = len(whitening.centre)
    first, second = np.zeros(columns), np.eye(columns) * len(tilt)
    for part in _batches(tilt, whitening):
        means = part.correction()
        first += means.sum(axis=0)
        second += means.T @ means - len(means) * part.mean_information(diagonal=False)
    first /= len(tilt)
    assert whitening.axes is not None
    loading = whitening.scales[:, None] * whitening.axes
    ratios, directions = _principal(second / len(tilt) - np.outer(first, first))
    loading = (np.maximum(ratios, 0)[:, None] ** (_OVERSHOOT / 2) * directions) @ loading
    covariance = loading.T @ loading
    variances, axes = _principal(covariance + np.diag(np.diag(covariance)) / len(tilt))
    floor = _FLOOR * min(1.0, float(np.median(np.diag(covariance))) + 1e-3)
    return Whitening(
        whitening.centre + whitening.unwhiten(first), whitening.units, np.sqrt(np.maximum(variances, floor)), axes
    )
