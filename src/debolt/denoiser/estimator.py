"""`Denoiser`, which is all that the command line's `fit` and `denoise` call."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from debolt import progress
from debolt.analysis.remaining_error import ErrorRange
from debolt.batches import Likelihood
from debolt.channels import Gaussian
from debolt.columns import Kind, in_brief
from debolt.denoiser import choice, counts
from debolt.denoiser.choice import Choice
from debolt.denoiser.pictures import against_pictures, model_rows, wants_patches
from debolt.denoiser.rows import Assessment, RowDenoiser
from debolt.errors import InputError
from debolt.estimators import ESTIMATORS, BoltzmannMachine, Mixture
from debolt.estimators.base import OWN_NOISE, working
from debolt.files.counts import by_string
from debolt.files.frame_table import FrameTable
from debolt.observations import Observations
from debolt.pictures.denoiser import Denoised, PatchDenoiser, patch_side
from debolt.pictures.patches import as_pictures
from debolt.randomness import Stream, seed_from
from debolt.sources.reading import Instructions, read_source
from debolt.sources.source import Source
from debolt.tilt import Moments
from debolt.training import mixtures
from debolt.training.folds import Folds

_SIMPLE = {"independent": Mixture(1, covariance="diagonal"), "gaussian": Mixture(1)}


@dataclass(frozen=True)
class Result:
    """Of denoising one source. One of the first three is set.

    batches: each run of rows, with its posterior moments. They are worked out as they are asked for.
    """

    batches: Iterator[tuple[slice, Moments]] | None = None
    pictures: list[Denoised] | None = None
    distribution: dict[str, float] | None = None
    remaining_error: ErrorRange | None = None
    contradiction: str | None = None


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=("transform",)):  # type: ignore[call-arg]
    """Denoises a table, an array, pictures or counts, and makes every choice that the command line makes.

    `X` is a data frame, an array, a list of pictures, a dictionary of bit strings and their counts, or the name of
    a file. A data frame's text and identifiers pass through.

    Parameters
    ----------
    noise : a noise, its syntax such as "gaussian:{}_err", a dictionary of noises by column, or None for blanks alone
    prior : "auto", "independent", "gaussian", "mixture", "boltzmann", "table", or an estimator
        "auto" chooses by the likelihood of held-out rows.
    patch : int or None
        Learn on patches of this side. By default pictures are denoised by patches, and other data by rows.
    columns, blank, decimal, qubits : as the command line's options, or lists
    random_state, n_jobs, verbose : as for `BoltzmannMachine`

    Attributes
    ----------
    model_ : the fitted estimator. prior_name_ : its kind. choice_ : the evidence for that.
    remaining_error_ : an `ErrorRange` for the data last given to `fit` or `denoise`, or None if it can't be known.
    noise_fits_ : false if that data contradicts the noise, and `contradiction_` then says how.
    """

    _training: tuple[str, Assessment | None] | None

    def __init__(
        self,
        noise: Any = None,
        prior: Any = "auto",
        *,
        patch: int | None = None,
        columns: Any = None,
        blank: Any = None,
        decimal: str | None = None,
        qubits: list[int] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.prior = prior
        self.patch = patch
        self.columns = columns
        self.blank = blank
        self.decimal = decimal
        self.qubits = qubits
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def around(cls, model: Any, **options: Any) -> Self:
        """From a fitted estimator, such as one from `load`."""
        denoiser = cls(**options)
        denoiser._adopt(model, None)
        return denoiser

    def fit(self, X: Any, y: Any = None, errors: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """`errors` are Gaussian error bars, in place of `noise`. `options` are `checkpoint` and `resume`."""
        source = self._source(X, self._given_noise, errors, None)
        with working(self):
            self._fit(source, sample_weight, options)
        return self

    def denoise(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> Any:
        """The best guess at the clean data, in the form that it came in. Counts give a probability for each string."""
        source = self.read(X, noise, errors)
        return self._best_guess(source, self._recorded(self.result(source)))

    def transform(self, X: Any, errors: Any = None) -> Any:
        """The same as `denoise`, but it leaves the attributes as they are."""
        source = self.read(X, errors=errors)
        return self._best_guess(source, self.result(source))

    def fit_transform(self, X: Any, y: Any = None, errors: Any = None, **options: Any) -> Any:
        source = self._source(X, self._given_noise, errors, None)
        return self._best_guess(source, self.fit_result(source, **options))

    fit_denoise = fit_transform

    def posterior(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> tuple[Any, Any]:
        """Each clean cell's posterior mean and standard deviation. For bits the mean is P(clean bit = 1)."""
        source = self.read(X, noise, errors)
        result = self._recorded(self.result(source, spread=True))
        if result.distribution is not None:
            raise InputError("counts give a corrected distribution, which has no spread: use `denoise`")
        return tuple(self._like_input(source, own, False) for own in self.moments(source, result))

    def likelihood(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None, effort: float = 1.0) -> Likelihood:
        """As an estimator's. A model of patches scores those that tile each picture."""
        source = self.read(X, noise, errors)
        result = self.row_model_.likelihood(model_rows(self.model_, source), source.noise, effort=effort)
        return result.counted(source.weights)

    def score(self, X: Any, y: Any = None, noise: Any = OWN_NOISE, errors: Any = None) -> float:
        return self.likelihood(X, noise, errors).mean

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        return self.row_model_.sample(n_samples, random_state)

    def save(self, path: str | Path) -> None:
        """`debolt.load` gives back `model_`."""
        check_is_fitted(self)
        self.model_.save(path)

    def read(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> Source:
        """The data and its noise, as the model takes them or, before there is one, as `fit` would."""
        model = self.row_model_ if hasattr(self, "model_") else None
        if noise is not OWN_NOISE or errors is not None or isinstance(X, Source):
            return self._source(X, None if noise is OWN_NOISE else noise, errors, model)
        if model is None or (self._given_noise is not None and (model.needs_noise_ or not self._learnt)):
            return self._source(X, self._given_noise, None, model)
        source = self._source(X, None, None, model)
        if model.needs_noise_:
            raise InputError("this model was fitted with error bars that belong to the data: give these rows' own")
        source.noise, source.level = model.noise_, self._level
        progress.note(f"Noise, as the model remembers it: {model.noise_.describe() if model.noise_ else 'none'}.")
        return source

    def fit_result(self, source: Source, spread: bool = False, sample_weight: Any = None) -> Result:
        """Fit to a source, and denoise it."""
        with working(self):
            pictures = self._fit(source, sample_weight, {}, denoising=True)
        return self._recorded(self.result(source, spread) if pictures is None else self._of_pictures(source, pictures))

    def result(self, source: Source, spread: bool = False) -> Result:
        check_is_fitted(self)
        with working(self):
            if isinstance(self.model_, PatchDenoiser):
                pictures = source.usable_pictures(self.model_.patch, self.row_model_.row_shape_[2])
                return self._of_pictures(source, self.model_.posterior(pictures, source.noise))
            data = replace(self.model_.observations(source.rows(), source.noise)[1], counts=source.weights)
            own = self._training is not None and self._training[0] == _fingerprint(data)
            assessment = self._training[1] if own and self._training else None
            if source.counts is not None:
                assessment = assessment or _of_shots(data, self.model_.stream["counts"])
                found = by_string(*self._distribution(data, own), source.counts.registers)
                return Result(distribution=found, contradiction=assessment.contradiction)
            assessment = assessment or self._rows.assess(data, source.unmeasured)
            if assessment.unhelped.any():
                names = in_brief(
                    np.array(source.labels or range(1, len(data.states) + 1))[assessment.unhelped].tolist()
                )
                progress.note(f"Left as they are, since the model would make them worse: the columns {names}.")
        return Result(self._batches(data, spread, assessment, source), **_verdict(assessment, source))

    def moments(self, source: Source, result: Result) -> tuple[Any, Any]:
        """A result's means and standard deviations, in the shape of the source's values. It must have its spread."""
        if result.pictures is not None:
            return [own.mean for own in result.pictures], [np.sqrt(own.variance) for own in result.pictures]
        return self.model_.observations(source.rows(), source.noise)[0].with_spread(result.batches, self.states_)

    def best_guess(self, source: Source, result: Result) -> Any:
        """In the shape of the source's values."""
        if result.pictures is not None:
            return [own.best_guess for own in result.pictures]
        return self.model_.observations(source.rows(), source.noise)[0].best_guess(result.batches, self.states_)

    @property
    def states_(self) -> Any:
        return self.row_model_.columns_.states

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def row_model_(self) -> Any:
        """The estimator of rows, which for pictures are patches."""
        check_is_fitted(self)
        return getattr(self.model_, "model_", self.model_)

    @property
    def _given_noise(self) -> Any:
        of_prior = getattr(self.prior, "noise", None)
        if of_prior is not None and self.noise is not None and joblib.hash(of_prior) != joblib.hash(self.noise):
            raise InputError("the Denoiser and its prior have different noises: give it to one of them")
        return of_prior if self.noise is None else self.noise

    def _source(self, X: Any, noise: Any, errors: Any, model: Any) -> Source:
        if isinstance(X, Source):
            return X
        if errors is not None and noise is not None:
            raise InputError("give either noise or errors, not both")
        told = Instructions(
            noise if errors is None else Gaussian(errors), self.columns, self.blank, self.decimal, self.qubits
        )
        with working(self):
            return read_source(X, told, model and model.columns_)

    def _named_prior(self) -> Any:
        if not isinstance(self.prior, str):
            return clone(self.prior)
        known = _SIMPLE | {name: estimator() for name, estimator in ESTIMATORS.items()}
        if self.prior != "auto" and self.prior not in known:
            raise InputError(f"prior must be auto, {', '.join(known)} or an estimator, not {self.prior!r}")
        return None if self.prior == "auto" else clone(known[self.prior])

    def _fit(self, source: Source, weights: Any, options: dict[str, Any], denoising: bool = False) -> Any:
        """Gives the denoised pictures, if it is `denoising` by patches."""
        named, seed, pictures = self._named_prior(), seed_from(self.random_state), None
        common: dict[str, Any] = {"noise": source.noise, "random_state": seed, "n_jobs": self.n_jobs}
        if self.patch is not None or wants_patches(source, isinstance(named, BoltzmannMachine)):
            if weights is not None:
                raise InputError("pictures that are denoised by patches take no sample_weight")
            side = self.patch or patch_side(as_pictures(source.picture_list or source.values), source.noise)
            model, usable = PatchDenoiser(patch=side, prior=named, **common), source.usable_pictures(side)
            pictures = model.fit_posterior(usable) if denoising else model.fit(usable) and None
            self._adopt(model, None)
        else:
            self._fit_rows(source, named, common, source.weights if weights is None else weights, options)
        self._level, self._learnt = source.level, True
        if isinstance(source.table, FrameTable):
            self.n_features_in_ = len(source.table.names)
            if all(isinstance(label, str) for label in source.table.frame.columns):
                self.feature_names_in_ = np.array(source.table.names, object)
        return pictures

    def _fit_rows(
        self, source: Source, model: Any, common: dict[str, Any], weights: Any, options: dict[str, Any]
    ) -> None:
        X, stream, chosen = source.rows(), Stream(common["random_state"])["fit"], None
        rows, columns, data = (model or Mixture()).set_params(**common).training_data(X, None)
        data, prior, priors = replace(data, counts=rows.counts(weights)), None, []
        folds = Folds.of(data.repeated(10**6, stream["rows"]), stream["folds"])
        if model is None and source.counts is not None:
            model, prior, chosen = counts.chosen_prior(data, stream)
        elif model is None and folds.count < 5:
            model = clone(_SIMPLE["independent"])
        elif model is None:
            best, chosen = choice.winner(choice.candidates(folds, BoltzmannMachine(n_jobs=self.n_jobs), stream))
            model, priors = best.estimator, best.priors
            whole = folds.whole if weights is None else data.repeated()
            prior = mixtures.finished(priors[0], whole, len(priors[0].weights), stream) if priors else None
        if chosen:
            progress.note(chosen.describe())
        model.set_params(**common)
        if prior is None:
            model.fit(X, sample_weight=weights, **options)
        else:
            model.adopt(prior, columns, common["random_state"], data.channel, data.fences())
        self._adopt(model, chosen)
        assessment = None
        if data.counts is None:
            assessment = self._rows.cross_fit(folds, priors, source.unmeasured)
            self._recorded(Result(**_verdict(assessment, source)))
        elif source.counts is not None:
            assessment = _of_shots(data, stream)
            self._recorded(Result(contradiction=assessment.contradiction))
        self._training = _fingerprint(data), assessment

    def _adopt(self, model: Any, chosen: Choice | None) -> None:
        self.model_, self._level, self._learnt = model, None, False
        self._rows, self._training = RowDenoiser(model), None
        self.prior_name_ = chosen.prior if chosen else choice.name_of(self.row_model_)
        self.choice_, self.n_features_in_ = chosen or Choice(self.prior_name_), self.row_model_.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        self._recorded(Result())

    def _recorded(self, result: Result) -> Result:
        self.remaining_error_, self.contradiction_ = result.remaining_error, result.contradiction
        self.noise_fits_ = result.contradiction is None
        return result

    def _batches(self, data: Observations, spread: bool, assessment: Assessment, source: Source) -> Iterator[Any]:
        with working(self):
            yield from self._rows.posteriors(data, spread, assessment.unhelped, source.unmeasured)

    def _distribution(self, data: Observations, own: bool) -> tuple[Any, Any]:
        prior, stream = self.model_.running_prior, self.model_.stream["counts"]
        if not own and not counts.explains(prior, data, stream):
            progress.note("The model doesn't explain these counts, so they are corrected without it.")
            prior, own = counts.chosen_prior(data, stream)[1], True
        return counts.distribution(prior, data, own, stream)

    def _of_pictures(self, source: Source, results: list[Denoised]) -> Result:
        pictures, error = as_pictures(source.picture_list or source.values), self.model_.remaining_error_
        if error is not None and error.low > error.before:
            progress.note("Left as it is, since the model would make it worse. Denoise it with no model.")
            results = [own.as_seen(picture, error.before) for own, picture in zip(results, pictures, strict=True)]
            error = replace(error, value=error.before, standard_error=0.0)
        against = source.noise and against_pictures(source.noise, pictures, results, source.level is not None)
        return Result(pictures=results, **_verdict(Assessment(error, against, np.zeros(0)), source))

    def _best_guess(self, source: Source, result: Result) -> Any:
        if result.distribution is not None:
            return result.distribution
        return self._like_input(source, self.best_guess(source, result), True)

    def _like_input(self, source: Source, values: Any, denoised: bool) -> Any:
        if isinstance(source.table, FrameTable):
            columns = self.row_model_.columns_
            coded = denoised and columns.kinds == {Kind.BITS} and not columns.categories
            return source.table.replaced(source.columns, np.asarray(values) if coded else values, coded, denoised)
        return list(values) if source.picture_list else np.asarray(values) if isinstance(values, list) else values


def _verdict(assessment: Assessment, source: Source) -> dict[str, Any]:
    """No error is claimed for a noise that the data contradicts."""
    doubt = 2 * source.level.sigma * source.level.doubt if source.level else 0.0
    known = assessment.error is not None and assessment.contradiction is None
    error = assessment.error.as_range(doubt, assessment.blanks) if known and assessment.error else None
    return {"remaining_error": error, "contradiction": assessment.contradiction}


def _of_shots(data: Observations, stream: Stream) -> Assessment:
    return Assessment(None, counts.contradiction(data, stream), np.zeros(0))


def _fingerprint(data: Observations) -> str:
    """Tells the training data from any other."""
    some = data.loaded(slice(0, None, -(-data.values.size // 10**6)))
    tilt = some.tilt()
    return joblib.hash(
        (
            len(data),
            some.counts,
            [np.asarray(a, float, order="C") for own in tilt.factors.values() for a in astuple(own)],
        )
    )
