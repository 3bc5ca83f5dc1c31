"""What every estimator does with its prior: denoise, sample, score and save."""

import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from debolt.channels import Channel, Exact, Gaussian, as_channel
from debolt.core import queries
from debolt.core.observations import Observations
from debolt.core.queries import Likelihood
from debolt.core.schema import Schema, join_names
from debolt.core.tilt import Moments
from debolt.io.coding import observed, training_rows
from debolt.io.frames import to_pandas
from debolt.io.rows import Rows, as_frame, read_like, with_labels
from debolt.priors import model_file
from debolt.priors.codes import search
from debolt.priors.codes.recoded import inner_and_code, recoded
from debolt.priors.learning import screening
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.safeguards import Safeguards
from debolt.priors.stacking.stack import Pool, Pooled
from debolt.priors.tails import Fences, HeavyTailed
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError, finite
from debolt.runtime.randomness import Stream, seed_from

MODEL_NOISE: Any = "own"  # The default for `noise=`, where None means that the rows are clean.
_UNSEEN = 1e-6  # The probability that a score gives to a category which the model has never seen.


class PriorEstimator(BaseEstimator, ABC):
    """Attributes after `fit`:

    prior_: the law learnt for clean rows.
    noise_: the noise that it remembers, or None.
    needs_noise_: whether it was fitted with a noise that it can't remember, such as error bars for each cell.
    schema_, row_shape_, n_features_in_, feature_names_in_: of the training rows.
    fences_: for real columns, the values beyond which the prior gives way to a heavy tail.
    pool_: the models that help it with its best guesses, if a `Denoiser` has given it any.
    safeguards_: which observed cells it leaves as they are, if a `Denoiser` has checked it on held-out rows.
    denoised_: whether `denoise_model` made it. `noise_` was then another model's, and scores don't go through it.
    seed_: what `random_state` gave.
    """

    holds_rows: ClassVar[bool] = False

    noise: Any
    visible: Any
    random_state: Any
    n_jobs: int | None
    verbose: bool

    prior_: Any
    noise_: Channel | None
    needs_noise_: bool
    schema_: Schema
    fences_: Fences | None
    pool_: Pool | None
    safeguards_: Safeguards | None
    denoised_: bool
    seed_: int

    @abstractmethod
    def learn(self, data: Observations, stream: Stream, checkpoint: Checkpoint | None) -> Any:
        """The fitted prior."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        errors: Any = None,
        sample_weight: Any = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Self:
        """Learn the law of clean rows from observed rows. NaN marks a blank.

        X : (rows, ...) array or data frame.
        errors : Gaussian error bars, as for `Gaussian`'s sigma, in place of `noise`.
        sample_weight : how many times each row was seen, as whole numbers.
        checkpoint : a file in which a Boltzmann machine keeps its state as it trains. Delete it afterwards.
        resume : go on from that file, to the model that an unbroken fit would have given.
        """
        rows, columns, data = self.training_data(X, errors)
        return self.fit_observations(replace(data, counts=rows.counts(sample_weight)), columns, checkpoint, resume)

    def fit_observations(
        self, data: Observations, columns: Schema, checkpoint: str | Path | None = None, resume: bool = False
    ) -> Self:
        seed = seed_from(self.random_state)
        with working(self):
            kept = None
            if checkpoint is not None:
                kept = Checkpoint.at(Path(checkpoint), resume, data, model_file.stored_options(self), seed)
                seed = kept.identity["seed"]
            prior = self.learn_coded(data, columns, Stream(seed)["fit"], kept)
        return self.adopt(prior, columns, seed, data.channel, screening.fences_of(data))

    def denoise(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> Any:
        """The best guess at each clean row, blanks filled: the posterior mean, or each bit's likelier value."""
        rows, data = self.observations(X, noise, errors)
        note_unseen(rows)
        return rows.best_guess(self.posteriors(data), data.kinds)

    def posterior(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> tuple[Any, Any]:
        """Each clean cell's posterior mean and standard deviation. For bits the mean is P(clean bit = 1)."""
        rows, data = self.observations(X, noise, errors)
        return rows.with_spread(self.posteriors(data, with_variance=True), data.kinds)

    def posterior_batches(
        self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None, spread: bool = False
    ) -> Iterator[tuple[slice, Moments]]:
        """Posterior moments of flat rows, a batch at a time, for data larger than memory."""
        rows, data = self.observations(X, noise, errors)
        return ((part, own.of_columns(rows.input_order, data.kinds)) for part, own in self.posteriors(data, spread))

    def sample_posterior(
        self, X: Any, n_samples: int = 1, noise: Any = MODEL_NOISE, errors: Any = None, random_state: Any = None
    ) -> Array:
        """Clean rows drawn given each observed row: (n_samples, rows, ...)."""
        (rows, data), count = self.observations(X, noise, errors), positive_integer(n_samples, "n_samples")
        with working(self):
            draws = queries.posterior_draws(
                self.running_prior, data, self._fresh_stream(random_state)["posterior"], count
            )
        draws = with_labels(rows.settled(draws), self.schema_.categories)
        return draws[:, :, rows.input_order].reshape(count, -1, *rows.row_shape)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """New clean rows, in the training rows' shape and units. Named columns with categories come as a data frame."""
        check_is_fitted(self)
        count, columns = positive_integer(n_samples, "the number of samples"), self.schema_
        with working(self):
            rows = finite("a sample", self.running_prior.sample(count, self._fresh_stream(random_state)["sample"]))
        rows = columns.like_data(rows)
        if columns.categories and columns.names:
            return as_frame(rows, columns.categories).set_axis(columns.names, axis=1)
        return with_labels(rows, columns.categories).reshape(-1, *columns.shape)

    def likelihood(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None, effort: float = 1.0) -> Likelihood:
        """Log-likelihoods of rows as seen through the noise, with their error. `effort` scales the work allowed."""
        check_is_fitted(self)
        if self.denoised_ and noise is MODEL_NOISE:
            noise = None
        rows, data = self.observations(X, noise, errors)
        with working(self):
            result = queries.likelihood(self.running_prior, data, self.stream["score"], effort)
        return result if rows.unseen is None else result.shifted(rows.unseen.sum(axis=1) * np.log(_UNSEEN))

    def score_samples(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> Array:
        """Each row's log-likelihood in nats, as seen through the noise."""
        result = self.likelihood(X, noise, errors)
        if not result.converged:
            message = (
                f"annealing hasn't converged: the mean log-likelihood is from {result.low:.2f} to {result.high:.2f}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return result.rows

    def score(self, X: Any, y: Any = None, noise: Any = MODEL_NOISE, errors: Any = None) -> float:
        """The mean of `score_samples`. It needs no clean data, so it can drive `GridSearchCV`."""
        return float(self.score_samples(X, noise, errors).mean())

    def save(self, path: str | Path) -> None:
        """Write a safetensors file, which `debolt.load` reads."""
        check_is_fitted(self)
        model_file.save(self, Path(path))

    @property
    def column_names_(self) -> list[str] | None:
        return self.schema_.given_names

    @property
    def feature_names_in_(self) -> Array:
        if self.column_names_ is None:
            raise AttributeError("the training rows' columns had no names")
        return np.array(self.column_names_, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_)

    @property
    def row_shape_(self) -> tuple[int, ...]:
        return self.schema_.shape

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prior_")

    # What follows is for the rest of debolt, which builds on estimators.

    def adopt(
        self,
        prior: Any,
        columns: Schema,
        seed: int,
        channel: Channel | None,
        fences: Fences | None = None,
        pool: Pool | None = None,
    ) -> Self:
        """Become fitted, with this prior. `channel` is aligned with the columns."""
        finite("the model", *prior.to_arrays().values())
        self.prior_, self.schema_, self.seed_, self.fences_ = prior, columns, seed, fences
        self.safeguards_ = None
        self.denoised_ = False
        self.pool_, channel = pool, channel and channel.remembered
        self.needs_noise_, self.noise_ = channel is not None and channel.axes > 1, None
        if channel is not None and channel.is_noise and not self.needs_noise_:
            self.noise_ = clone(channel if columns.names is None else channel.labelled(columns.names))
        return self

    def learn_coded(self, data: Observations, columns: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Any:
        """`learn`, under a code if the data has one."""
        code = None if self.visible == "binary" else search.exclusive_bits(data, stream["code"])
        return recoded(self.learn(data.recoded(code), stream, checkpoint), code)

    def resampled(self, data: Observations, stream: Stream) -> Any:
        """The prior as it might have been learnt from other rows like these, which were its own."""
        shares = np.ones(len(data)) if data.counts is None else data.counts
        data = replace(data, counts=stream.generator().multinomial(data.total, shares / shares.sum()))
        prior, code = inner_and_code(self.prior_)
        return self._with_tails(recoded(self.learn_more(prior, data.recoded(code), stream), code))

    def learn_more(self, prior: Any, data: Observations, stream: Stream) -> Any:
        """As `learn`, given a prior that is nearly right."""
        return self.learn(data, stream, None)

    def student(self, covariance: str) -> Self:
        """An estimator of the same kind, for `denoise_model` to fit."""
        return clone(self)

    def observations(self, X: Any, noise: Any = MODEL_NOISE, errors: Any = None) -> tuple[Rows, Observations]:
        """The rows in the model's order of columns, and the same as seen through their noise."""
        check_is_fitted(self)
        rows, own = read_like(X, self.schema_, type(self).__name__), noise is MODEL_NOISE
        if own and errors is None and self.needs_noise_:
            raise InputError("this model was fitted with error bars that belong to the data: give these rows' own")
        remembered = noise is self.noise and self.noise_ and noise is not None and as_channel(noise).axes < 2
        if errors is None and (own or remembered):
            channel = self.noise_ and self.noise_.aligned(self.schema_.names)
        else:
            channel = _channel_of(rows, None if own else noise, errors, self.schema_.names)
        return observed(rows, self.schema_, channel or self._no_noise)

    def posteriors(self, data: Observations, with_variance: bool = False) -> Iterator[tuple[slice, Moments]]:
        prior = self.running_prior
        if self.safeguards_ is not None:
            prior = self.safeguards_.with_outliers(prior)
        with working(self):
            for rows, posterior in queries.posteriors(prior, data, self.stream["denoise"], with_variance):
                if self.safeguards_ is not None:
                    posterior = self.safeguards_.applied(posterior, data.loaded(rows))
                yield rows, posterior

    @property
    def running_prior(self) -> Any:
        """`prior_` with its tails, set to run where the estimator's parameters now say."""
        return self._with_tails(Pooled(self._placed_prior, self.pool_) if self.pool_ else self._placed_prior)

    def _with_tails(self, prior: Any) -> Any:
        return prior if self.fences_ is None else HeavyTailed(prior, self.fences_)

    @property
    def _placed_prior(self) -> Any:
        return self.prior_

    @property
    def stream(self) -> Stream:
        seeded = isinstance(self.random_state, numbers.Integral)
        return Stream(int(self.random_state) if seeded else self.seed_)

    def training_data(self, X: Any, errors: Any, visible: Any = None) -> tuple[Rows, Schema, Observations]:
        if errors is not None and self.noise is not None:
            raise InputError("give either noise or errors, not both")
        rows, columns = training_rows(X, self.noise if errors is None else Gaussian(1.0), visible or self.visible)
        rows, data = observed(rows, columns, _channel_of(rows, self.noise, errors, None) or self._no_noise)
        data.channel.check_for_fitting(data.values, columns.kinds)
        if columns.empty is not None:
            names = join_names([columns.name(column) for column in np.flatnonzero(columns.empty).tolist()])
            progress.note(f"Left empty, since they have no value to learn from: the columns {names}.")
        return rows, columns, data

    @property
    def _no_noise(self) -> Channel:
        return Exact(probabilities=self.visible == "binary")

    def _fresh_stream(self, random_state: Any) -> Stream:
        return Stream(seed_from(self.random_state if random_state is None else random_state))


@contextmanager
def working(model: Any) -> Iterator[None]:
    """On the threads, and with the progress shown, that its `n_jobs` and `verbose` ask for."""
    with parallel.threads(model.n_jobs), progress.shown(bool(model.verbose)):
        yield


def note_unseen(rows: Rows) -> None:
    if rows.unseen is not None and rows.columns is not None:
        names = join_names([rows.columns.name(at) for at in np.flatnonzero(rows.unseen.any(axis=0)).tolist()])
        progress.warn(
            f"Left as they are: {rows.unseen.sum():,} cells of {names}, whose categories the model hasn't seen."
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_diagonal(covariance: Any) -> bool:
    if covariance not in ("full", "diagonal"):
        raise InputError(f"covariance must be 'full' or 'diagonal', not {covariance!r}")
    return covariance == "diagonal"


def positive_integer(value: Any, name: str) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return int(value)


def _channel_of(rows: Rows, noise: Any, errors: Any, names: list[str] | None) -> Channel | None:
    """A noise with no labels goes with the rows as they were given. `names` are for rows that have none."""
    if errors is not None and noise is not None:
        raise InputError("give either noise or errors, not both")
    errors = to_pandas(errors)
    if errors is not None and not hasattr(errors, "iloc"):
        flat = {rows.row_shape: -1, (len(rows.values), *rows.row_shape): rows.values.shape}
        errors = np.reshape(errors, flat.get(np.shape(errors), np.shape(errors)))
    channel = as_channel(noise) if errors is None else Gaussian(errors)
    return channel and rows.aligned(channel, names)
