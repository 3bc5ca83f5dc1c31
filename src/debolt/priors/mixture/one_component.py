"""The simplest priors, from each column's or pair of columns' own statistics. EM starts from them."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax

from debolt.core.factors import BinaryTilt, CategoricalTilt, ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.io.tally import Tally
from debolt.priors.gaussian.sketch import has_costly_missing_values
from debolt.priors.gaussian.whitening import Whitening
from debolt.priors.mixture.base import FiniteMixture, StandardFamily
from debolt.priors.mixture.discrete import Bernoullis, Categoricals, log_weights
from debolt.priors.mixture.gaussians import Gaussians
from debolt.runtime import parallel
from debolt.runtime.arrays import ROUNDING_SHARE, Array

MAX_POOLED_ROWS = 5000  # With more, each column's own share is sure enough.
MIN_VARIANCE_SHARE = 1e-6  # of a column's observed variance. It keeps covariances invertible.

_BISECTIONS = 16  # They find log-odds to about 0.0005.
_CATEGORY_STEPS = 30  # It is only a start, so it needn't converge.
_TALLIED_ROWS = 2000  # Enough to show whether a column's values are whole, and their step.
_MAX_RESCALED_WIDENING = 2  # times a column's variance. It leaves room for sampling error, and for a heavy tail.
_MAX_NARROW_COLUMNS = 32  # More columns than this, if their variances are alike, are taken for pixels.

# The grids on which `pooled_bits` integrates. Finer ones would only cost time.
_SHARE_GRID = expit(np.linspace(-12, 12, 481))
_BETA_MEANS = expit(np.linspace(-5, 5, 21))
_BETA_CONCENTRATIONS = (0.25, 1, 2, 4, 16, 64, 256)


def one_component(tilt: Tilt, kinds: ColumnKinds, diagonal: bool = False, low_rank: bool = False) -> FiniteMixture:
    """Make a rough mixture of one component. `diagonal` and `low_rank` are as for `Gaussians`."""
    families: dict[Kind, StandardFamily] = dict(discrete_families(tilt, kinds))
    if Kind.CONTINUOUS in tilt.factors:
        families[Kind.CONTINUOUS] = _one_gaussian(tilt.continuous, diagonal, low_rank)
    return FiniteMixture(np.ones(1), families, kinds)


def with_rescaled_limits(mixture: FiniteMixture, data: Observations) -> FiniteMixture:
    """Set the limits on the variances of any continuous columns that the rows' code transforms.

    Only their ties still show their rounding. And a component that is far wider than such a column, to hold a few
    outliers, would have an enormous mean in the data's units.
    """
    if data.code is None or data.kinds.is_discrete.all():
        return mixture
    rows = data.take(slice(0, _TALLIED_ROWS))
    tilt = rows.continuous_tilt()
    is_rescaled = np.any(tilt.observed != replace(rows, code=None, screen=None).continuous_tilt().observed, axis=0)
    family = mixture.gaussians
    values = np.ma.array(tilt.observed, mask=~tilt.seen)
    is_rescaled &= values.ptp(axis=0).filled(0) > 0  # Rounding can give a constant column a variance, but no range.
    variances = values.var(axis=0).filled(0) / family.units**2
    rounding = np.minimum(_tie_variances(tilt) / family.units**2, variances)
    min_variances = np.where(is_rescaled, rounding, family.min_variances)
    max_variances = np.where(is_rescaled, _MAX_RESCALED_WIDENING * variances, family.max_variances)
    return mixture.with_family(replace(family, min_variances=min_variances, max_variances=max_variances))


# Discrete columns.


def discrete_families(tilt: Tilt, kinds: ColumnKinds) -> dict[Kind, Bernoullis | Categoricals]:
    """Make the families of one component for any binary and categorical columns."""
    families: dict[Kind, Bernoullis | Categoricals] = {}
    if Kind.BINARY in tilt.factors:
        families[Kind.BINARY] = Bernoullis(bit_shares(tilt.binary)[None])
    if Kind.CATEGORICAL in tilt.factors:
        families[Kind.CATEGORICAL] = Categoricals(category_shares(tilt.categorical, kinds)[None])
    return families


def bit_shares(tilt: BinaryTilt) -> Array:
    """Find each column's likeliest share of clean ones, with half a count added either way, by bisection."""
    n_rows, n_columns = tilt.field.shape
    if tilt.exact.all():
        return (tilt.value.sum(axis=0, dtype=np.float64) + 0.5) / (n_rows + 1)
    log_odds = tilt.log_odds(certain=50).astype(np.float32)
    high = np.full(n_columns, logit(1 - 0.5 / (n_rows + 1)))
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        expected_ones = expit(log_odds + middle.astype(np.float32)).sum(axis=0, dtype=np.float64)
        is_too_low = (expected_ones + 0.5) / (n_rows + 1) > expit(middle)
        low = np.where(is_too_low, middle, low)
        high = np.where(is_too_low, high, middle)
    return expit((low + high) / 2)


