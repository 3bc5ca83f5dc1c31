"""Choosing how much to denoise a model: to a given level of distortion, or by what clean rows show."""

import copy
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from debolt.channels import Channel, observe
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.queries import Likelihood, likelihood
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning.splitting import hold_out
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.tasks.capabilities import RunsGibbs
from debolt.tasks.curves import slope_for
from debolt.tasks.measures import frechet_distance
from debolt.tasks.model_denoising.student import Student

# Each step of the search is a fit, so it stops once it is near, and it is refused only if it ends far off.
_LEVEL_TOLERANCE = 0.02
_MAX_LEVEL_MISS = 5 * _LEVEL_TOLERANCE
_MAX_TRIALS = 9
# Fits are noisy, so a secant may be flat or rise. These keep its step in log β downhill, and short.
_FLATTEST_SLOPE = -0.1
_MAX_LOG_STEP = 2.5

# The comparison on held-out rows only has to say which of two models is better. More of any of these would be slower.
_MAX_SCORED_ROWS = 500
_SCORING_EFFORT = 0.02
_FRECHET_REPEATS = 3
_FRECHET_CELLS = 4e6
_MIN_FRECHET_SAMPLES = 1000
_MAX_FRECHET_SAMPLES = 50_000
_CONFIDENCE = 0.97  # One-sided. A higher one would more often keep a model that denoising does improve.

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
    talk_level : float or None
        The level of Li and Chen (2020): the mean distortion between a row and its reconstruction by one Gibbs sweep.
    talk_beta : float or None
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
    talk_level: float | None = None
    talk_beta: float | None = None


@dataclass(frozen=True)
class _Search:
    """The trials of a search for a level of distortion, the one that came nearest, and its model."""

    trials: list[Trial]
    best: Trial
    model: PriorEstimator


def fit_to_level(student: Student, level: float) -> tuple[PriorEstimator, BetaChoice]:
    """Denoise at the β that gives this mean distortion a row. Short fits come near it, and full ones finish."""
    if level >= student.max_distortion:
        raise InputError(
            f"no β reaches a distortion of {level:g}: this model's range is above 0 and below "
            f"{student.max_distortion:.4g} a row"
        )
    rough = _rough_search(student, level)
    final = _search(student, level, rough.best.beta, is_trial=False)
    if abs(final.best.distortion / level - 1) > _MAX_LEVEL_MISS:
        reached = [trial.distortion for trial in rough.trials + final.trials]
        raise InputError(
            f"no β that was tried reaches {level:g}: they gave {min(reached):.4g} to {max(reached):.4g} a row"
        )
    choice = BetaChoice(beta=final.best.beta, chosen=final.best, trials=rough.trials)
    choice.talk_level, choice.talk_beta = _reconstruction_level(student, student.samples)
    final.model.denoised_ = True
    return final.model, choice


def fit_to_rows(student: Student, clean: Array) -> tuple[PriorEstimator, BetaChoice]:
    """Denoise under the noise that most of these clean rows show, and check the result on the other fifth.

    Unless both the Fréchet distance and the likelihood surely improve, the result is a copy of the model.
    """
    n_held_out = max(len(clean) // 5, 2)
    training_rows, held_out_rows = hold_out(len(clean), n_held_out, Stream(student.seed)["aside"].generator())
    training = clean[training_rows]
    held_out = clean[held_out_rows]
    denoised, noise = student.fit_under_excess(training)

    distances_before = _frechet_distances(student.model, held_out, student.seed)
    distances_after = _frechet_distances(denoised, held_out, student.seed)
    likelihood_before = _clean_likelihood(student.model, held_out)
    likelihood_after = _clean_likelihood(denoised, held_out)
    choice = BetaChoice(
        noise=noise.channel,
        frechet_before=float(np.mean(distances_before)),
        frechet_after=float(np.mean(distances_after)),
        likelihood_before=likelihood_before.mean,
        likelihood_after=likelihood_after.mean,
    )
    choice.talk_level, choice.talk_beta = _reconstruction_level(student, training)
    if not (_is_nearer(distances_after, distances_before) and _is_likelier(likelihood_after, likelihood_before)):
        return copy.deepcopy(student.model), choice
    choice.beta = noise.beta
    choice.chosen = Trial(noise.beta, student.mean_distortion(denoised, noise.channel), choice.frechet_after)
    denoised.denoised_ = True
    return denoised, choice


def _rough_search(student: Student, level: float) -> _Search:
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
    if not (student.has_one_distortion and isinstance(student.model, RunsGibbs)):
        return None, None
    rows = rows[:_MAX_RECONSTRUCTED_ROWS]
    reconstructed = student.model.gibbs_on_codes(rows, 1, Stream(student.seed)["gibbs"])
    distortions = student.distortion.distortion(rows, student.kinds, Moments(reconstructed.astype(np.float64)))
    level = float(distortions.mean())
    if not 0 < level < _MAX_REACHABLE_SHARE * student.max_distortion:
        return level, None
    if student.starts_nearly_right:
        reference = student.distortion.reference(student.samples, student.kinds)
        return level, slope_for(reference, level / student.max_distortion)
    return level, _rough_search(student, level).best.beta


def _frechet_distances(model: PriorEstimator, clean: Array, seed: int) -> list[float]:
    """Give the distance from clean rows of each of a few sets of the model's samples."""
    kinds = model.schema_.kinds
    n_samples = int(np.clip(_FRECHET_CELLS / len(kinds), _MIN_FRECHET_SAMPLES, _MAX_FRECHET_SAMPLES))
    reference = _one_hot(clean, kinds)
    distances = []
    for repeat in range(1, _FRECHET_REPEATS + 1):
        samples = model.sample_codes(n_samples, seed + repeat)
        distances.append(frechet_distance(_one_hot(samples, kinds), reference))
    return distances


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


def _clean_likelihood(model: PriorEstimator, clean: Array) -> Likelihood:
    data = observe(clean[:_MAX_SCORED_ROWS], None, model.schema_.kinds)
    return likelihood(model.running_prior, data, model.stream["score"], _SCORING_EFFORT)


def _is_nearer(after: list[float], before: list[float]) -> bool:
    """Tell whether the distances fell by more than they vary between sets of samples."""
    return np.mean(before) - np.mean(after) > np.hypot(np.std(before, ddof=1), np.std(after, ddof=1))


def _is_likelier(after: Likelihood, before: Likelihood) -> bool:
    """Tell whether the likelihood rose, by a paired t-test that allows for the Monte Carlo errors of both."""
    gains = after.rows - before.rows
    standard_error = np.sqrt(gains.var(ddof=1) / len(gains) + before.standard_error**2 + after.standard_error**2)
    return gains.mean() > stdtrit(len(gains) - 1, _CONFIDENCE) * standard_error
