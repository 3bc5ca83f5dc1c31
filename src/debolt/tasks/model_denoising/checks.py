"""Checking a denoised model against its teacher: on clean rows if there are any, and otherwise on samples."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from debolt.channels import Channel, Exact
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.queries import Likelihood, likelihood
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.tasks.measures import MAX_TEST_ROWS, frechet_distance, two_sample_accuracy
from debolt.tasks.model_denoising.student import Student

LIKELIHOOD = "log-likelihood"
FRECHET = "Fréchet distance"
ACCURACY = "two-sample accuracy"
GAIN = "log-likelihood of the new model's samples"

# A check only has to say which of two models is better. More of any of these would be slower.
_MAX_SCORED_ROWS = 500
_SCORING_EFFORT = 0.02
_FRECHET_RESAMPLES = 6
_FRECHET_CELLS = 4e6
_MIN_FRECHET_SAMPLES = 1000
_MAX_FRECHET_SAMPLES = 20_000
_CONFIDENCE = 0.97  # One-sided. A higher one would more often keep a model that denoising does improve.
_MIN_CLASSIFIED_ROWS = 100  # With fewer, a cross-validated accuracy varies far more than a binomial does.
_PLAIN_ACCURACY = 0.6  # Any student differs a little from its teacher. A classifier that does better sees a failure.


@dataclass(frozen=True)
class Measure:
    """One figure, for the model as it was and for the denoised one.

    Attributes
    ----------
    before, after : float
    margin : float
        The change that sampling error could explain.
    has_bound : bool
        Whether either figure is only a lower bound.
    """

    before: float
    after: float
    margin: float
    has_bound: bool = False

    @property
    def rose(self) -> bool:
        """Whether it rose significantly."""
        return self.after - self.before > self.margin

    @property
    def fell(self) -> bool:
        """Whether it fell significantly."""
        return self.before - self.after > self.margin


@dataclass
class ModelCheck:
    """What was checked, kept as a denoised model's `check_`.

    Attributes
    ----------
    on_clean_rows : bool
        If not, the rows were the old model's held-out samples, and the new model was seen through the noise.
    n_rows : int
    measures : dict of Measure, by name
        Those that the models allow.
    has_stand_in : bool
        Whether the likelihoods before are those of a mixture of the samples, since the model isn't debolt's.
    teacher_error : float or None
        The old model's relative error, which was allowed for.
    is_kept : bool
        Whether the result is the old model, since denoising didn't improve it.
    warnings : list of str
        The reasons to think that the result is worse than the old model.
    """

    on_clean_rows: bool
    n_rows: int
    measures: dict[str, Measure]
    has_stand_in: bool
    teacher_error: float | None = None
    is_kept: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def is_improved(self) -> bool:
        """Whether clean rows show an improvement.

        Their likelihood must rise, it or the Fréchet distance must improve significantly, and no measure may get
        significantly worse.
        """
        if not self.on_clean_rows or self.worsened:
            return False
        is_nearer = self.measures[FRECHET].fell
        if LIKELIHOOD not in self.measures:
            return is_nearer
        scores = self.measures[LIKELIHOOD]
        return scores.rose or (is_nearer and scores.after > scores.before)

    @property
    def worsened(self) -> list[str]:
        """The names of the measures that got significantly worse."""
        names = []
        for name, measure in self.measures.items():
            is_worse = measure.rose if name in (FRECHET, ACCURACY) else measure.fell
            if is_worse:
                names.append(name)
        return names


def check_on_clean_rows(student: Student, denoised: PriorEstimator, clean: Array) -> ModelCheck:
    """Compare the teacher and the denoised model on clean rows that neither has seen."""
    stream = Stream(student.seed)["check"]
    measures = {}
    scored = student.observed(clean[:_MAX_SCORED_ROWS], Exact())
    before = _likelihood(_teacher_prior(student), scored, stream)
    after = _likelihood(denoised.running_prior, scored, stream)
    if before is not None and after is not None:
        measures[LIKELIHOOD] = _likelihoods(before, after)

    n_samples = int(np.clip(_FRECHET_CELLS / len(student.kinds), _MIN_FRECHET_SAMPLES, _MAX_FRECHET_SAMPLES))
    old = _one_hot(student.samples[:n_samples], student.kinds)
    new = _one_hot(denoised.sample_codes(len(old), student.seed), student.kinds)
    real = _one_hot(clean, student.kinds)
    measures[FRECHET] = _frechet_distances(old, new, real, stream)
    if min(len(real), len(old)) >= _MIN_CLASSIFIED_ROWS:
        measures[ACCURACY] = _accuracies(old, new, real)
    return ModelCheck(
        on_clean_rows=True, n_rows=len(clean), measures=measures, has_stand_in=student.teacher.model is None
    )


def check_on_samples(student: Student, denoised: PriorEstimator, noise: Channel) -> ModelCheck:
    """Check that the denoised model, with the noise put back, is like the teacher.

    That can't show that the noise is the teacher's error. It does show a student that is too simple, or a noise that
    the teacher can't have. The likelihood that is lost so is set against what clean rows would gain if they were like
    the student's samples.
    """
    stream = Stream(student.seed)["check"]
    held_out = student.teacher.held_out
    new_samples = denoised.sample_codes(len(held_out), student.seed)
    old_rows = student.observed(held_out, Exact())
    new_rows = student.observed(new_samples, Exact())
    noisy_rows = student.observed(held_out, noise)
    check = ModelCheck(
        on_clean_rows=False, n_rows=len(held_out), measures={}, has_stand_in=student.teacher.model is None
    )

    for name, teacher_rows, student_rows in ((LIKELIHOOD, old_rows, noisy_rows), (GAIN, new_rows, new_rows)):
        before = _likelihood(_teacher_prior(student), teacher_rows, stream)
        after = _likelihood(denoised.running_prior, student_rows, stream)
        if before is None or after is None:
            break
        check.measures[name] = _likelihoods(before, after)
    if GAIN in check.measures:
        fit = check.measures[LIKELIHOOD]
        gain = check.measures[GAIN]
        loss = fit.before - fit.after
        if fit.fell and loss > gain.after - gain.before:
            check.warnings.append(
                f"with the noise put back it is {loss:.3g} nats a row behind the old model, "
                "which is more than denoising could gain"
            )

    renoised = _with_noise(new_samples, noisy_rows, stream)
    if renoised is not None and min(len(held_out), len(student.samples)) >= _MIN_CLASSIFIED_ROWS:
        old = _one_hot(student.samples[: len(held_out)], student.kinds)
        new = _one_hot(renoised, student.kinds)
        accuracy = _accuracies(old, new, real=_one_hot(held_out, student.kinds))
        check.measures[ACCURACY] = accuracy
        if accuracy.rose and accuracy.after > _PLAIN_ACCURACY:
            check.warnings.append(
                f"with the noise put back, a classifier tells {accuracy.after:.0%} of its samples from the old model's"
            )
    return check


def _teacher_prior(student: Student) -> Prior | None:
    """Give the teacher's prior or, if it isn't debolt's, a mixture of its samples to stand in for it."""
    if student.teacher.model is not None:
        return student.teacher.model.running_prior
    if student.sketch.is_affordable:
        return student.sketch.mixture
    return None


