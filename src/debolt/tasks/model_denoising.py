"""The talk's task: denoise a trained model, by running Blahut-Arimoto on its own samples."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Channel, Distortion, Flip, Gaussian, Hamming, SquaredError, observe
from debolt.channels.parameters import as_numbers, checked_beta
from debolt.core.kinds import ColumnKinds
from debolt.core.queries import likelihood
from debolt.core.tilt import Moments
from debolt.io.encoding import observe_codes
from debolt.io.noise.resolution import noise_for_schema
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arguments import is_auto, positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream, seed_from
from debolt.runtime.working import working
from debolt.tasks.curves import slope_for
from debolt.tasks.excess import excess_by_column, excess_covariance
from debolt.tasks.measures import frechet_distance

_TRIAL_STEPS, _FINISHING_STEPS = 800, 2000
_LEVEL_TOLERANCE = 0.02
_MOST_TRIALS = 9
_LEARNT_AXES = 128  # Past these the noise drowns all that isn't Gaussian, and a fit would only learn the samples' luck.
_FAINT = 0.05  # A noise with no more of the variance on any axis isn't worth a fit.
_MOST_SCORED, _JUDGING_EFFORT = 500, 0.02


@dataclass(frozen=True)
class Trial:
    """One β that was tried: its mean distortion a row and, if there were clean rows, its Fréchet distance."""

    beta: float
    distortion: float
    frechet: float | None = None


@dataclass
class BetaChoice:
    """The evidence for a β, kept as a denoised model's `beta_choice_`.

    beta: None if the model was kept as it was. Under a noise found from clean rows, that of its mean size.
    chosen: the final fit. trials: the shorter ones before it.
    noise: the one that was found, in each column. Between reals it is correlated too.
    frechet_before, likelihood_before, and the same after: on the clean rows that were kept aside.
    talk_level, talk_beta: the mean distortion between a row and its one-sweep reconstruction, and the β
        that gives it, if any does.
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


def denoise_model(
    model: Any,
    noise: Any = None,
    *,
    beta: float | None = None,
    distortion_level: float | None = None,
    data: Any = None,
    covariance: str = "full",
    n_samples: int | None = None,
    random_state: Any = None,
    **options: Any,
) -> Any:
    """A new model of the same kind, learnt from `model`'s samples as though they were noisy. Give one of:

    noise : what the model's error is taken to be.
    beta : the slope, in nats a unit of Hamming distortion (bits and categories) or squared error.
    distortion_level : the mean distortion a row to reach.
    data : clean rows, which set the noise and nothing else: it is what the samples have and they lack. Unless both the
        likelihood and the Fréchet distance improve on some that are kept aside, the result is a copy of `model`.

    `covariance` is the new Gaussian machine's, `n_samples` is how many rows it learns from, and
    `options` set its other parameters. It remembers the noise, or the noise that its β stands for, to denoise rows.
    That was the model's noise and not the data's, so `score` takes rows to be clean unless it is given one.
    A `Denoiser` or a `PatchDenoiser` gives another.
    """
    if not isinstance(model, PriorEstimator):
        if not hasattr(model, "around"):
            raise InputError(f"denoise_model takes one of debolt's fitted models, and not {type(model).__name__}")
        check_is_fitted(model)
        inner = denoise_model(
            model.learn_patch_model() if hasattr(model, "learn_patch_model") else model.model_,
            noise,
            beta=beta,
            distortion_level=distortion_level,
            data=data,
            covariance=covariance,
            n_samples=n_samples,
            random_state=random_state,
            **options,
        )
        result = model.around(inner)
        if hasattr(inner, "beta_choice_"):
            result.beta_choice_ = inner.beta_choice_
        return result
    check_is_fitted(model)
    if sum(given is not None for given in (noise, beta, distortion_level, data)) != 1:
        raise InputError("give exactly one of a noise, a beta, a distortion level, or clean data")
    noise = noise_for_schema(noise, model.schema_).channel
    if beta is not None:
        checked_beta(beta)
    if distortion_level is not None and not 0 < as_numbers(distortion_level, "the distortion level") < np.inf:
        raise InputError(f"the distortion level must be a positive number, not {distortion_level}")
    clean = None if data is None else _clean_rows(model, data)

    seed = seed_from(model.random_state if random_state is None else random_state)
    with working(model):
        student = Student(model, covariance, n_samples, seed, options)
        if noise is not None:
            return _marked(student.fit(noise))
        if beta is not None:
            return _marked(student.at(beta))
        choice = BetaChoice()
        if clean is None:
            _check_level(student, distortion_level or 0)
            _add_talk_level(student, student.samples, choice)
            result = _marked(_fit_to_level(student, float(distortion_level or 0), choice))
        else:
            result = fit_to_rows(student, clean, choice)
    result.beta_choice_ = choice
    return result


