"""What every estimator does with its prior: fit, denoise, sample, score and save."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from debolt.core import queries
from debolt.core.channel import Channel
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.queries import Likelihood
from debolt.core.schema import Schema
from debolt.io import results
from debolt.io.noise.labelled import with_names
from debolt.io.options import MODEL_NOISE, Data, Noise, ReadOptions, Visible, noise_or_errors
from debolt.io.results import Quantity
from debolt.io.rows import Rows, read_rows
from debolt.priors import model_file
from debolt.priors.codes.recoded import inner_and_code, recoded
from debolt.priors.learning import screening
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.safeguards import Safeguards
from debolt.priors.sequential.sampler import SequentialSampler
from debolt.priors.stacking.stack import Stack, Stacked
from debolt.priors.tails import HeavyTailed, OutlierBounds
from debolt.runtime.arguments import positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError, finite
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.runtime.registries import register
from debolt.runtime.working import working

ESTIMATORS: dict[str, type["PriorEstimator"]] = {}  # Every subclass that sets a `name` adds itself.

_UNSEEN = 1e-6  # The probability that a score gives to a category which the model has never seen.


class PriorEstimator(BaseEstimator, ABC):
    """A prior and its learner, as a scikit-learn estimator.

    A subclass sets `name` and `prior_type`, and defines `learn`. It may override `learn_all`, `learn_more`,
    `for_folds`, `student`, `unseen_rows`, `parameters_per_column`, `prior_name`, `summary` and `placed_prior`.

    Parameters
    ----------
    noise, visible, random_state, n_jobs, verbose
        As for `BoltzmannMachine`.

    Attributes
    ----------
    name : str
        What `Denoiser(prior=)`, the command line and model files call it.
    description : str
        What to call it in a sentence, if not by its name.
    continuous_adjective : str
        What stands before that if all its columns are continuous.
    prior_type : type
        The class of what `learn` gives.
    holds_rows : bool
        Whether its model file lists rows of the data.
    models_whole_images : bool
        Whether, when it is asked for, it takes small images whole and not by patches.
    has_likelihood_bound : bool
        Whether its likelihood is only a lower bound.
    prior_ : Prior
        The distribution learnt for clean rows.
    schema_, row_shape_, n_features_in_, feature_names_in_
        Of the training rows.
    noise_ : Channel or None
        The noise that it remembers.
    needs_noise_ : bool
        Whether it was fitted with a noise that it can't remember, such as error bars for each cell.
    outlier_bounds_ : OutlierBounds or None
        The outlier bounds of the continuous columns, beyond which the prior gives way to a heavy tail.
    stack_ : Stack or None
        The base models that are stacked with it for imputation, if a `Denoiser` has given it any.
    sampler_ : SequentialSampler or None
        What draws its new rows in the prior's place, if a `Denoiser` found that to do better.
    safeguards_ : Safeguards or None
        Which observed cells it leaves as they are, if a `Denoiser` has checked it on held-out rows.
    denoised_ : bool
        Whether `denoise_model` made it. `noise_` was then another model's, and scores don't go through it.
    seed_ : int
        What `random_state` gave.
    """

    name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    continuous_adjective: ClassVar[str] = "continuous"
    prior_type: ClassVar[type[Prior]]
    holds_rows: ClassVar[bool] = False
    models_whole_images: ClassVar[bool] = False
    has_likelihood_bound: ClassVar[bool] = False

    def __init__(
        self,
        noise: Noise = None,
        *,
        visible: Visible = "auto",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.visible = visible
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            register(ESTIMATORS, cls.name, cls)

    @abstractmethod
    def learn(self, data: Observations, stream: Stream) -> Prior:
        """Learn the distribution of clean rows. `data.tilt()` is all that is known of them."""

    # What users call.

    def fit(
        self,
        X: Data,
        y: None = None,
        errors: Data = None,
        sample_weight: Data = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Self:
        """Learn the distribution of clean rows from observed ones.

        Parameters
        ----------
        X : array of shape (rows, ...) or data frame
            NaN marks a missing value.
        y : ignored
        errors : array or data frame, optional
            Gaussian error bars, as for `Gaussian`'s sigma, in place of `noise`.
        sample_weight : array of shape (rows,), optional
            How many times each row was observed, as whole numbers.
        checkpoint : path, optional
            A file in which a Boltzmann machine or a neural prior keeps its state as it trains. Delete it afterwards.
        resume : bool
            Go on from that file, to the model that an unbroken fit would have given.

        Returns
        -------
        self

        Examples
        --------
        >>> from debolt import Flip, Mixture
        >>> noisy = Flip(0.1).corrupt([[0] * 8, [1] * 8] * 100, random_state=0)
        >>> Mixture(2, Flip(0.1), random_state=0).fit(noisy).weights_.round(1)
        array([0.5, 0.5])
        """
        with working(self):
            rows = self.read_for_fitting(X, errors).repeated(sample_weight)
        return self.fit_observations(rows.observations, rows.schema, checkpoint, resume)

    def denoise(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Data:
        """Estimate each clean row, and impute its missing values.

        Parameters
        ----------
        X : array or data frame
        noise : optional
            By default the model's own. None means that the rows are clean but for missing values.
        errors : array or data frame, optional
            As for `fit`.

        Returns
        -------
        array or data frame like `X`
            The posterior mean of each continuous cell, and the likeliest value of each other.

        Examples
        --------
        >>> from debolt import Mixture
        >>> model = Mixture(2, random_state=0).fit([[0] * 4, [1] * 4] * 50)
        >>> model.denoise([[1, 1, np.nan, 1]])
        array([[1, 1, 1, 1]], dtype=uint8)
        """
        rows = self.read(X, noise, errors)
        rows.warn_of_unseen()
        return results.like_input(rows, results.estimates(rows, self.posteriors(rows.observations)))

    def posterior(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> tuple[Data, Data]:
        """Give each clean cell's posterior mean and standard deviation.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.

        Returns
        -------
        mean, std : arrays or data frames like `X`
            A binary cell's mean is P(1). A category has its likeliest value, and the probability of any other.

        Examples
        --------
        >>> from debolt import Mixture
        >>> model = Mixture(1).fit([[0, 1], [1, 1]] * 50)
        >>> model.posterior([[np.nan, 1]])[0].round(1)
        array([[0.5, 1. ]])
        """
        rows = self.read(X, noise, errors)
        means, stds = results.means_and_stds(rows, self.posteriors(rows.observations, with_variance=True))
        return results.like_input(rows, means, Quantity.MEAN), results.like_input(rows, stds, Quantity.STD)

    def posterior_batches(
        self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None, spread: bool = False
    ) -> Iterator[tuple[slice, Moments]]:
        """Give the posterior a batch of rows at a time, for data larger than memory.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        spread : bool
            Whether to work out variances too.

        Returns
        -------
        iterator of (slice, Moments)
            Each batch's rows, and their moments as flat rows.

        Examples
        --------
        >>> from debolt import Mixture
        >>> model = Mixture(1).fit([[0, 1], [1, 1]] * 50)
        >>> [moments.mean.shape for _, moments in model.posterior_batches(np.ones((3, 2)))]
        [(3, 2)]
        """
        rows = self.read(X, noise, errors)
        order = results.input_order(rows)
        batches = self.posteriors(rows.observations, spread)
        return ((part, moments.of_columns(order, rows.schema.kinds)) for part, moments in batches)

    def sample_posterior(
        self,
        X: Data,
        n_samples: int = 1,
        noise: Noise = MODEL_NOISE,
        errors: Data = None,
        random_state: RandomState = None,
    ) -> Array:
        """Draw clean rows, given each observed one.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        n_samples : int
        random_state : int, generator or None
            By default the model's own.

        Returns
        -------
        array of shape (n_samples, rows, ...)

        Examples
        --------
        >>> from debolt import Mixture
        >>> model = Mixture(1).fit([[0, 1], [1, 1]] * 50)
        >>> model.sample_posterior([[np.nan, 1]], 5).shape
        (5, 1, 2)
        """
        rows = self.read(X, noise, errors)
        count = positive_integer(n_samples, "n_samples")
        stream = self._fresh_stream(random_state)["posterior"]
        with working(self):
            draws = queries.posterior_draws(self.running_prior, rows.observations, stream, count)
        draws = results.with_labels(results.settled(rows, draws), self.schema_)
        return draws[:, :, results.input_order(rows)].reshape(count, -1, *rows.cells.row_shape)

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> Data:
        """Draw new clean rows.

        Parameters
        ----------
        n_samples : int
        random_state : int, generator or None
            By default the model's own.

        Returns
        -------
        array or data frame
            In the training rows' shape and units. It is a data frame if their columns had labels, words or symbols.

        Examples
        --------
        >>> from debolt import Mixture
        >>> Mixture(1).fit([[0, 1], [1, 1]] * 50).sample(3).shape
        (3, 2)
        """
        return results.like_training_data(self.sample_codes(n_samples, random_state), self.schema_)

    def likelihood(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None, effort: float = 1.0) -> Likelihood:
        """Give the log-likelihoods of rows as observed through the noise, with their Monte Carlo error.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        effort : float
            It scales the work that annealed importance sampling may take.

        Returns
        -------
        Likelihood

        Examples
        --------
        >>> from debolt import Mixture
        >>> Mixture(1).fit([[0], [1]] * 50).likelihood([[1]]).exact
        True
        """
        check_is_fitted(self)
        if self.denoised_ and noise is MODEL_NOISE:
            noise = None
        rows = self.read(X, noise, errors)
        with working(self):
            result = queries.likelihood(self.running_prior, rows.observations, self.stream["score"], effort)
        if rows.unseen is not None:
            result = result.shifted(rows.unseen.sum(axis=1) * np.log(_UNSEEN))
        return result.counted(rows.observations.counts)

    def score_samples(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Array:
        """Give each row's log-likelihood, as observed through the noise.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.

        Returns
        -------
        array of shape (rows,)
            In nats. A neural prior's are lower bounds.

        Examples
        --------
        >>> from debolt import Mixture
        >>> np.exp(Mixture(1).fit([[0], [1]] * 50).score_samples([[1]])).round(2)
        array([0.5])
        """
        result = self.likelihood(X, noise, errors)
        if not result.converged:
            warnings.warn(
                "annealed importance sampling hasn't converged: the mean log-likelihood is from "
                f"{result.low:.2f} to {result.high:.2f}",
                ConvergenceWarning,
                stacklevel=2,
            )
        return result.rows

    def score(self, X: Data, y: None = None, noise: Noise = MODEL_NOISE, errors: Data = None) -> float:
        """Give the mean of `score_samples`. It needs no clean data, so it can drive `GridSearchCV`.

        Parameters
        ----------
        X, noise, errors
            As for `denoise`.
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> from debolt import Mixture
        >>> round(Mixture(1).fit([[0], [1]] * 50).score([[0], [1]]), 2)
        -0.69
        """
        return float(self.score_samples(X, noise, errors).mean())

    def save(self, path: str | Path) -> None:
        """Write a safetensors file, which `debolt.load` reads.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> from debolt import Mixture
        >>> Mixture(1).fit([[0], [1]] * 50).save("coin.safetensors")
        """
        check_is_fitted(self)
        model_file.save(self, Path(path))

    @property
    def column_names_(self) -> list[str] | None:
        """The training rows' names for their columns, if they had any."""
        return self.schema_.given_names

    @property
    def feature_names_in_(self) -> Array:
        """The same, as scikit-learn has them."""
        if self.column_names_ is None:
            raise AttributeError("the training rows' columns had no names")
        return np.array(self.column_names_, object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return len(self.schema_)

    @property
    def row_shape_(self) -> tuple[int, ...]:
        """The shape of one training row."""
        return self.schema_.shape

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prior_")

    # What a subclass may override, to do better than `learn` alone allows.

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Learn the final prior, with whatever the schema and a checkpoint add to `learn`."""
        return self.learn(data, stream)

    def learn_more(self, prior: Prior, data: Observations, stream: Stream) -> Prior:
        """Do as `learn` does, given a prior that is nearly right."""
        return self.learn(data, stream)

    def for_folds(self, n_rows: int) -> Self:
        """Give an unfitted copy that learns a prior like the fitted one from most of these rows."""
        return clone(self)

    def student(self, covariance: str) -> Self:
        """Give an estimator of the same kind, for `denoise_model` to fit."""
        return clone(self)

    @property
    def unseen_rows(self) -> Array | None:
        """Training rows that it didn't learn from. One that has them isn't fitted again for each fold."""
        return None

    @property
    def parameters_per_column(self) -> float:
        """About how many parameters one cell can move. With many rows for each, a row's own noise does no harm."""
        return np.inf

    @property
    def prior_name(self) -> str:
        """What `Denoiser.prior_name_` calls the fitted prior."""
        return self.name

    def summary(self) -> str:
        """Say in a few words what the fitted prior is."""
        facts = [in_words(name, value) for name, value in self.prior_.describe().items()]
        return ", ".join([self.description or self.name, *facts])

    @property
    def placed_prior(self) -> Prior:
        """`prior_`, set to run where the estimator's parameters now say."""
        return self.prior_

    # What the rest of debolt builds on.

    def read_for_fitting(self, X: Data, errors: Data = None) -> Rows:
        """Read training rows, and infer their schema."""
        rows = read_rows(X, ReadOptions.plain(noise_or_errors(self.noise, errors), self.visible))
        rows.check_for_fitting()
        return rows

    def read(self, X: Data, noise: Noise = MODEL_NOISE, errors: Data = None) -> Rows:
        """Read rows for the fitted model. `Rows` are taken as they are."""
        check_is_fitted(self)
        if isinstance(X, Rows):
            return X
        options = ReadOptions.plain(None, self.visible)
        # The constructor's noise goes by position, and the remembered one by the columns' names.
        is_remembered = noise is MODEL_NOISE or (noise is self.noise and noise is not None and self.noise_ is not None)
        if errors is not None or not is_remembered:
            options = replace(options, noise=noise_or_errors(None if noise is MODEL_NOISE else noise, errors))
        elif self.needs_noise_:
            raise InputError("this model was fitted with error bars that belong to the data: give these rows' own")
        else:
            options = replace(options, stored_noise=self.noise_)
        return read_rows(X, options, self.schema_, type(self).__name__)

    def fit_observations(
        self, data: Observations, schema: Schema, checkpoint: str | Path | None = None, resume: bool = False
    ) -> Self:
        """Do as `fit` does, for data that has been read."""
        seed = seed_from(self.random_state)
        with working(self):
            saved = None
            if checkpoint is not None:
                saved = Checkpoint.at(Path(checkpoint), resume, data, model_file.stored_options(self), seed)
                seed = saved.identity["seed"]
            prior = self.learn_all(data, schema, Stream(seed)["fit"], saved)
        return self.adopt(prior, schema, seed, data.channel, screening.outlier_bounds_of(data))

    def adopt(
        self,
        prior: Prior,
        schema: Schema,
        seed: int,
        channel: Channel | None,
        outlier_bounds: OutlierBounds | None = None,
        stack: Stack | None = None,
    ) -> Self:
        """Become fitted, with this prior. `channel` goes by the positions of the schema's columns."""
        finite("the model", np.zeros(1), *prior.to_arrays().values())
        self.prior_ = prior
        self.schema_ = schema
        self.seed_ = seed
        self.outlier_bounds_ = outlier_bounds
        self.stack_ = stack
        self.sampler_: SequentialSampler | None = None
        self.safeguards_: Safeguards | None = None
        self.denoised_ = False
        noise = None if channel is None else channel.reusable
        self.needs_noise_ = noise is not None and noise.ndim > 1
        self.noise_: Channel | None = None
        if noise is not None and noise.is_noise and not self.needs_noise_:
            self.noise_ = clone(with_names(noise, schema.names))
        return self

    @property
    def running_prior(self) -> Prior:
        """The prior that answers questions: `prior_`, with any stacked base models and heavy tails."""
        if self.stack_ is None:
            return self._with_tails(self.placed_prior)
        return self._with_tails(Stacked(self.placed_prior, self.stack_))

    @property
    def stream(self) -> Stream:
        """The random stream of estimates, which are the same at every call."""
        if isinstance(self.random_state, Integral):
            return Stream(int(self.random_state))
        return Stream(self.seed_)

    def posteriors(self, data: Observations, with_variance: bool = False) -> Iterator[tuple[slice, Moments]]:
        """Yield each batch's rows and their posterior moments, under any safeguards."""
        prior = self.running_prior
        if self.safeguards_ is not None:
            prior = self.safeguards_.with_outliers(prior)
        with working(self):
            for rows, posterior in queries.posteriors(prior, data, self.stream["denoise"], with_variance):
                if self.safeguards_ is not None:
                    posterior = self.safeguards_.applied(posterior, data.loaded(rows))
                yield rows, posterior

    def sample_codes(self, n_samples: int, random_state: RandomState = None) -> Array:
        """Draw flat rows in which categories are codes, and nothing is yet rounded or bounded."""
        check_is_fitted(self)
        count = positive_integer(n_samples, "the number of samples")
        with working(self):
            source = self.sampler_ or self.running_prior
            return finite("a sample", source.sample(count, self._fresh_stream(random_state)["sample"]))

    def bootstrap_prior(self, data: Observations, stream: Stream) -> Prior:
        """Learn the prior again from a bootstrap sample of its own training rows."""
        shares = data.row_counts / data.total
        resampled = replace(data, counts=stream.generator().multinomial(data.total, shares))
        prior, code = inner_and_code(self.prior_)
        return self._with_tails(recoded(self.learn_more(prior, resampled.recoded(code), stream), code))

    def _with_tails(self, prior: Prior) -> Prior:
        if self.outlier_bounds_ is None:
            return prior
        return HeavyTailed(prior, self.outlier_bounds_)

    def _fresh_stream(self, random_state: RandomState) -> Stream:
        return Stream(seed_from(self.random_state if random_state is None else random_state))


def in_words(name: str, value: object) -> str:
    """Give "3 components" for `describe`'s {"components": 3}."""
    noun = name.removesuffix("s") if value == 1 else name
    return f"{value} {noun.replace('_', ' ')}"
