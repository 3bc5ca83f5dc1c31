"""Estimating the noise that a model's samples have and clean rows lack, which is the one to denoise the model under."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from debolt.channels import ByColumn, Channel, Flip, Gaussian, Hamming
from debolt.core.kinds import ColumnKinds
from debolt.priors.learning.folds import is_ahead
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream
from debolt.tasks.model_denoising.flip_rates import estimate_flip_rates
from debolt.tasks.model_denoising.sketch import Sketch, shrunk_covariance
from debolt.tasks.model_denoising.widening import GaussianWidening, NoiseShares

_MIN_NOISE_SHARE = 0.005  # Of the samples' variance on an axis, so that the noise has a density.
_MAX_SCORED_ROWS = 2000  # They set only two numbers, and more would be slower.
_ERRORS = (0.003, 0.03, 0.1, 0.3)  # The teacher's least relative errors that are tried. Between them the score is flat.
# Sizes are tried from one that leaves nearly every axis as it is, to one that is too much for most of them.
_SMALLEST_SHARE = 0.02
_LARGEST_SHARE = 2.0
_SIZES = 24


class Form(Enum):
    """The forms of a Gaussian noise, from the simplest."""

    WHITE = auto()
    BY_COLUMN = auto()
    CORRELATED = auto()  # What all the samples have and all the rows lack.
    LOCAL = auto()  # The same within clusters, which shows a noise that is faint beside the distances between them.


@dataclass(frozen=True)
class GaussianExcess:
    """An estimate of the noise on the continuous columns.

    Attributes
    ----------
    covariance : array of shape (columns, columns)
    error : float
        The teacher's relative error, which is to be allowed for.
    sketch : Sketch
        The one that it was estimated for.
    is_correlated : bool
    """

    covariance: Array
    error: float
    sketch: Sketch
    is_correlated: bool = False


@dataclass(frozen=True)
class ColumnNoise:
    """An estimate of each column's noise: Gaussian on the continuous columns, and flips on the discrete ones.

    Attributes
    ----------
    kinds : ColumnKinds
    std : array of shape (continuous columns,)
    up, down : arrays of shape (discrete columns,)
        As for `Flip`.
    """

    kinds: ColumnKinds
    std: Array
    up: Array
    down: Array

    @classmethod
    def of(cls, gaussian: GaussianExcess, samples: Array, rows: Array, kinds: ColumnKinds) -> "ColumnNoise":
        """Take the continuous columns' noise as it is, and estimate the discrete ones' flip rates."""
        std = np.sqrt(gaussian.covariance.diagonal())
        discrete = kinds.is_discrete
        if not discrete.any():
            return cls(kinds, std, np.empty(0), np.empty(0))
        up, down = estimate_flip_rates(samples[:, discrete], rows[:, discrete], kinds[discrete])
        return cls(kinds, std, up, down)

    @property
    def is_zero(self) -> bool:
        """Whether there is nothing to remove."""
        return not (self.std.any() or self.up.any() or self.down.any())

    @property
    def channel(self) -> Channel:
        """The noise on all the columns."""
        if self.kinds.is_continuous.all():
            return Gaussian(self.std)
        flips = Flip(self.up, self.down)
        if self.kinds.is_discrete.all():
            return flips
        continuous = tuple(np.flatnonzero(self.kinds.is_continuous).tolist())
        discrete = tuple(np.flatnonzero(self.kinds.is_discrete).tolist())
        return ByColumn({continuous: Gaussian(self.std), discrete: flips})

    @property
    def beta(self) -> float:
        """The β that matches the mean variance of the Gaussian noise or, if there is none, the mean flip rate."""
        if self.std.any():
            return 0.5 / float(np.mean(np.square(self.std)))
        mean_rate = float(np.mean([self.up, self.down]))
        return Hamming().beta_for(max(mean_rate, 1e-12), self.kinds[self.kinds.is_discrete])


def gaussian_excess(sketch: Sketch, rows: Array, may_be_correlated: bool) -> GaussianExcess:
    """Estimate the noise without which the sketch's Gaussians give clean rows the highest likelihood.

    Each form is estimated from half of the rows. The other half set its size and the teacher's error, and choose the
    simplest form that no other is significantly ahead of. All of that is in closed form, so no model is fitted.
    """
    n_columns = np.sum(sketch.kinds.is_continuous)
    nothing = GaussianExcess(np.zeros((n_columns, n_columns)), 0.0, sketch)
    if not n_columns:
        return nothing
    forms = [Form.WHITE, Form.BY_COLUMN]
    if may_be_correlated:
        forms.append(Form.CORRELATED)
    if may_be_correlated and len(sketch.clusters) > 1:
        forms.append(Form.LOCAL)

    scored = rows[1::2][:_MAX_SCORED_ROWS, sketch.kinds.is_continuous]
    best = None
    for form in forms:
        scorer = _Scorer(GaussianWidening(sketch, _covariance(form, sketch, rows[::2])), scored)
        trials = [scorer.best_size(form, error) for error in _ERRORS]
        trial = max(trials, key=lambda trial: trial.gains.mean())
        if best is None or is_ahead(trial.gains, best.gains):
            best = trial
    if best is None or not is_ahead(best.gains, np.zeros(len(scored))):
        return nothing
    covariance = _covariance(best.form, sketch, rows)
    if best.form is Form.CORRELATED and len(sketch.clusters) == 1:
        # What this leaves is the clean rows' own covariance, whatever the teacher's error.
        return GaussianExcess(covariance, 0.0, sketch, is_correlated=True)
    is_correlated = best.form in (Form.CORRELATED, Form.LOCAL)
    return GaussianExcess(best.size * covariance, best.error, sketch, is_correlated)


def excess_covariance(sample_covariance: Array, rows: Array, stream: Stream) -> Array:
    """Estimate the covariance of a Gaussian noise from two moments.

    The samples' and the clean rows' covariances are diagonalised together. On each of those axes the noise is the
    samples' excess variance, or next to nothing.
    """
    clean_shares, axes = eigh(shrunk_covariance(rows, stream), sample_covariance)
    noise_shares = np.clip(1 - clean_shares, _MIN_NOISE_SHARE, 1 - 1e-9)
    loading = matmul(sample_covariance, axes)
    return matmul(loading * noise_shares, loading.T)


def _covariance(form: Form, sketch: Sketch, rows: Array) -> Array:
    """Estimate a noise's covariance of this form, but for its size."""
    continuous = sketch.kinds.is_continuous
    if form is Form.WHITE:
        return np.eye(np.sum(continuous))
    stream = sketch.stream["excess"]
    clean = rows[:, continuous].astype(np.float64)
    if form is Form.CORRELATED and len(sketch.clusters) == 1:
        # The noise will come off this very estimate. Off another, it could leave less than nothing.
        return excess_covariance(sketch.clusters[0].covariance, clean, stream)
    samples = sketch.samples[:, continuous].astype(np.float64, copy=False)
    if form is not Form.CORRELATED:
        means = np.tile(samples.mean(axis=0), (len(sketch.mixture.weights), 1))
        for cluster in sketch.clusters:
            means[sketch.components[cluster.members[0]]] = cluster.mean
        samples -= means[sketch.components]
        clean -= means[sketch.components_of(rows)]
    if form is not Form.BY_COLUMN:
        return excess_covariance(shrunk_covariance(samples, stream), clean, stream)
    variances = sum(cluster.weight * cluster.covariance.diagonal() for cluster in sketch.clusters)
    excess = samples.var(axis=0) - clean.var(axis=0, ddof=1)
    return np.diag(np.maximum(excess, _MIN_NOISE_SHARE * variances))


