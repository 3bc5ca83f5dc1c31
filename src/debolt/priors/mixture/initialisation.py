"""The simple laws that mixtures and machines start from: independent bits, and the best plain Gaussian."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, softmax

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.tilt import BinaryTilt, CategoricalTilt, ContinuousTilt, Tilt
from debolt.io.tally import Tally
from debolt.priors.gaussian.sketch import has_costly_blanks
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.learning import em
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.discrete import Bernoullis, Categoricals, log_weights
from debolt.priors.mixture.gaussians import Gaussians
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

MOST_POOLED_ROWS = 5000
MOST_CELLS = 6e7  # Rows past this many cells add little to a covariance.
_FOLDS = 10
_SHARE_STEPS = 30
_FLOOR = 1e-6  # The least variance, as a share of a column's own.
_EM_BUDGET = 8e12  # multiplications


@dataclass(frozen=True)
class Start:
    """`margin` is the spread along each of the whitening's axes that new rows have and the training rows lack."""

    whitening: Whitening
    margin: Array


def some_rows(data: Observations, cells: float, stream: Stream) -> Observations:
    """In a random order."""
    return data.take(stream.generator().permutation(len(data))[: max(int(cells / data.width), 1000)])


def clean_shares(tilt: BinaryTilt) -> Array:
    """Each column's most likely share of ones, with half a count added either way. Found by bisection."""
    rows, columns = tilt.field.shape
    if tilt.exact.all():
        return (tilt.value.sum(axis=0, dtype=np.float64) + 0.5) / (rows + 1)
    field = tilt.log_odds(certain=50).astype(np.float32)
    high = np.full(columns, logit(1 - 0.5 / (rows + 1)))
    low = -high
    for _ in range(16):
        middle = (low + high) / 2
        ones = expit(field + middle.astype(np.float32)).sum(axis=0, dtype=np.float64)
        rises = (ones + 0.5) / (rows + 1) > expit(middle)
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    return expit((low + high) / 2)


def category_shares(tilt: CategoricalTilt, sizes: Array) -> Array:
    """(columns, states) likeliest shares, with one count spread over each column's states. Found by EM."""
    even = (np.arange(sizes.max()) < sizes[:, None]) / sizes[:, None]
    weights, shares = np.ascontiguousarray(tilt.weights.swapaxes(0, 1)), even
    for _ in range(1 if tilt.exact.all() else _SHARE_STEPS):
        counts = ((1 / (weights @ shares[:, :, None])).mT @ weights)[:, 0] * shares
        shares = (counts + even) / (len(tilt.weights) + 1)
    return shares


def unit_shares(tilt: Tilt, kinds: ColumnKinds) -> Array:
    """Those of the bits, and then of each category's states."""
    shares = [clean_shares(tilt.binary)] if Kind.BINARY in tilt.factors else []
    if Kind.CATEGORICAL in tilt.factors:
        shares += [own[own > 0] for own in category_shares(tilt.categorical, kinds.n_categories[kinds.is_categorical])]
    return np.concatenate(shares)


def pooled_bits(tilt: BinaryTilt) -> FiniteMixture:
    """Independent bits at their posterior means, where the columns' shares come from one unknown Beta law.

    With few rows, a share that is low by luck would have every 1 in its column taken for a flip.
    """
    log_odds, grid = tilt.log_odds(), expit(np.linspace(-12, 12, 481))
    values, which = np.unique(log_odds, return_inverse=True)
    counts = sparse.csr_array((np.ones(which.size), (np.indices(log_odds.shape)[1].ravel(), which.ravel())))
    logs = counts @ log_weights(grid, values[:, None])
    fits = np.exp(logs - logs.max(axis=1, keepdims=True))
    means, strengths = np.meshgrid(expit(np.linspace(-5, 5, 21)), [0.25, 1, 2, 4, 16, 64, 256])
    ones, zeros = (means * strengths).reshape(-1, 1), ((1 - means) * strengths).reshape(-1, 1)
    laws = softmax(ones * np.log(grid) + zeros * np.log1p(-grid), axis=1)
    totals = fits @ laws.T + 1e-300
    belief = softmax(np.log(totals).sum(axis=0) + np.log(means * (1 - means)).ravel())
    shares = (fits * grid) @ laws.T / totals @ belief
    return FiniteMixture(
        np.ones(1), {Kind.BINARY: Bernoullis(shares.clip(grid[0], grid[-1])[None])}, ColumnKinds.all_binary(len(shares))
    )


