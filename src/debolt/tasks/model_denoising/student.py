"""Fitting new models to a trained model's samples, as though those were noisy."""

import copy
from functools import cached_property
from typing import Self, cast

import numpy as np

from debolt.channels import Channel, Distortion, Gaussian, Hamming, SquaredError, observe
from debolt.core.moments import Moments
from debolt.io.encoding import observe_codes
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream
from debolt.tasks.capabilities import ChoosesCovariance, Embeddable, HasHiddenUnits, StartsWarm, TakesSteps
from debolt.tasks.model_denoising.excess import ColumnNoise, Covariances, excess_by_column, excess_covariance

# Samples cost only time and memory, so by default there are as many as fill this many cells, within these limits.
_SAMPLE_CELLS = 3e7
_MIN_SAMPLES = 5000
_MAX_SAMPLES = 100_000
# A mean distortion is taken over this many cells, or this many rows if that is more. More would be slower.
_DISTORTION_CELLS = 400_000
_MIN_DISTORTION_ROWS = 200
_TRIAL_STEPS = 800  # A trial only has to bring β near enough for full fits to finish the search.
_FINISHING_STEPS = 2000  # A fit that starts nearly right has only the hidden units left to learn.
_WIDE_COLUMNS = 64  # With more, the two moments all but settle the distortion.
_LEARNT_AXES = 128  # Past these the noise drowns all that isn't Gaussian, and a fit would only learn sampling error.
_FAINT_SHARE = 0.05  # A noise with no more of the variance on any axis isn't worth a fit.