@dataclass(frozen=True)
class _Trial:
    """A noise's form and size, the teacher's error, and the log-likelihood that each clean row gains under them."""

    form: Form
    size: float
    error: float
    gains: Array


class _Scorer:
    """Scores clean rows under the clusters' Gaussians, less any multiple of one noise."""

    def __init__(self, widening: GaussianWidening, rows: Array) -> None:
        self._unit = widening.noise_shares
        squares = []
        log_determinants = []
        for cluster, axes in zip(widening.sketch.clusters, widening.axes, strict=True):
            squares.append(np.square(matmul(rows - cluster.mean, axes.projection)))
            log_determinants.append(np.linalg.slogdet(axes.projection).logabsdet)
        self._squares = np.array(squares)
        self._log_weights = np.log(self._unit.weights) + log_determinants
        self._scores_before = self._scores(np.ones_like(self._unit.shares))

    def best_size(self, form: Form, min_error: float) -> _Trial:
        """Find the likeliest size on a grid, and refine it between its neighbours."""

        def trial(log_size: float) -> _Trial:
            size = float(np.exp(log_size))
            shares = NoiseShares(size * self._unit.shares, self._unit.weights)
            error = max(min_error, shares.error(min_error))
            return _Trial(form, size, error, self._scores(shares.clean_shares(error)) - self._scores_before)

        def loss(log_size: float) -> float:
            return -trial(log_size).gains.mean()

        typical, high = np.quantile(self._unit.shares, [0.5, 0.95]).clip(1e-300)
        smallest = np.log(_SMALLEST_SHARE / high)
        largest = np.log(_LARGEST_SHARE / typical)
        grid, step = np.linspace(smallest, largest, _SIZES, retstep=True)
        start = min(grid, key=loss)
        refined = minimize_scalar(loss, bounds=(start - step, start + step), options={"xatol": _ERRORS[0]})
        return trial(min(start, refined.x, key=loss))

    def _scores(self, variances: Array) -> Array:
        """Give each row's log-likelihood, up to a constant, under these (clusters, axes) variances."""
        distances = (self._squares @ (1 / variances)[:, :, None])[:, :, 0]
        log_heights = self._log_weights - np.log(variances).sum(axis=1) / 2
        return logsumexp(log_heights[:, None] - distances / 2, axis=0)