def category_shares(tilt: CategoricalTilt, kinds: ColumnKinds) -> Array:
    """Find the likeliest (columns, categories) clean shares by EM, with one count spread evenly over each column."""
    sizes = kinds.n_categories[kinds.is_categorical]
    uniform = (np.arange(sizes.max()) < sizes[:, None]) / sizes[:, None]
    weights = np.ascontiguousarray(tilt.weights.swapaxes(0, 1))
    shares = uniform
    for _ in range(1 if tilt.exact.all() else _CATEGORY_STEPS):
        evidence = weights @ shares[:, :, None]
        expected_counts = ((1 / evidence).mT @ weights)[:, 0] * shares
        shares = (expected_counts + uniform) / (len(tilt.weights) + 1)
    return shares


def pooled_bits(tilt: BinaryTilt) -> FiniteMixture:
    """Fit independent bits by a hierarchical model: the columns' shares come from one unknown beta distribution.

    Each share is its posterior mean. With few rows, a share that is low by chance would otherwise have every 1 in its
    column taken for a flip.
    """
    likelihoods = _share_likelihoods(tilt.log_odds())
    means, concentrations = np.meshgrid(_BETA_MEANS, _BETA_CONCENTRATIONS)
    alphas = (means * concentrations).reshape(-1, 1)
    betas = ((1 - means) * concentrations).reshape(-1, 1)
    # The grid is even in log-odds, whose Jacobian takes the usual −1 from each exponent.
    share_priors = softmax(alphas * np.log(_SHARE_GRID) + betas * np.log1p(-_SHARE_GRID), axis=1)

    evidence = likelihoods @ share_priors.T + 1e-300  # (columns, priors)
    log_hyperprior = np.log(means * (1 - means)).ravel()
    hyperposterior = softmax(np.log(evidence).sum(axis=0) + log_hyperprior)
    shares_by_prior = (likelihoods * _SHARE_GRID) @ share_priors.T / evidence
    shares = (shares_by_prior @ hyperposterior).clip(_SHARE_GRID[0], _SHARE_GRID[-1])
    return FiniteMixture(np.ones(1), {Kind.BINARY: Bernoullis(shares[None])}, ColumnKinds.all_binary(len(shares)))


def _share_likelihoods(log_odds: Array) -> Array:
    """Give the (columns, grid) likelihood of each share of ones, over that column's highest."""
    values, value_of_cell = np.unique(log_odds, return_inverse=True)
    column_of_cell = np.indices(log_odds.shape)[1]
    counts = sparse.csr_array((np.ones(log_odds.size), (column_of_cell.ravel(), value_of_cell.ravel())))
    log_likelihoods = counts @ log_weights(_SHARE_GRID, values[:, None])
    return np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))


# Continuous columns.


def _one_gaussian(tilt: ContinuousTilt, diagonal: bool, low_rank: bool) -> Gaussians:
    """Make a family of one component, with the settings that its M-steps will follow."""
    independent = independent_gaussian(tilt)
    squared_units = independent.units**2
    variances = independent.scales**2
    largest_squares = np.max(np.square(tilt.observed - independent.centre), axis=0, where=tilt.seen, initial=0)
    whitening = independent
    if not diagonal:
        whitening = _pairwise_gaussian(tilt, independent)
    return replace(
        Gaussians.of(whitening),
        diagonal=diagonal,
        low_rank=low_rank,
        min_variances=np.minimum(rounding_variances(tilt) / squared_units, variances),
        max_variances=4 * np.maximum(largest_squares / squared_units, variances),
        # Where missing values hide most of what the minor axes show, each step's shrinkage would compound the last's.
        unshrunk=not diagonal and has_costly_missing_values(tilt.variance, tilt.seen),
    )