def one_component(tilt: Tilt, kinds: ColumnKinds, diagonal: bool = False, low_rank: bool = False) -> FiniteMixture:
    """A rough mixture of one component, from moments alone."""
    families: dict[Kind, object] = {}
    if Kind.BINARY in tilt.factors:
        families[Kind.BINARY] = Bernoullis(clean_shares(tilt.binary)[None])
    if Kind.CATEGORICAL in tilt.factors:
        families[Kind.CATEGORICAL] = Categoricals(
            category_shares(tilt.categorical, kinds.n_categories[kinds.is_categorical])[None]
        )
    if Kind.CONTINUOUS in tilt.factors:
        reals, whitening = tilt.continuous, _independent(tilt.continuous)
        furthest = np.max(np.square(reals.observed - whitening.centre), axis=0, where=reals.seen, initial=0)
        largest = 4 * np.maximum(furthest / whitening.units**2, whitening.scales**2)
        family = Gaussians.of(whitening if diagonal else _pairwise(reals, whitening))
        # Where blanks hide most of what the minor axes show, each step's shrinkage would compound the last one's.
        unshrunk = not diagonal and has_costly_blanks(reals.variance, reals.seen)
        least = np.minimum(rounding_variances(reals) / whitening.units**2, whitening.scales**2)
        families[Kind.CONTINUOUS] = replace(
            family, diagonal=diagonal, low_rank=low_rank, least=least, largest=largest, unshrunk=unshrunk
        )
    return FiniteMixture(np.ones(1), families, kinds)


def rounding_variances(tilt: ContinuousTilt) -> Array:
    """Of exact whole numbers. A narrower component would gain likelihood without end, by sitting on one of them."""
    exact, variances = tilt.exact, np.zeros(tilt.seen.shape[1])
    for column in np.flatnonzero(exact.any(axis=0)):
        tally = Tally.of(tilt.observed[:2000, column][exact[:2000, column]])
        variances[column] = tally.step**2 / 12 if tally.is_whole and len(tally.values) > 2 else 0
    return variances


def gaussian_start(data: Observations, full: bool, stream: Stream) -> Start:
    """From it a machine starts as the Wiener filter."""
    data = some_rows(data, MOST_CELLS, stream)
    tilt = data.tilt().continuous
    if full and not tilt.alike:
        return _by_em(data, tilt, stream)
    whitening = _independent(tilt)
    return _cross_validated(tilt, whitening) if full else Start(whitening, np.sqrt(_FLOOR) * whitening.scales)


def _independent(tilt: ContinuousTilt) -> Whitening:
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


def _cross_validated(tilt: ContinuousTilt, whitening: Whitening) -> Start:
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


def _by_em(data: Observations, tilt: ContinuousTilt, stream: Stream) -> Start:
    """EM until held-out rows stop gaining. They also choose how much to add to every variance."""
    columns = data.shape[1]
    solved = columns if tilt.variance.ndim > 1 else (~tilt.seen).sum(axis=1).max()
    cost_a_row = (
        20 * columns**2 + 2e5 + (10 * columns**2 if has_costly_blanks(tilt.variance, tilt.seen) else 4 * solved**3)
    )
    count = min(len(data), max(int(_EM_BUDGET / 6 / cost_a_row), 2 * columns), 20_000)
    passes = int(np.clip(_EM_BUDGET / (count * cost_a_row), 3, 60))
    held = min(count // 10, max(200, 50_000 // columns))
    validation = data.tilt(slice(0, held or count))

    def widened(mixture: FiniteMixture, extra: float) -> FiniteMixture:
        family = mixture.families[Kind.CONTINUOUS]
        return replace(
            mixture,
            families={Kind.CONTINUOUS: replace(family, covariances=family.covariances + extra * np.eye(columns))},
        )

    def score(mixture: FiniteMixture) -> float:
        return float(mixture.log_tilted_partition(validation, stream).value.mean())

    best = one_component(data.tilt(slice(held, None)), data.kinds)
    best_score = score(best)
    with progress.bar("Fitting a Gaussian", passes + 1) as report:
        for done, (_, mixture) in enumerate(islice(em.epochs(best, data.take(slice(held, count))), passes)):
            if (gain := score(mixture) - best_score) > 0:
                best, best_score = mixture, best_score + gain
            if gain < 2e-5 * columns:
                break
            report(done + 1)
        least = np.quantile(best.families[Kind.CONTINUOUS].whitening(0).scales ** 2, 0.1)
        extra = max(least * np.array([_FLOOR, 0.05, 0.15, 0.4, 1]), key=lambda extra: score(widened(best, extra)))
        _, best = next(em.epochs(best, data.take(slice(0, count))))
    return Start(widened(best, extra).families[Kind.CONTINUOUS].whitening(0), np.full(columns, np.sqrt(extra)))


def _pairwise(tilt: ContinuousTilt, whitening: Whitening) -> Whitening:
    """Each pair of columns' covariance over the rows that have both. Negative variances show how rough that is."""
    rows, seen = (
        np.where(tilt.seen, tilt.observed - whitening.centre, 0) / whitening.units,
        tilt.seen.astype(np.float32),
    )
    covariance = parallel.matmul(rows.T, rows) / np.maximum(parallel.matmul(seen.T, seen), 1)
    np.fill_diagonal(covariance, whitening.scales**2)
    variances, axes = _principal(covariance)
    floor = max(-0.3 * variances[-1], 1e-3 * float(whitening.scales.min()) ** 2, 1e-10 * variances[0])
    return replace(whitening, scales=np.sqrt(np.maximum(variances, floor)), axes=axes)