class Student:
    """Fits copies of a model to one set of its samples."""

    def __init__(self, model: Any, covariance: str, count: int | None, seed: int, options: dict[str, Any]) -> None:
        self.model, self.seed, self.kinds = model, seed, model.schema_.kinds
        count = int(np.clip(3e7 / model.n_features_in_, 5000, 100_000)) if count is None else count
        self._options = {"random_state": seed, **options}
        self.template = model.student(covariance).set_params(**self._options)
        self.samples = _samples(model, positive_integer(count, "n_samples"), seed)

    @cached_property
    def distortion(self) -> Distortion:
        suited = [law for law in (Hamming, SquaredError) if self.model.schema_.kinds.present <= set(law.kinds)]
        if not suited:
            raise InputError("no one β suits a model with both reals and other columns: give each column's noise")
        return suited[0]()

    @cached_property
    def most_distortion(self) -> float:
        return self.distortion.largest(self.samples, self.kinds)

    @property
    def starts_nearly_right(self) -> bool:
        """A wide machine of full covariance starts with the right two moments, which all but settle its distortion."""
        is_fresh = isinstance(self.template, BoltzmannMachine) and not self.template.warm_start
        return is_fresh and self.template.covariance == "full" and len(self.kinds) > 64

    def varied(self, covariance: str, **options: Any) -> "Student":
        """With the same samples."""
        other = copy.copy(self)
        other.template = self.model.student(covariance).set_params(**self._options | options)
        return other

    def fit(self, channel: Channel, trial: bool = False) -> Any:
        student = copy.copy(self.template).set_params(noise=channel)
        if trial and "n_steps" in student.get_params():
            student.set_params(
                **{"hidden": (1,), "n_steps": 1} if self.starts_nearly_right else {"n_steps": _TRIAL_STEPS}
            )
        columns = self.model.schema_
        student.fit_observations(observe_codes(self.samples, columns, channel), columns)
        return student.set_params(**{name: False for name in ["warm_start"] if name in student.get_params()})

    def at(self, beta: float, trial: bool = False) -> Any:
        noise, student = (
            self.distortion.with_beta(beta).as_noise(self.kinds),
            self.fit(self.distortion.with_beta(beta), trial),
        )
        return student.adopt(student.prior_, student.schema_, student.seed_, noise, student.fences_).set_params(
            noise=noise
        )

    def under_excess(self, rows: Array) -> tuple[Any, Channel]:
        """Fitted under the noise that the samples have and these rows lack. With it, that noise in each column."""
        if self.kinds.is_discrete.any() or self.template.covariance == "diagonal":
            noise = excess_by_column(self.samples, rows, self.kinds)
            return self.fit(noise), noise
        found, centre = excess_covariance(self.samples, rows, Stream(self.seed)["excess"]), self.samples.mean(axis=0)
        if found.largest_share < _FAINT:
            return self.model, Gaussian(np.zeros(len(centre)))
        variances, axes = (own[..., ::-1] for own in np.linalg.eigh(found.clean))
        leading, minor = np.split(axes, [_LEARNT_AXES], axis=1)
        # On axes that make the noise white, Theorem 2 holds with one β.
        root = np.linalg.cholesky(leading.T @ found.noise @ leading)
        white = matmul(self.samples - centre, leading @ np.linalg.inv(root).T)
        student = copy.copy(self.template).set_params(noise=Gaussian(1.0), visible="gaussian")
        if self.starts_nearly_right and is_auto(student.n_steps):
            student.set_params(n_steps=_FINISHING_STEPS)
        student.fit(white)
        rest = (minor * np.sqrt(variances[_LEARNT_AXES:].clip(1e-12 * variances[0]))).T
        prior, noise = (
            student.prior_.embedded(centre, (leading @ root).T, rest),
            Gaussian(np.sqrt(found.noise.diagonal())),
        )
        student.adopt(prior, self.model.schema_, student.seed_, noise, self.model.fences_)
        return student.set_params(noise=noise), noise

    def trial(self, student: Any, beta: float) -> Trial:
        return Trial(beta, self.distortion_under(student, self.distortion.with_beta(beta)))

    def distortion_under(self, student: Any, channel: Channel) -> float:
        """The mean a row, from samples to their posterior draws. It is NaN for reals beside other columns."""
        if self.kinds.is_discrete.any() and not self.kinds.is_discrete.all():
            return np.nan
        rows = self.samples[: max(200, 400_000 // self.samples.shape[1])]
        parts = student.posteriors(observe(rows, channel, self.kinds), with_variance=True)
        return float(self.distortion.distortion(rows, self.kinds, Moments.joined([own for _, own in parts])).mean())

    def frechet(self, model: Any, clean: Array, draw: int = 1) -> float:
        count = int(np.clip(4e6 / clean.shape[1], 1000, 50_000))
        return self.distance(_samples(model, count, self.seed + draw), clean)

    def distance(self, first: Array, second: Array) -> float:
        """Fréchet's, with a column for each state of a category."""

        def spread_out(rows: Array) -> Array:
            columns = zip(rows.T, self.kinds.n_categories, strict=True)
            return np.column_stack([own[:, None] == np.arange(size) if size > 2 else own for own, size in columns])

        return frechet_distance(*(spread_out(own) if self.kinds.max_categories > 2 else own for own in (first, second)))

    def beta_for(self, share: float) -> float:
        """The β whose distortion would be this share of the most, were all columns alike and independent."""
        return self.distortion.beta_for(share * self.most_distortion / self.samples.shape[1], self.kinds)


def _samples(model: Any, count: int, seed: int) -> Array:
    """Flat, with categories numbered, and with reals not yet rounded or bounded."""
    with working(model):
        return model.running_prior.sample(count, Stream(seed)["sample"])


def _clean_rows(model: PriorEstimator, data: Any) -> Array:
    rows = model.read(data, None).each_row()
    if len(rows) < 6 or np.isnan(rows).any():
        raise InputError("finding the noise takes six or more clean rows, with no missing values")
    return rows


def fit_to_rows(student: Student, clean: Array, choice: BetaChoice) -> Any:
    """Most of the rows set the noise. The others judge the result, and the model is kept if it isn't better on both."""
    order, model = Stream(student.seed)["aside"].generator().permutation(len(clean)), student.model
    judges, teachers = (clean[own] for own in np.split(order, [max(len(clean) // 5, 2)]))
    result, choice.noise = student.under_excess(teachers)
    after, before = ([student.frechet(own, judges, draw) for draw in (1, 2, 3)] for own in (result, model))
    choice.frechet_before, choice.frechet_after = float(np.mean(before)), float(np.mean(after))
    nearer = np.mean(before) - np.mean(after) > np.hypot(np.std(before, ddof=1), np.std(after, ddof=1))
    data = observe(judges[:_MOST_SCORED], None, student.kinds)
    old, new = (likelihood(own.running_prior, data, own.stream["score"], _JUDGING_EFFORT) for own in (model, result))
    choice.likelihood_before, choice.likelihood_after = old.mean, new.mean
    gains = new.rows - old.rows
    doubt = np.sqrt(gains.var(ddof=1) / len(gains) + old.standard_error**2 + new.standard_error**2)
    likelier = gains.mean() > stdtrit(len(gains) - 1, 0.97) * doubt
    if student.kinds.is_discrete.all() or not student.kinds.is_discrete.any():
        _add_talk_level(student, teachers, choice)
    if not (nearer and likelier):
        return copy.deepcopy(model)
    choice.beta = _like_beta(choice.noise, student.kinds)
    choice.chosen = Trial(choice.beta, student.distortion_under(result, choice.noise), choice.frechet_after)
    return _marked(result)


def _marked(model: PriorEstimator) -> PriorEstimator:
    model.denoised_ = True
    return model


def _like_beta(noise: Channel, kinds: ColumnKinds) -> float:
    """The slope for one noise of the same mean size in every column, or in every real one."""
    noise = next(iter(noise.groups(len(kinds)).values()))
    if isinstance(noise, Flip):
        return Hamming().beta_for(max(float(np.mean([noise.up, noise.down])), 1e-12), kinds)
    return 0.5 / max(float(np.mean(np.square(noise.sigma))), 1e-300)  # type: ignore[attr-defined]


def _check_level(student: Student, level: float) -> None:
    if level >= student.most_distortion:
        raise InputError(
            f"no β reaches a distortion of {level:g}: this model's range is above 0 and below "
            f"{student.most_distortion:.4g} a row"
        )


def _fit_to_level(student: Student, level: float, choice: BetaChoice) -> Any:
    beta, _ = _search_level(student, level, choice.trials, lambda beta: student.at(beta, trial=True), None)
    finals: list[Trial] = []
    beta, result = _search_level(student, level, finals, student.at, beta)
    choice.beta, choice.chosen = beta, next(trial for trial in finals if trial.beta == beta)
    if abs(choice.chosen.distortion / level - 1) > 5 * _LEVEL_TOLERANCE:
        reached = [trial.distortion for trial in choice.trials + finals]
        raise InputError(
            f"no β that was tried reaches {level:g}: they gave {min(reached):.4g} to {max(reached):.4g} a row"
        )
    return result


def _search_level(
    student: Student, level: float, trials: list[Trial], fit: Callable[[float], Any], beta: float | None
) -> tuple[float, Any]:
    """Secant steps in log β and log D. Gives the β that came nearest, and its model."""
    beta = beta or student.beta_for(level / student.most_distortion)
    best: tuple[float, float, Any] = (np.inf, beta, None)
    share = level / student.most_distortion
    slope = 0.01 / np.log(student.beta_for(share) / student.beta_for(0.99 * share))
    for _ in range(_MOST_TRIALS):
        model = fit(beta)
        trials.append(student.trial(model, beta))
        miss = np.log(max(trials[-1].distortion, 1e-300) / level)
        best = min(best, (abs(miss), beta, model), key=lambda entry: entry[0])
        if abs(miss) < _LEVEL_TOLERANCE:
            break
        if len(trials) > 1 and trials[-2].distortion > 0:
            slope = min((miss - np.log(trials[-2].distortion / level)) / np.log(beta / trials[-2].beta), -0.1)
        beta *= float(np.exp(np.clip(-miss / slope, -2.5, 2.5)))
    return best[1], best[2]


def _add_talk_level(student: Student, rows: Array, choice: BetaChoice) -> None:
    if not hasattr(student.model, "gibbs"):
        return
    rows = rows[:2000]
    later = student.model.gibbs_on_codes(rows, 1, Stream(student.seed)["gibbs"])
    choice.talk_level = level = float(
        student.distortion.distortion(rows, student.kinds, Moments(later.astype(np.float64))).mean()
    )
    if not 0 < level < 0.98 * student.most_distortion:
        return
    if student.starts_nearly_right:
        choice.talk_beta = slope_for(
            student.distortion.reference(student.samples, student.kinds), level / student.most_distortion
        )
    else:
        choice.talk_beta, _ = _search_level(student, level, [], lambda beta: student.at(beta, trial=True), None)
