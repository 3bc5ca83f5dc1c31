"""The four ways to say how much to denoise a model: a noise, a β, a level of distortion, or clean rows."""

import copy
from dataclasses import dataclass, field

import numpy as np

from debolt.channels import Channel
from debolt.core.moments import Moments
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning.splitting import hold_out
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option
from debolt.runtime.randomness import Stream
from debolt.tasks.capabilities import RunsGibbs
from debolt.tasks.curves import slope_for
from debolt.tasks.model_denoising.checks import FRECHET, LIKELIHOOD, ModelCheck, check_on_clean_rows, check_on_samples
from debolt.tasks.model_denoising.student import Student
from debolt.tasks.model_denoising.widening import widenings

# Each step of the search is a fit, so it stops once it is near, and it is refused only if it ends far off.
_LEVEL_TOLERANCE = 0.02
_MAX_LEVEL_MISS = 5 * _LEVEL_TOLERANCE
_MAX_TRIALS = 9
# Fits are noisy, so a secant may be flat or rise. These keep its step in log β downhill, and short.
_FLATTEST_SLOPE = -0.1
_MAX_LOG_STEP = 2.5

_CLEAN_ROWS_DIVISOR = 5  # A fifth of the clean rows are held out for the check.
# An error this large is half of the noise, so that denoising can lose as much as it gains.
_LARGE_ERROR = 0.5

_MAX_RECONSTRUCTED_ROWS = 2000  # Their mean distortion is only reported, so it needn't be precise.
_MAX_REACHABLE_SHARE = 0.98  # Nearer to the largest distortion than the search's tolerance, any small β would do.


@dataclass(frozen=True)
class Trial:
    """One β that was tried.

    Attributes
    ----------
    beta : float
    distortion : float
        The mean distortion a row that it gave.
    frechet : float or None
        Its Fréchet distance from clean rows, if there were any.
    """

    beta: float
    distortion: float
    frechet: float | None = None


@dataclass
class BetaChoice:
    """The evidence for a β, kept as a denoised model's `beta_choice_`.

    Attributes
    ----------
    beta : float or None
        None if the model was kept as it was. Under a noise estimated from clean rows, that of its mean size.
    chosen : Trial or None
        The final fit.
    trials : list of Trial
        The short fits before it.
    noise : Channel or None
        The estimated noise, in each column. Between continuous columns it is correlated too.
    frechet_before, frechet_after, likelihood_before, likelihood_after : float or None
        Of the model and of the denoised one, on the clean rows that were held out.
    reconstruction_level : float or None
        The level of Li and Chen (2020): the mean distortion between a row and its reconstruction by one Gibbs sweep.
    reconstruction_beta : float or None
        The β that gives that level, if any does.
    """

    beta: float | None = None
    chosen: Trial | None = None
    trials: list[Trial] = field(default_factory=list)
    noise: Channel | None = None
    frechet_before: float | None = None
    frechet_after: float | None = None
    likelihood_before: float | None = None
    likelihood_after: float | None = None
    reconstruction_level: float | None = None
    reconstruction_beta: float | None = None


@dataclass(frozen=True)
class _Search:
    """The trials of a search for a level of distortion, the one that came nearest, and its model."""

    trials: list[Trial]
    best: Trial
    model: PriorEstimator


@dataclass(frozen=True)
class Outcome:
    """A denoised model, what was checked of it, and the evidence for its β if that was chosen."""

    model: PriorEstimator
    check: ModelCheck
    choice: BetaChoice | None = None


def fit_to_noise(student: Student, noise: Channel) -> Outcome:
    """Denoise under a noise that is given, allowing for the teacher's own error."""
    denoised, error = student.fit_under_noise(noise)
    denoised.denoised_ = True
    check = check_on_samples(student, denoised, noise)
    check.teacher_error = error
    if error is not None and error > _LARGE_ERROR:
        check.warnings.append(
            "the old model is in places far narrower than this noise: it hasn't all of it, or was fitted to few rows"
        )
    return Outcome(denoised, check)


def fit_to_beta(student: Student, beta: float) -> Outcome:
    """Denoise under the distortion at this slope."""
    denoised = student.fit_at_beta(beta)
    denoised.denoised_ = True
    return Outcome(denoised, _check_at_beta(student, denoised, beta))


def fit_to_level(student: Student, level: float) -> Outcome:
    """Denoise at the β that gives this mean distortion a row.

    Short fits come near it, and full ones finish. For a slow student a mixture makes that search.
    """
    if level >= student.max_distortion:
        raise InputError(
            f"no β reaches a distortion of {level:g}: this model's range is above 0 and below "
            f"{student.max_distortion:.4g} a row"
        )
    rough = _rough_search(student.for_search, level)
    is_searched_by_mixture = student.for_search is not student
    final = rough
    if not is_searched_by_mixture:
        final = _search(student, level, rough.best.beta, is_trial=False)
    if abs(final.best.distortion / level - 1) > _MAX_LEVEL_MISS:
        reached = [trial.distortion for trial in rough.trials + final.trials]
        raise InputError(
            f"no β that was tried reaches {level:g}: they gave {min(reached):.4g} to {max(reached):.4g} a row"
        )
    beta = final.best.beta
    denoised = final.model
    chosen = final.best
    if is_searched_by_mixture:
        denoised = student.fit_at_beta(beta)
        chosen = Trial(beta, student.mean_distortion(denoised, student.distortion.with_beta(beta)))
    denoised.denoised_ = True
    choice = BetaChoice(beta=beta, chosen=chosen, trials=rough.trials)
    choice.reconstruction_level, choice.reconstruction_beta = _reconstruction_level(student, student.samples)
    return Outcome(denoised, _check_at_beta(student, denoised, beta), choice)