def rounding_variances(tilt: ContinuousTilt) -> Array:
    """Give the variance that rounding adds to each column of exact whole numbers, and zero for other columns.

    A narrower component would gain likelihood without end, by sitting on one of those numbers.
    """
    variances = np.zeros(tilt.seen.shape[1])
    values = tilt.observed[:_TALLIED_ROWS]
    is_exact = tilt.exact[:_TALLIED_ROWS]
    is_whole = np.all(values == values.round(), axis=0, where=is_exact)
    for column in np.flatnonzero(is_exact.any(axis=0) & is_whole):
        tally = Tally.of(values[is_exact[:, column], column])
        if tally.is_whole and len(tally.values) > 2:
            variances[column] = tally.step**2 / 12
    return variances


def _tie_variances(tilt: ContinuousTilt) -> Array:
    """Give the variance of rounding to the usual gap between a column's distinct exact values."""
    variances = np.zeros(tilt.seen.shape[1])
    is_exact = tilt.exact
    for column, values in enumerate(tilt.observed.T):
        distinct, counts = np.unique(values[is_exact[:, column]], return_counts=True)
        if len(distinct) > 2 and counts.max() > 1:
            variances[column] = np.median(np.repeat(np.diff(distinct), counts[:-1])) ** 2 / 12
    return variances


def independent_gaussian(tilt: ContinuousTilt) -> Whitening:
    """Fit independent columns. A constant column gets a tiny variance, and an empty one the typical column's."""
    counts = np.maximum(tilt.seen.sum(axis=0), 1)
    centre = np.sum(tilt.observed, axis=0, where=tilt.seen) / counts
    variances = np.sum((tilt.observed - centre) ** 2, axis=0, where=tilt.seen) / counts
    variances[variances <= (ROUNDING_SHARE * centre) ** 2] = 0
    noise = np.sum(tilt.cell_variance, axis=0, where=tilt.seen) / counts

    typical_variance = max(np.abs(centre).max(), 1.0) ** 2 * MIN_VARIANCE_SHARE
    if variances.any():
        typical_variance = np.median(variances[variances > 0])
    is_empty = ~tilt.seen.any(axis=0)
    variances[is_empty] = typical_variance
    is_lone = (counts == 1) & ~is_empty  # One value doesn't show that a column is constant. Its size is the only scale.
    variances[is_lone] = np.where(centre == 0, typical_variance, centre**2)[is_lone]
    if not is_empty.all():
        centre[is_empty] = np.median(centre[~is_empty])

    reference = _reference_variances(variances, typical_variance)
    units = np.sqrt(reference)
    if tilt.variance.ndim == 1 and (tilt.variance > 1e-12 * reference).all():
        # In these units the noise is white.
        units = np.sqrt(tilt.variance * np.median(reference / tilt.variance))

    # A variance less its noise is only known to within its standard error, so it is at least half of that.
    half_error = 0.5 * variances * np.sqrt(2 / counts) * (noise > 0)
    clean = np.maximum(np.maximum(variances - noise, half_error), MIN_VARIANCE_SHARE * reference)
    return Whitening(centre, units, np.sqrt(clean) / units)


def _reference_variances(variances: Array, typical_variance: float) -> Array:
    """Give the variance by which to scale each column.

    Many columns that look alike share one, so that a nearly constant pixel isn't blown up.
    """
    varies = variances > 0
    if len(variances) > _MAX_NARROW_COLUMNS and varies.any():
        usual, largest = np.log(np.quantile(variances[varies], [0.6, 1]))
        if largest - usual < np.log(16):
            return np.full_like(variances, typical_variance)
    return np.where(varies, variances, typical_variance)


def _pairwise_gaussian(tilt: ContinuousTilt, independent: Whitening) -> Whitening:
    """Add each pair of columns' covariance, over the rows that have both."""
    rows = np.where(tilt.seen, tilt.observed - independent.centre, 0) / independent.units
    seen = tilt.seen.astype(np.float32)
    covariance = parallel.matmul(rows.T, rows) / np.maximum(parallel.matmul(seen.T, seen), 1)
    np.fill_diagonal(covariance, independent.scales**2)
    variances, axes = principal_axes(covariance)
    # A negative variance shows how rough the estimate is. The other two floors keep it invertible.
    floor = max(-0.3 * variances[-1], 1e-3 * float(independent.scales.min()) ** 2, 1e-10 * variances[0])
    return replace(independent, scales=np.sqrt(np.maximum(variances, floor)), axes=axes)


def principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Give a covariance's eigenvalues, the largest first, and its eigenvectors as rows."""
    variances, vectors = np.linalg.eigh(covariance)
    return variances[::-1], np.ascontiguousarray(vectors[:, ::-1].T)