def _with_noise(rows: Array, like: Observations, stream: Stream) -> Array | None:
    try:
        return like.channel.draw(rows, like.kinds, stream["noise"].generator())
    except InputError:  # A noise needn't be one that can be drawn.
        return None


def _likelihood(prior: Prior | None, rows: Observations, stream: Stream) -> Likelihood | None:
    if prior is None:
        return None
    try:
        return likelihood(prior, rows, stream["score"], _SCORING_EFFORT)
    except InputError:  # A prior needn't have a likelihood.
        return None


def _likelihoods(before: Likelihood, after: Likelihood) -> Measure:
    """Compare them by a paired t-test that allows for the Monte Carlo errors of both."""
    gains = after.rows - before.rows
    standard_error = np.sqrt(gains.var(ddof=1) / len(gains) + before.standard_error**2 + after.standard_error**2)
    margin = float(stdtrit(len(gains) - 1, _CONFIDENCE) * standard_error)
    return Measure(before.mean, after.mean, margin, before.is_bound or after.is_bound)


def _frechet_distances(old: Array, new: Array, real: Array, stream: Stream) -> Measure:
    """Measure each set of samples' distance from real rows. The bootstrap gives the error of the difference."""
    generator = stream["resamples"].generator()
    differences = []
    for _ in range(_FRECHET_RESAMPLES):
        samples = generator.integers(len(old), size=len(old))
        reference = generator.choice(real, len(real))
        differences.append(frechet_distance(new[samples], reference) - frechet_distance(old[samples], reference))
    margin = stdtrit(_FRECHET_RESAMPLES - 1, _CONFIDENCE) * np.std(differences, ddof=1)
    return Measure(frechet_distance(old, real), frechet_distance(new, real), float(margin))


def _accuracies(old: Array, new: Array, real: Array) -> Measure:
    """Measure how often a classifier tells each set of samples from real rows. Both have a binomial error."""
    n_tested = 2 * min(len(old), len(real), MAX_TEST_ROWS)
    margin = ndtri(_CONFIDENCE) * np.sqrt(2 * 0.25 / n_tested)
    before = two_sample_accuracy(old, real)
    margin += max(0.5 - before, 0)  # Only chance takes it below a half.
    return Measure(before, two_sample_accuracy(new, real), float(margin))


def _one_hot(rows: Array, kinds: ColumnKinds) -> Array:
    """Replace each categorical column by an indicator for each of its categories."""
    if not kinds.is_categorical.any():
        return rows
    columns = []
    for values, n_categories in zip(rows.T, kinds.n_categories, strict=True):
        if n_categories > 2:
            columns.append(values[:, None] == np.arange(n_categories))
        else:
            columns.append(values)
    return np.column_stack(columns)