class Student:
    """One set of a model's samples, and an estimator of the same kind to fit to them.

    Parameters
    ----------
    model : PriorEstimator
        The fitted model to denoise.
    covariance, n_samples
        As for `denoise_model`.
    seed : int
    options : dict
        Further parameters of the new estimator.

    Attributes
    ----------
    samples : array of shape (n_samples, columns)
        Flat rows, in which categories are codes.
    template : PriorEstimator
        It is copied for each fit.
    kinds : ColumnKinds
    """

    def __init__(
        self, model: PriorEstimator, covariance: str, n_samples: int | None, seed: int, options: dict[str, object]
    ) -> None:
        self.model = model
        self.seed = seed
        self.kinds = model.schema_.kinds
        self._options = {"random_state": seed, **options}
        self.template: PriorEstimator = model.student(covariance).set_params(**self._options)
        if n_samples is None:
            n_samples = int(np.clip(_SAMPLE_CELLS / model.n_features_in_, _MIN_SAMPLES, _MAX_SAMPLES))
        self.samples = model.sample_codes(positive_integer(n_samples, "n_samples"), seed)

    def varied(self, covariance: str, **options: object) -> Self:
        """Give a student with the same samples, and other parameters for its estimator."""
        other = copy.copy(self)
        other.template = self.model.student(covariance).set_params(**(self._options | options))
        return other

    @property
    def has_one_distortion(self) -> bool:
        """Whether the columns are all discrete or all continuous, so that one distortion suits them."""
        return bool(self.kinds.is_discrete.all() or self.kinds.is_continuous.all())

    @property
    def distortion(self) -> Distortion:
        """Hamming distortion for discrete columns, and squared error for continuous ones."""
        if not self.has_one_distortion:
            raise InputError(
                "no one β suits a model with both continuous and discrete columns: give each column's noise"
            )
        if self.kinds.is_discrete.all():
            return Hamming()
        return SquaredError()

    @cached_property
    def max_distortion(self) -> float:
        """The samples' mean distortion a row as β → 0."""
        return self.distortion.largest(self.samples, self.kinds)

    @property
    def starts_nearly_right(self) -> bool:
        """Whether the rows are wide, and a fit starts from a Gaussian with the right mean and covariance."""
        if not isinstance(self.template, HasHiddenUnits) or self.template.warm_start:
            return False
        return self.template.covariance == "full" and len(self.kinds) > _WIDE_COLUMNS

    def fit(self, channel: Channel, is_trial: bool = False) -> PriorEstimator:
        """Fit a new model to the samples, seen through this channel. A trial is a short fit."""
        estimator = copy.copy(self.template).set_params(noise=channel)
        if is_trial and self.starts_nearly_right:
            estimator.set_params(hidden=(1,), n_steps=1)
        elif is_trial and isinstance(estimator, TakesSteps):
            estimator.n_steps = _TRIAL_STEPS
        schema = self.model.schema_
        estimator.fit_observations(observe_codes(self.samples, schema, channel), schema)
        if isinstance(estimator, StartsWarm):
            estimator.warm_start = False  # If its user fits it again, that starts afresh.
        return estimator

    def fit_at_beta(self, beta: float, is_trial: bool = False) -> PriorEstimator:
        """Fit a new model under the distortion at this slope. It remembers the noise that the slope stands for."""
        channel = self.distortion.with_beta(beta)
        noise = channel.as_noise(self.kinds)
        estimator = self.fit(channel, is_trial)
        estimator.adopt(estimator.prior_, estimator.schema_, estimator.seed_, noise, estimator.fences_)
        return estimator.set_params(noise=noise)

    def fit_under_excess(self, clean: Array) -> tuple[PriorEstimator, ColumnNoise]:
        """Fit a new model under the noise that the samples have and these rows lack. Give that noise too."""
        if not self._can_learn_correlated_noise:
            noise = excess_by_column(self.samples, clean, self.kinds)
            return self.fit(noise.channel), noise
        covariances = excess_covariance(self.samples, clean, Stream(self.seed)["excess"])
        if covariances.largest_share < _FAINT_SHARE:
            return self.model, ColumnNoise.gaussian(np.zeros(len(self.kinds)))
        noise = ColumnNoise.gaussian(np.sqrt(covariances.noise.diagonal()))
        return self._fit_whitened(covariances, noise.channel), noise

    def mean_distortion(self, estimator: PriorEstimator, channel: Channel) -> float:
        """Give the mean distortion a row, from samples to their posterior draws. It is NaN for mixed columns."""
        if not self.has_one_distortion:
            return np.nan
        rows = self.samples[: max(_MIN_DISTORTION_ROWS, _DISTORTION_CELLS // len(self.kinds))]
        batches = estimator.posteriors(observe(rows, channel, self.kinds), with_variance=True)
        posterior = Moments.joined([moments for _, moments in batches])
        return float(self.distortion.distortion(rows, self.kinds, posterior).mean())

    @property
    def _can_learn_correlated_noise(self) -> bool:
        if isinstance(self.template, ChoosesCovariance) and self.template.covariance == "diagonal":
            return False
        return bool(self.kinds.is_continuous.all()) and issubclass(self.template.prior_type, Embeddable)

    def _fit_whitened(self, covariances: Covariances, remembered_noise: Channel) -> PriorEstimator:
        """Fit under a correlated noise, on axes that make it white, where it is squared error at one β.

        Only the clean rows' leading axes are learnt. On the others the new model is Gaussian.
        """
        variances, axes = np.linalg.eigh(covariances.clean)
        variances = variances[::-1]
        leading_axes, minor_axes = np.split(axes[:, ::-1], [_LEARNT_AXES], axis=1)
        noise_root = np.linalg.cholesky(leading_axes.T @ covariances.noise @ leading_axes)
        centre = self.samples.mean(axis=0)
        whitened = matmul(self.samples - centre, leading_axes @ np.linalg.inv(noise_root).T)

        estimator = copy.copy(self.template).set_params(noise=Gaussian(1.0))
        estimator.visible = "gaussian"
        if self.starts_nearly_right and is_auto(estimator.n_steps):
            estimator.set_params(n_steps=_FINISHING_STEPS)
        estimator.fit(whitened)

        minor_stds = np.sqrt(variances[_LEARNT_AXES:].clip(1e-12 * variances[0]))
        loading = (leading_axes @ noise_root).T
        prior = cast(Embeddable, estimator.prior_).embedded(centre, loading, (minor_axes * minor_stds).T)
        estimator.adopt(prior, self.model.schema_, estimator.seed_, remembered_noise, self.model.fences_)
        return estimator.set_params(noise=remembered_noise)
