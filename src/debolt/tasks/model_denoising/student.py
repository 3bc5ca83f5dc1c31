"""Fitting new models to a trained model's samples, as though those were noisy."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from debolt.channels import Channel, Distortion, Exact, Gaussian, Hamming, SquaredError, observe
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.io.encoding import observe_codes
from debolt.priors.codes.recoded import inner_and_code, recoded, scales_of
from debolt.priors.codes.rescaling import Rescaling
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning import screening
from debolt.priors.mixture.estimator import Mixture
from debolt.priors.table.strings import StringTable
from debolt.runtime.arguments import is_auto
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream
from debolt.selection.fitting import Settings, fit_rows
from debolt.tasks.capabilities import ChoosesCovariance, Embeddable, HasHiddenUnits, StartsWarm, TakesSteps
from debolt.tasks.model_denoising.excess import ColumnNoise, GaussianExcess, gaussian_excess
from debolt.tasks.model_denoising.sketch import Sketch
from debolt.tasks.model_denoising.teacher import Teacher, is_small_machine
from debolt.tasks.model_denoising.widening import GaussianWidening, widenings

# A mean distortion is taken over this many cells, or this many rows if that is more. More would be slower.
_DISTORTION_CELLS = 400_000
_MIN_DISTORTION_ROWS = 200
_TRIAL_STEPS = 800  # A trial only has to bring β near enough for full fits to finish the search.
_FINISHING_STEPS = 2000  # A fit that starts nearly right has only the hidden units left to learn.
_FINE_TUNING_BUDGET = 20_000  # Fine-tuning takes a twentieth of these steps.
_WIDE_COLUMNS = 64  # With more, the two moments all but settle the distortion.
_LEARNT_AXES = 128  # Past these the noise drowns all that isn't Gaussian, and a fit would only learn sampling error.
_QUICK_PRIORS = ("mixture", "factor", "table", "boltzmann")  # They have quick or short fits, which a search can repeat.


class Student:
    """A teacher's samples, and an estimator to fit to them.

    Parameters
    ----------
    teacher : Teacher
    template : PriorEstimator or None
        It is copied for each fit. With None, the prior is chosen as it is for data.
    seed : int
    n_jobs : int or None
        For a prior that is chosen.

    Attributes
    ----------
    samples : array of shape (n_samples, columns)
    kinds : ColumnKinds
    sketch : Sketch
    is_of_same_kind : bool
        Whether the template is the teacher's own `student`.
    """

    def __init__(self, teacher: Teacher, template: PriorEstimator | None, seed: int, n_jobs: int | None = None) -> None:
        self.teacher = teacher
        self.template = template
        self.seed = seed
        self.n_jobs = n_jobs
        self.samples = teacher.samples
        self.kinds = teacher.schema.kinds
        self.sketch = Sketch(teacher, Stream(seed)["sketch"])
        self.is_of_same_kind = False

    @classmethod
    def of_same_kind(cls, teacher: Teacher, covariance: str, seed: int, **options: object) -> Self:
        """Make a student like a teacher that is debolt's own, with these further parameters."""
        assert teacher.model is not None
        template = teacher.model.student(covariance).set_params(**({"random_state": seed} | options))
        student = cls(teacher, template, seed)
        student.is_of_same_kind = True
        return student

    @cached_property
    def for_search(self) -> Self:
        """The student that a search fits again and again: this one if that is quick, and otherwise a mixture."""
        if self.is_of_same_kind and self.template is not None and self.template.name in _QUICK_PRIORS:
            return self
        return self._with_template(Mixture(len(self.sketch.clusters), random_state=self.seed, n_jobs=self.n_jobs))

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
        is_wide = len(self.kinds) > _WIDE_COLUMNS and bool(self.kinds.is_continuous.all())
        return is_wide and self.template.covariance == "full"

    def observed(self, rows: Array, channel: Channel) -> Observations:
        """Take flat rows of codes as seen through a channel."""
        return observe_codes(rows, self.teacher.schema, channel)

    def fit_under_noise(self, channel: Channel) -> tuple[PriorEstimator, float | None]:
        """Fit a new model under a noise, allowing for the teacher's own error. Give that error too, if estimated."""
        samples = self.samples.copy()
        errors = []
        for widening in widenings(self.sketch.under(channel), self.observed(samples, channel)):
            errors.append(widening.noise_shares.error())
            widening.widen(samples)
        return self._fit(samples, channel), max(errors, default=None)

    def fit_at_beta(self, beta: float, is_trial: bool = False) -> PriorEstimator:
        """Fit a new model under the distortion at this slope. It remembers the noise that the slope stands for.

        A trial is a short fit. The samples are taken as they are, since a distortion may be meant to remove detail.
        """
        channel = self.distortion.with_beta(beta)
        noise = channel.as_noise(self.kinds)
        estimator = self._fit(self.samples, channel, is_trial)
        estimator.adopt(estimator.prior_, estimator.schema_, estimator.seed_, noise, estimator.outlier_bounds_)
        return estimator.set_params(noise=noise)

    def excess_over(self, clean: Array) -> tuple[ColumnNoise, GaussianExcess]:
        """Estimate the noise that the samples have and these rows lack, as far as this student can learn under it."""
        gaussian = gaussian_excess(self.sketch, clean, self._can_learn_correlated_noise)
        noise = ColumnNoise.of(gaussian, self.samples, clean, self.kinds)
        sketch = self.sketch.under(noise.channel)
        if sketch is self.sketch or noise.is_zero or gaussian.is_correlated:
            return noise, gaussian
        gaussian = gaussian_excess(sketch, clean, self._can_learn_correlated_noise)
        return replace(noise, std=np.sqrt(gaussian.covariance.diagonal())), gaussian

    def fit_under_excess(self, noise: ColumnNoise, gaussian: GaussianExcess) -> PriorEstimator:
        """Fit a new model under a noise from `excess_over`."""
        if noise.is_zero:
            return self._fit(self.samples, Exact())
        if self._can_learn_correlated_noise and self.template is not None:
            return self._fit_whitened(gaussian, noise.channel)
        if gaussian.is_correlated:
            mixture = self._with_template(Mixture(random_state=self.seed, n_jobs=self.n_jobs))
            return mixture.fit_under_excess(noise, gaussian)
        samples = self.samples.copy()
        for widening in widenings(gaussian.sketch, self.observed(samples, noise.channel)):
            if isinstance(widening, GaussianWidening):
                widening.widen(samples, gaussian.error)
            else:
                widening.widen(samples)
        return self._fit(samples, noise.channel)

    def mean_distortion(self, estimator: PriorEstimator, channel: Channel) -> float:
        """Give the mean distortion a row, from samples to their posterior draws. It is NaN for mixed columns."""
        if not self.has_one_distortion:
            return np.nan
        rows = self.samples[: max(_MIN_DISTORTION_ROWS, _DISTORTION_CELLS // len(self.kinds))]
        batches = estimator.posteriors(observe(rows, channel, self.kinds), with_variance=True)
        posterior = Moments.joined([moments for _, moments in batches])
        return float(self.distortion.distortion(rows, self.kinds, posterior).mean())

    def _with_template(self, template: PriorEstimator) -> Self:
        other = copy.copy(self)
        other.template = template
        other.is_of_same_kind = False
        return other

    def _fit(self, samples: Array, channel: Channel, is_trial: bool = False) -> PriorEstimator:
        """Fit a new model to samples that are seen through this channel."""
        data = self.observed(samples, channel)
        schema = self.teacher.schema
        if self.template is None:
            return fit_rows(data, schema, Settings(None, self.seed, self.n_jobs)).model
        estimator = self._new_estimator(channel, is_trial)
        if self._learns_scales:
            code = Rescaling.learnt(data)
            prior = estimator.learn(data.recoded(code), self._stream)
            self._adopt(estimator, recoded(prior, code), data)
        elif self._is_short_fit and isinstance(estimator, HasHiddenUnits) and estimator.warm_start:
            self._fine_tune(estimator, data)
        else:
            estimator.fit_observations(data, schema)
        if isinstance(estimator, StartsWarm):
            estimator.warm_start = False  # If its user fits it again, that starts afresh.
        if self.teacher.model is not None:
            estimator.prior_ = _with_room_for_new_strings(estimator.prior_, self.teacher.model.prior_)
        return estimator

    def _new_estimator(self, channel: Channel, is_trial: bool = False) -> PriorEstimator:
        """Copy the template, with no more steps than this fit needs."""
        assert self.template is not None
        estimator = copy.copy(self.template).set_params(noise=channel)
        if is_trial and self.starts_nearly_right:
            estimator.set_params(hidden=(1,), n_steps=1)
        elif is_trial and isinstance(estimator, TakesSteps):
            estimator.n_steps = _TRIAL_STEPS
        elif self._is_short_fit:
            estimator.set_params(n_steps=_FINISHING_STEPS)
        return estimator

    def _fine_tune(self, estimator: PriorEstimator, data: Observations) -> None:
        """Go on from the teacher's weights. A whole fit of a small machine spends most of its time on its history."""
        machine, code = inner_and_code(estimator.prior_)
        estimator.set_params(n_steps=_FINE_TUNING_BUDGET)
        tuned = estimator.learn_more(machine, data.recoded(code), self._stream)
        self._adopt(estimator, recoded(tuned, code), data)
        estimator.set_params(n_steps="auto")
        estimator.history_ = []

    def _adopt(self, estimator: PriorEstimator, prior: Prior, data: Observations) -> None:
        outlier_bounds = screening.outlier_bounds_of(data, scales_of(prior))
        estimator.adopt(prior, self.teacher.schema, self.seed, data.channel, outlier_bounds)

    @property
    def _stream(self) -> Stream:
        return Stream(self.seed)["fit"]

    @property
    def _is_short_fit(self) -> bool:
        """Whether it is a small machine like its teacher, whose steps weren't given."""
        has_default_steps = isinstance(self.template, TakesSteps) and is_auto(self.template.n_steps)
        return self.is_of_same_kind and has_default_steps and is_small_machine(self.teacher.model)

    @property
    def _learns_scales(self) -> bool:
        """Whether it is like a teacher whose skewed columns have scales of their own, and so needs some too."""
        model = self.teacher.model
        return self.is_of_same_kind and model is not None and scales_of(model.prior_) is not None

    @property
    def _can_learn_correlated_noise(self) -> bool:
        if not self.kinds.is_continuous.all() or self._learns_scales:
            return False
        if self.template is None:
            return True
        if isinstance(self.template, ChoosesCovariance) and self.template.covariance == "diagonal":
            return False
        return issubclass(self.template.prior_type, Embeddable)

    def _fit_whitened(self, noise: GaussianExcess, remembered_noise: Channel) -> PriorEstimator:
        """Fit under a correlated noise, on axes that make it white, where it is squared error at one β.

        Only the clean rows' leading axes are learnt. On the others the new model is Gaussian.
        """
        widening = GaussianWidening(noise.sketch, noise.covariance)
        centre = self.samples.mean(axis=0, dtype=np.float64)
        centred = self.samples - centre
        widening.widen(centred, noise.error)
        variances, axes = np.linalg.eigh(widening.clean_covariance(noise.error))
        variances = variances[::-1]
        leading_axes, minor_axes = np.split(axes[:, ::-1], [_LEARNT_AXES], axis=1)
        noise_root = np.linalg.cholesky(leading_axes.T @ noise.covariance @ leading_axes)
        whitened = matmul(centred, leading_axes @ np.linalg.inv(noise_root).T)

        estimator = self._new_estimator(Gaussian(1.0))
        estimator.visible = "gaussian"
        if self.starts_nearly_right and is_auto(estimator.n_steps):
            estimator.set_params(n_steps=_FINISHING_STEPS)
        estimator.fit(whitened)

        minor_stds = np.sqrt(variances[_LEARNT_AXES:].clip(1e-12 * variances[0]))
        loading = (leading_axes @ noise_root).T
        minor_loading = (minor_axes * minor_stds).T
        prior = cast(Embeddable, estimator.prior_).embedded(centre, loading, minor_loading)
        outlier_bounds = screening.outlier_bounds_of(self.observed(self.samples, remembered_noise))
        estimator.adopt(prior, self.teacher.schema, estimator.seed_, remembered_noise, outlier_bounds)
        return estimator.set_params(noise=remembered_noise)


def _with_room_for_new_strings(student: Prior, teacher: Prior) -> Prior:
    """Give a table its teacher's probability of a string that isn't listed. More samples don't make those rarer."""
    if not (isinstance(student, StringTable) and isinstance(teacher, StringTable)):
        return student
    unlisted = max(student.weights[-1], teacher.weights[-1])
    listed = student.weights[:-1] / student.weights[:-1].sum()
    return replace(student, weights=np.append((1 - unlisted) * listed, unlisted))