def fit_to_rows(student: Student, clean: Array) -> Outcome:
    """Denoise under the noise that most of these clean rows show, and check the result on the other fifth.

    Unless that shows an improvement, the result is a copy of the teacher, or has a warning if the teacher is foreign.
    """
    n_held_out = max(len(clean) // _CLEAN_ROWS_DIVISOR, 2)
    generator = Stream(student.seed)["aside"].generator()
    training_rows, held_out_rows = hold_out(len(clean), n_held_out, generator)
    training = clean[generator.permutation(training_rows)]
    teacher = student.teacher.model
    noise, gaussian = student.excess_over(training)
    if noise.is_zero and teacher is not None and student.is_of_same_kind:
        denoised = copy.deepcopy(teacher)
    else:
        denoised = student.fit_under_excess(noise, gaussian)

    check = check_on_clean_rows(student, denoised, clean[generator.permutation(held_out_rows)])
    choice = _choice_of(check, noise.channel)
    choice.reconstruction_level, choice.reconstruction_beta = _reconstruction_level(student, training)
    if teacher is not None and not check.is_improved:
        check.is_kept = True
        return Outcome(copy.deepcopy(teacher), check, choice)
    check.warnings += [f"its {name} on the clean rows is worse than the old model's" for name in check.worsened]
    if not noise.is_zero:
        choice.beta = noise.beta
        choice.chosen = Trial(noise.beta, student.mean_distortion(denoised, noise.channel), choice.frechet_after)
    denoised.denoised_ = True
    return Outcome(denoised, check, choice)


def _check_at_beta(student: Student, denoised: PriorEstimator, beta: float) -> ModelCheck:
    """Check a model that was fitted with no allowance for the teacher's error, and say if it needed one."""
    noise = student.distortion.with_beta(beta).as_noise(student.kinds)
    check = check_on_samples(student, denoised, noise)
    if student.kinds.is_discrete.all():
        return check  # A probability that is too small does little harm, unlike a variance.
    data = student.observed(student.samples, noise)
    if any(widening.noise_shares.shortfalls.size for widening in widenings(student.sketch, data)):
        check.warnings.append(
            "this β leaves nothing in some directions, so the likelihood of real rows may fall. "
            f"{option('noise')} allows for that"
        )
    return check


def _choice_of(check: ModelCheck, noise: Channel) -> BetaChoice:
    frechet = check.measures[FRECHET]
    choice = BetaChoice(noise=noise, frechet_before=frechet.before, frechet_after=frechet.after)
    if LIKELIHOOD in check.measures:
        choice.likelihood_before = check.measures[LIKELIHOOD].before
        choice.likelihood_after = check.measures[LIKELIHOOD].after
    return choice


def _rough_search(student: Student, level: float) -> _Search:
    """Search by short fits, from the β that independent columns would need."""
    first_beta = _independent_beta(student, level / student.max_distortion)
    return _search(student, level, first_beta, is_trial=True)


def _search(student: Student, level: float, beta: float, is_trial: bool) -> _Search:
    """Seek a level of distortion D from this β, by the secant method in log β and log D."""

    def log_miss(trial: Trial) -> float:
        return np.log(max(trial.distortion, 1e-300) / level)

    # The first slope is that of independent columns, over a change of 1% in D.
    share = level / student.max_distortion
    slope = 0.01 / np.log(_independent_beta(student, share) / _independent_beta(student, 0.99 * share))
    trials: list[Trial] = []
    for _ in range(_MAX_TRIALS):
        model = student.fit_at_beta(beta, is_trial)
        trial = Trial(beta, student.mean_distortion(model, student.distortion.with_beta(beta)))
        miss = log_miss(trial)
        if all(abs(miss) < abs(log_miss(earlier)) for earlier in trials):
            best_trial = trial
            best_model = model
        if trials and trials[-1].distortion > 0:
            secant = (miss - log_miss(trials[-1])) / np.log(beta / trials[-1].beta)
            slope = min(secant, _FLATTEST_SLOPE)
        trials.append(trial)
        if abs(miss) < _LEVEL_TOLERANCE:
            break
        beta *= float(np.exp(np.clip(-miss / slope, -_MAX_LOG_STEP, _MAX_LOG_STEP)))
    return _Search(trials, best_trial, best_model)


def _independent_beta(student: Student, share: float) -> float:
    """Give the β whose distortion would be this share of the largest, were all columns alike and independent."""
    return student.distortion.beta_for(share * student.max_distortion / len(student.kinds), student.kinds)


def _reconstruction_level(student: Student, rows: Array) -> tuple[float | None, float | None]:
    """Give the mean distortion of the model's one-sweep reconstructions and its β, each if there is one."""
    model = student.teacher.model
    if not (student.has_one_distortion and isinstance(model, RunsGibbs)):
        return None, None
    rows = rows[:_MAX_RECONSTRUCTED_ROWS]
    reconstructed = model.gibbs_on_codes(rows, 1, Stream(student.seed)["gibbs"])
    distortions = student.distortion.distortion(rows, student.kinds, Moments(reconstructed.astype(np.float64)))
    level = float(distortions.mean())
    if not 0 < level < _MAX_REACHABLE_SHARE * student.max_distortion:
        return level, None
    if student.starts_nearly_right:
        reference = student.distortion.reference(student.samples, student.kinds)
        return level, slope_for(reference, level / student.max_distortion)
    return level, _rough_search(student.for_search, level).best.beta
