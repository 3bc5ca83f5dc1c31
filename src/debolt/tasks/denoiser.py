"""`Denoiser`, which is all that the command line's `fit` and `denoise` call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import joblib
import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Gaussian
from debolt.core import queries
from debolt.core.observations import Observations
from debolt.core.queries import Likelihood
from debolt.core.schema import Schema, is_numbering, join_names, positions
from debolt.core.tilt import Moments
from debolt.images.denoiser import Denoised, PatchDenoiser, one_level, patch_side, suits_groups
from debolt.images.patches import as_images, as_stacks
from debolt.io.files.counts import by_string
from debolt.io.frames import is_foreign_frame, stacked
from debolt.io.rows import Rows, is_frame
from debolt.io.sources.conventions import spelt
from debolt.io.sources.reading import Instructions, read_source
from debolt.io.sources.returning import like_input
from debolt.io.sources.source import Source
from debolt.io.tables.astronomy import is_table
from debolt.io.tables.base import DRAW
from debolt.priors.estimator import MODEL_NOISE, is_auto, note_unseen, positive_integer, working
from debolt.priors.registry import ESTIMATORS, BoltzmannMachine
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream, seed_from
from debolt.selection import choice, counts
from debolt.selection.choice import Choice
from debolt.selection.cross_fitting import Assessment, RowDenoiser
from debolt.selection.fitting import SIMPLE, fit_rows
from debolt.selection.remaining_error import ErrorRange
from debolt.tasks.images import model_rows, wants_patches


@dataclass(frozen=True)
class Result:
    """It has `batches` and the `rows` that they are of, or `images`, or a `distribution`.

    batches: each run of rows, with its posterior moments. They are worked out as they are asked for.
    """

    batches: Iterable[tuple[slice, Moments]] | None = None
    rows: Rows | None = None
    images: list[Denoised] | None = None
    distribution: dict[str, float] | None = None
    remaining_error: ErrorRange | None = None
    contradiction: str | None = None


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=("transform",)):  # type: ignore[call-arg]
    """Denoises a table, an array, images or counts, and makes every choice that the command line makes.

    `X` is a data frame, an astropy table, an array, a list of images, a dictionary of bit strings and their
    counts, or the name of a file.
    A data frame's free text and identifiers pass through.

    Parameters
    ----------
    noise : a noise, a dictionary of noises by column, or None for blanks alone
        A noise may be in the command line's syntax, such as "gaussian:{}_err" or "label=flip:0.2", or a list of those.
    prior : "auto", "independent", "gaussian", "mixture", "boltzmann", "table", or an estimator
        "auto" chooses by the likelihood of held-out rows.
    patch : int or None
        Learn on patches of this side. By default images are denoised by patches, and other data by rows.
    kind : a dictionary of "category", "ordered" or "real" by column, or the command line's syntax
        By default each column's is found from its values.
    columns, blank, decimal, qubits, header, transpose, bit_order : as the command line's options, or lists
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
        kind: Any = None,
        columns: Any = None,
        blank: Any = None,
        decimal: str | None = None,
        qubits: list[int] | None = None,
        header: bool | None = None,
        transpose: bool = False,
        bit_order: str = "right",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.prior = prior
        self.patch = patch
        self.kind = kind
        self.columns = columns
        self.blank = blank
        self.decimal = decimal
        self.qubits = qubits
        self.header = header
        self.transpose = transpose
        self.bit_order = bit_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def around(cls, model: Any, **options: Any) -> Self:
        """From a fitted estimator, such as one from `load`."""
        denoiser = cls(**options)
        denoiser._adopt(model, None)
        return denoiser

    def fit(
        self,
        X: Any,
        y: Any = None,
        errors: Any = None,
        sample_weight: Any = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Self:
        """As an estimator's. `errors` are Gaussian error bars, in place of `noise`."""
        source = self._source(X, self._given_noise, errors, None)
        with working(self):
            self._fit(source, sample_weight, {"checkpoint": checkpoint, "resume": resume})
        return self

    def denoise(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> Any:
        """The best guess at the clean data, in the form that it came in. Counts give a probability for each string."""
        source = self.read(X, noise, errors)
        return self._best_guess(source, self._recorded(self.result(source)))

    def transform(self, X: Any, errors: Any = None) -> Any:
        """Denoise each row by the stored model alone, so that no result depends on the other rows.

        A table's columns come back in the order that they had in `fit`.
        """
        check_is_fitted(self)
        source = self.read(X, errors=errors)
        if isinstance(self.model_, PatchDenoiser) or source.counts is not None:
            return self._best_guess(source, self.result(source))
        with working(self):
            rows, data, _ = self._observed(source)
        return self._in_fitted_order(self._best_guess(source, Result(self._batches(data, False, None, source), rows)))

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        errors: Any = None,
        sample_weight: Any = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Any:
        """`fit` and `denoise` in one pass. Each row is denoised by a prior that never saw it."""
        source = self._source(X, self._given_noise, errors, None)
        result = self.fit_result(source, sample_weight=sample_weight, checkpoint=checkpoint, resume=resume)
        return self._best_guess(source, result)

    fit_denoise = fit_transform

    def posterior(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> tuple[Any, Any]:
        """Each clean cell's posterior mean and standard deviation. For bits the mean is P(clean bit = 1)."""
        source = self.read(X, noise, errors)
        result = self._recorded(self.result(source, spread=True))
        if result.distribution is not None:
            raise InputError("counts give a corrected distribution, which has no spread: use `denoise`")
        return tuple(self._like_input(source, own, False) for own in self.moments(result))

    def draws(self, X: Any, n_draws: int = 20, noise: Any = MODEL_NOISE, errors: Any = None) -> Any:
        """For multiple imputation: tables one under another with a column `draw`, or an array of (draws, rows, ...).

        For the rows that were fitted, each draw is from a prior refitted to a bootstrap sample of them. The draws then
        differ by the doubt about the prior too, as Rubin's rules need.
        """
        source = self.read(X, noise, errors)
        tables = [self._like_input(source, own, True) for own in self.drawn(source, n_draws)]
        tables = [own.to_pandas() if is_table(own) else own for own in tables]
        if is_foreign_frame(tables[0]):
            return stacked(tables, DRAW)
        if not is_frame(tables[0]):
            return np.stack(tables)
        import pandas as pd

        return pd.concat([own.assign(**{DRAW: number}) for number, own in enumerate(tables, 1)])

    def likelihood(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None, effort: float = 1.0) -> Likelihood:
        """As an estimator's. A model of patches scores those that tile each image."""
        if self.row_model_.denoised_ and noise is MODEL_NOISE:
            noise = None
        source = self.read(X, noise, errors)
        noise = one_level(as_images(source.values), source.noise)[0] if self._by_patches else source.noise
        result = self.row_model_.likelihood(model_rows(self.model_, source), noise, effort=effort)
        return result.counted(source.weights)

    def score(self, X: Any, y: Any = None, noise: Any = MODEL_NOISE, errors: Any = None) -> float:
        return self.likelihood(X, noise, errors).mean

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """New clean rows. They come as a data frame if any column has words or symbols of its own."""
        return spelt(self.row_model_.sample(n_samples, random_state), self.row_model_.schema_)

    def save(self, path: str | Path) -> None:
        """`debolt.load` gives back `model_`."""
        check_is_fitted(self)
        self.model_.save(path)

    def read(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> Source:
        """The data and its noise, as the model takes them or, before there is one, as `fit` would."""
        model = self.row_model_ if hasattr(self, "model_") and self.prior_name_ != "groups" else None
        if noise is not MODEL_NOISE or errors is not None or isinstance(X, Source):
            return self._source(X, None if noise is MODEL_NOISE else noise, errors, model)
        if model is None or (
            self._given_noise is not None and (model.needs_noise_ or not self._learnt or self._by_patches)
        ):
            return self._source(X, self._given_noise, None, model)
        source = self._source(X, None, None, model, model.noise_)
        if model.needs_noise_:
            raise InputError(
                "this model was fitted with a noise that it can't store, such as error bars: give it again"
            )
        source.level = self._level
        return source

    def fit_result(
        self,
        source: Source,
        spread: bool = False,
        sample_weight: Any = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Result:
        """Fit to a source, and denoise it."""
        with working(self):
            images = self._fit(source, sample_weight, {"checkpoint": checkpoint, "resume": resume}, denoising=True)
        return self._recorded(self.result(source, spread) if images is None else self._of_images(source, images))

    def result(self, source: Source, spread: bool = False) -> Result:
        check_is_fitted(self)
        with working(self):
            if isinstance(self.model_, PatchDenoiser):
                images = source.usable_images(_least_side(source, self.model_))
                return self._of_images(source, self.model_.posterior(images, source.noise))
            rows, data, own = self._observed(source)
            assessment = self._training[1] if own and self._training else None
            if source.counts is not None:
                assessment = assessment or _of_shots(data, self.model_.stream["counts"])
                found = by_string(*self._distribution(data, own), source.counts.spelling)
                return Result(distribution=found, contradiction=assessment.contradiction)
            assessment = assessment or self._rows.assess(data, source.unmeasured)
            if assessment.safeguards and assessment.safeguards.harmed.any():
                names = join_names(
                    np.array(source.labels or range(1, len(data.kinds) + 1))[assessment.safeguards.harmed].tolist()
                )
                progress.note(f"Left as they are, since the model would make them worse: the columns {names}.")
        return Result(self._batches(data, spread, assessment, source), rows, **_verdict(assessment, source))

    def drawn(self, source: Source, count: int) -> Iterator[Any]:
        """Posterior draws, each in the shape of the source's values."""
        if isinstance(self.model_, PatchDenoiser) or source.counts is not None:
            raise InputError("draws are for rows, and not for counts or for images that are denoised by patches")
        if source.table is not None and DRAW in source.table.names:
            raise InputError(f"the draws are numbered in a column named {DRAW}, and the data has one already")
        with working(self), progress.bar("Drawing", positive_integer(count, "the number of draws")) as report:
            (rows, data, own), stream = self._observed(source), self.model_.stream["draws"]
            for number in range(count):
                with progress.hidden():
                    prior = self.model_.resampled(data, stream[number]) if own else self.model_.running_prior
                    draw = queries.posterior_draws(prior, data, stream[number], 1)[0]
                draw = draw if source.unmeasured is None else np.where(source.unmeasured, data.values, draw)
                yield rows.like_input(rows.settled(draw))
                report(number + 1)

    def moments(self, result: Result) -> tuple[Any, Any]:
        """A result's means and standard deviations, in the shape of the source's values. It must have its spread."""
        if result.rows is None:
            return [own.mean for own in result.images or ()], [np.sqrt(own.variance) for own in result.images or ()]
        return result.rows.with_spread(result.batches or (), self.kinds_)

    def best_guess(self, result: Result) -> Any:
        """In the shape of the source's values."""
        if result.rows is None:
            return [own.best_guess for own in result.images or ()]
        return result.rows.best_guess(result.batches or (), self.kinds_)

    @property
    def n_features_in_(self) -> int:
        """The columns that `fit` was given, those that only pass through too."""
        columns = self._columns
        return len(columns.conventions.table_names or columns)

    @property
    def feature_names_in_(self) -> Array:
        names = self._columns.conventions.table_names or self._columns.names
        if names is None or is_numbering(names):
            raise AttributeError("the training rows' columns had no names")
        return np.array(names, object)

    @property
    def _columns(self) -> Schema:
        if not hasattr(self, "model_") or self.prior_name_ == "groups":
            raise AttributeError("only a denoiser that is fitted to rows has columns")
        return self.row_model_.schema_

    @property
    def kinds_(self) -> Any:
        return self.row_model_.schema_.kinds

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def row_model_(self) -> Any:
        """The estimator of rows, which for images are patches."""
        check_is_fitted(self)
        return getattr(self.model_, "model_", self.model_)

    @property
    def _by_patches(self) -> bool:
        return isinstance(getattr(self, "model_", None), PatchDenoiser)

    @property
    def _given_noise(self) -> Any:
        of_prior = getattr(self.prior, "noise", None)
        if of_prior is not None and self.noise is not None and joblib.hash(of_prior) != joblib.hash(self.noise):
            raise InputError("the Denoiser and its prior have different noises: give it to one of them")
        return of_prior if self.noise is None else self.noise

    def _source(self, X: Any, noise: Any, errors: Any, model: Any, remembered: Any = None) -> Source:
        if isinstance(X, Source):
            return X
        if errors is not None and noise is not None:
            raise InputError("give either noise or errors, not both")
        noise = noise if errors is None else Gaussian(errors)
        told = Instructions(noise, self.columns, self.blank, self.decimal, self.qubits, self.kind)
        told = replace(told, header=self.header, transpose=self.transpose, bit_order=self.bit_order)
        whole = self.patch is None and (self.prior == "boltzmann" or isinstance(self.prior, BoltzmannMachine))
        told = replace(told, remembered=remembered, patches=self._by_patches if model else not whole)
        with working(self):
            return read_source(X, told, model and model.schema_)

    def _observed(self, source: Source) -> tuple[Rows, Observations, bool]:
        """With whether they are the rows that were fitted."""
        rows, data = self.model_.observations(source.rows(), source.noise)
        note_unseen(rows)
        data = replace(data, counts=source.weights)
        return rows, data, self._training is not None and self._training[0] == _fingerprint(data)

    def _named_prior(self) -> Any:
        if not isinstance(self.prior, str):
            return clone(self.prior)
        known = SIMPLE | {name: estimator() for name, estimator in ESTIMATORS.items()}
        if self.prior != "auto" and self.prior not in known:
            raise InputError(f"prior must be auto, {', '.join(known)} or an estimator, not {self.prior!r}")
        return None if self.prior == "auto" else clone(known[self.prior])

    def _fit(self, source: Source, weights: Any, options: dict[str, Any], denoising: bool = False) -> Any:
        """Gives the denoised images, if it is `denoising` by patches."""
        named, seed, images = self._named_prior(), seed_from(self.random_state), None
        common: dict[str, Any] = {"noise": source.noise, "random_state": seed, "n_jobs": self.n_jobs}
        if self.patch is not None or wants_patches(source, isinstance(named, BoltzmannMachine)):
            if weights is not None:
                raise InputError("images that are denoised by patches take no sample_weight")
            model = PatchDenoiser(patch=self.patch or "auto", prior=named, **common)
            usable = source.usable_images(_least_side(source, model))
            images = model.fit_posterior(usable) if denoising else model.fit(usable) and None
            self._adopt(model, None)
        else:
            self._fit_rows(source, named, common, source.weights if weights is None else weights, options)
        self._level, self._learnt = source.level, True
        return images

    def _fit_rows(
        self, source: Source, model: Any, common: dict[str, Any], weights: Any, options: dict[str, Any]
    ) -> None:
        stream, assessment = Stream(common["random_state"])["fit"], None
        fit = fit_rows(source, model, common, weights, options, stream)
        self._adopt(fit.model, fit.choice)
        if fit.data.counts is None and fit.data.channel.is_noise:
            assessment = self._rows.cross_fit(fit.folds, fit.priors, fit.pooling, source.unmeasured)
            self._recorded(Result(**_verdict(assessment, source)))
        elif source.counts is not None:
            assessment = _of_shots(fit.data, stream)
            self._recorded(Result(contradiction=assessment.contradiction))
        self._training = _fingerprint(fit.data), assessment

    def _adopt(self, model: Any, chosen: Choice | None) -> None:
        self.model_, self._level, self._learnt = model, None, False
        self._rows, self._training = RowDenoiser(model), None
        if isinstance(model, PatchDenoiser) and not model.is_learnt:
            chosen = Choice("groups")
        self.choice_ = chosen or Choice(choice.name_of(self.row_model_))
        self.prior_name_ = self.choice_.prior
        self._recorded(Result())

    def _recorded(self, result: Result) -> Result:
        self.remaining_error_, self.contradiction_ = result.remaining_error, result.contradiction
        self.noise_fits_ = result.contradiction is None
        return result

    def _batches(
        self, data: Observations, spread: bool, assessment: Assessment | None, source: Source
    ) -> Iterator[Any]:
        with working(self):
            yield from self._rows.posteriors(data, spread, assessment, source.unmeasured)

    def _distribution(self, data: Observations, own: bool) -> tuple[Any, Any]:
        prior, stream = self.model_.running_prior, self.model_.stream["counts"]
        if not own and not counts.explains(prior, data, stream):
            progress.note("The model doesn't explain these counts, so they are corrected without it.")
            prior, own = counts.chosen_prior(data, stream)[1], True
        return counts.distribution(prior, data, own, stream)

    def _of_images(self, source: Source, results: list[Denoised]) -> Result:
        model, names = self.model_, [f" in {file.name}" for file in source.images] if source.path.is_dir() else []
        for name, words in zip(names if len(names) == len(model.found_) else repeat(""), model.found_, strict=False):
            if words:
                progress.note(f"Noise found{name}: {words}.")
        return Result(
            images=results,
            remaining_error=_widened(model.remaining_error_, source),
            contradiction=model.contradiction_,
        )

    def _in_fitted_order(self, result: Any) -> Any:
        """A pipeline names the output's columns as they were in `fit`, by position."""
        if not (is_frame(result) or is_foreign_frame(result)) or result.shape[1] != self.n_features_in_:
            return result
        names = self._columns.conventions.table_names or self._columns.names
        if names is None:
            return result
        if is_frame(result):
            return result.iloc[:, positions(result.columns, names, "the columns and those of `fit`")]
        frame = nw.from_native(result, eager_only=True)
        return frame[:, positions(frame.columns, names, "the columns and those of `fit`")].to_native()

    def _best_guess(self, source: Source, result: Result) -> Any:
        if result.distribution is not None:
            return result.distribution
        return self._like_input(source, self.best_guess(result), True)

    def _like_input(self, source: Source, values: Any, denoised: bool) -> Any:
        return like_input(source, values, self.bits_of(source) if denoised and source.columns else {}, denoised)

    def bits_of(self, source: Source) -> dict[int, Any]:
        """A table's columns whose 0 and 1 stand for two words or numbers of its own."""
        columns = self.row_model_.schema_
        known = columns.conventions.binary_values
        return {
            own: known.get(at)
            for at, own in enumerate(source.columns)
            if columns.kinds.is_binary[at] and at not in columns.categories
        }


def _least_side(source: Source, model: PatchDenoiser) -> int:
    stacks, chosen = as_stacks(source.values), not is_auto(model.patch)
    if suits_groups(stacks, source.noise, chosen or model.prior is not None):
        return max(model.patch if chosen else 0, SIDE)
    return model.patch if chosen else patch_side(as_images(stacks), source.noise)


def _verdict(assessment: Assessment, source: Source) -> dict[str, Any]:
    """No error is claimed for a noise that the data contradicts."""
    error = None
    if assessment.error is not None and assessment.contradiction is None:
        error = _widened(assessment.error.as_range(assessment.blanks), source)
    return {"remaining_error": error, "contradiction": assessment.contradiction}


def _widened(error: ErrorRange | None, source: Source) -> ErrorRange | None:
    if error is None or source.level is None:
        return error
    return error.widened(2 * source.level.sigma * source.level.doubt)


def _of_shots(data: Observations, stream: Stream) -> Assessment:
    return Assessment(None, counts.contradiction(data, stream))


def _fingerprint(data: Observations) -> str:
    """Tells the training data from any other."""
    some = data.loaded(slice(0, None, -(-data.values.size // 10**6)))
    tilt = some.tilt()
    return joblib.hash(
        (
            len(data),
            some.counts,
            [np.asarray(a, float, order="C") for own in tilt.factors.values() for a in own.arrays],
        )
    )
