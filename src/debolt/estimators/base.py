"""What every estimator does with its prior: denoise, sample, score and save."""

import numbers
import secrets
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from debolt import parallel, progress
from debolt.arrays import Array
from debolt.channels import Channel, ExactBits, Gaussian, Observations
from debolt.channels.base import first_non_bit
from debolt.errors import InputError
from debolt.estimators import storage
from debolt.estimators.rows import Rows, has_values, read_rows, repeats
from debolt.priors.base import Moments
from debolt.priors.batches import Likelihood, in_batches, likelihood
from debolt.randomness import Stream
from debolt.tilt import Subset, TiltedRows
from debolt.training.checkpoints import Checkpoint

OWN_NOISE: Any = "own"  # The default for `noise=`, where None means that the rows are clean.


class Denoiser(BaseEstimator, ABC):
    """Attributes after `fit`:

    prior_: the law learnt for clean rows.
    noise_: the noise that it remembers, or None.
    needs_noise_: whether it was fitted with a noise that it can't remember, such as error bars for each cell.
    row_shape_, n_features_in_, feature_names_in_: of the training rows.
    seed_: what `random_state` gave.
    """

    noise: Channel | None
    visible: str
    random_state: Any
    n_jobs: int | None
    verbose: bool

    prior_: Any
    noise_: Channel | None
    needs_noise_: bool
    row_shape_: tuple[int, ...]
    n_features_in_: int
    feature_names_in_: Array
    seed_: int

    @abstractmethod
    def _learn(self, data: Any, binary: bool, stream: Stream, checkpoint: Checkpoint | None) -> Any:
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
        rows = read_rows(X)
        channel = self._training_channel(rows, errors)
        seed, observations = seed_from(self.random_state), Observations(rows.values, channel)
        data: TiltedRows = observations
        if sample_weight is not None:
            data = Subset(observations, repeats(sample_weight, len(rows.values)))
        with self._working():
            kept = None
            if checkpoint is not None:
                weights = None if sample_weight is None else zlib.crc32(np.asarray(sample_weight, float).tobytes())
                options = storage.stored_options(self) | {"sample_weight": weights}
                kept = Checkpoint.at(Path(checkpoint), resume, observations, options, seed)
                seed = kept.identity["seed"]
            prior = self._learn(data, channel.binary, Stream(seed)["fit"], kept)
        self._adopt(prior, rows.row_shape, rows.names, seed, channel)
        return self

    def denoise(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> Any:
        """The best guess at each clean row, blanks filled: the posterior mean, or each bit's likelier value."""
        rows = self._read(X)
        clean = np.empty(rows.values.shape, np.uint8 if self.prior_.binary else np.float64)
        for part, moments in self.posterior_batches(rows, noise, errors):
            clean[part] = moments.mean > 0.5 if self.prior_.binary else moments.mean
        return rows.like_input(clean)

    def posterior(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> tuple[Any, Any]:
        """Each clean cell's posterior mean and standard deviation. For bits the mean is P(clean bit = 1)."""
        rows = self._read(X)
        mean, spread = np.empty((2, *rows.values.shape))
        for part, moments in self.posterior_batches(rows, noise, errors, spread=True):
            mean[part], spread[part] = moments.mean, moments.variance
        return rows.like_input(mean), rows.like_input(np.sqrt(spread))

    def posterior_batches(
        self, X: Any, noise: Any = OWN_NOISE, errors: Any = None, spread: bool = False
    ) -> Iterator[tuple[slice, Moments]]:
        """Posterior moments of flat rows, a batch at a time, for data larger than memory."""
        data, prior = self._observations(self._read(X), noise, errors), self._prior
        batches = in_batches(
            prior, data, lambda tilt, own: prior.posterior(tilt, own, spread), self._stream["denoise"], "Denoising"
        )
        with self._working():
            yield from batches

    def sample_posterior(
        self, X: Any, n_samples: int = 1, noise: Any = OWN_NOISE, errors: Any = None, random_state: Any = None
    ) -> Array:
        """Clean rows drawn given each observed row: (n_samples, rows, ...)."""
        rows, count = self._read(X), positive_integer(n_samples, "n_samples")
        data, prior = self._observations(rows, noise, errors), self._prior
        stream = self._fresh_stream(random_state)["posterior"]
        with self._working():
            batches = in_batches(
                prior, data, lambda tilt, own: prior.sample_posterior(tilt, own, count), stream, "Sampling"
            )
            draws = np.concatenate([draws for _, draws in batches], axis=1)
        if rows.order is not None:
            draws = draws[:, :, np.argsort(rows.order)]
        return draws.reshape(count, -1, *rows.row_shape)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """New clean rows, in the training rows' shape and units."""
        check_is_fitted(self)
        count = positive_integer(n_samples, "the number of samples")
        with self._working():
            return self._prior.sample(count, self._fresh_stream(random_state)["sample"]).reshape(-1, *self.row_shape_)

    def likelihood(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None, effort: float = 1.0) -> Likelihood:
        """Log-likelihoods of rows as seen through the noise, with their error. `effort` scales the work allowed."""
        data = self._observations(self._read(X), noise, errors)
        with self._working():
            return likelihood(self._prior, data, self._stream["score"], effort)

    def score_samples(self, X: Any, noise: Any = OWN_NOISE, errors: Any = None) -> Array:
        """Each row's log-likelihood in nats, as seen through the noise."""
        result = self.likelihood(X, noise, errors)
        if not result.converged:
            message = (
                f"annealing hasn't converged: the mean log-likelihood is from {result.low:.2f} to {result.high:.2f}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return result.rows

    def score(self, X: Any, y: Any = None, noise: Any = OWN_NOISE, errors: Any = None) -> float:
        """The mean of `score_samples`. It needs no clean data, so it can drive `GridSearchCV`."""
        return float(self.score_samples(X, noise, errors).mean())

    def save(self, path: str | Path) -> None:
        """Write a safetensors file, which `debolt.load` reads."""
        check_is_fitted(self)
        storage.save(self, Path(path))

    @property
    def column_names_(self) -> list[str] | None:
        check_is_fitted(self)
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prior_")

    def _adopt(
        self, prior: Any, row_shape: tuple[int, ...], names: list[str] | None, seed: int, channel: Channel | None
    ) -> None:
        self.prior_, self.row_shape_, self.n_features_in_, self.seed_ = prior, tuple(row_shape), prior.columns, seed
        self.needs_noise_ = channel is not None and channel.belongs_to_rows
        noiseless = channel is None or channel.describe() == "none"
        self.noise_ = None if noiseless or self.needs_noise_ else clone(channel)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _student(self, covariance: str) -> Self:
        """An estimator of the same kind, for `denoise_model` to fit."""
        return clone(self)

    @property
    def _prior(self) -> Any:
        """`prior_`, set to run where the estimator's parameters now say."""
        return self.prior_

    def _training_channel(self, rows: Rows, errors: Any) -> Channel:
        if self.visible not in ("auto", "binary", "gaussian"):
            raise InputError(f"visible must be 'auto', 'binary' or 'gaussian', not {self.visible!r}")
        if errors is not None and self.noise is not None:
            raise InputError("give either noise or errors, not both")
        if not has_values(rows.values):
            raise InputError("every cell of the data is blank")
        noise = self.noise if errors is None else _error_bars(errors, rows)
        noise = noise.aligned(rows.frame) if isinstance(noise, Channel) else noise
        binary = self.visible == "binary"
        if self.visible == "auto":
            binary = getattr(noise, "binary", False) if noise is not None else not first_non_bit(rows.values)
        channel = _checked_channel(noise, binary, self.visible == "binary", rows)
        channel.check_for_fitting(rows.values)
        return channel

    def _read(self, X: Any) -> Rows:
        check_is_fitted(self)
        rows = X if isinstance(X, Rows) else read_rows(X)
        if rows.values.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: the data has the wrong number of columns for this model"
            )
        return rows.matched(getattr(self, "feature_names_in_", None))

    def _suited(self, noise: Channel | None) -> Channel:
        """A noise as a channel, once it is known to suit this model's kind and width."""
        return self._observations(self._read(np.zeros((1, self.n_features_in_))), noise, None).channel

    def _observations(self, rows: Rows, noise: Any, errors: Any) -> Observations:
        if errors is not None:
            if noise is not OWN_NOISE and noise is not None:
                raise InputError("give either noise or errors, not both")
            noise = _error_bars(errors, rows)
        elif noise is OWN_NOISE:
            if self.needs_noise_:
                raise InputError("this model was fitted with error bars that belong to the data: give these rows' own")
            noise = self.noise_
        elif isinstance(noise, Channel):
            noise = noise.aligned(rows.frame)
            noise = noise if rows.order is None else noise.reordered(rows.order, len(rows.order))
        return Observations(rows.values, _checked_channel(noise, self.prior_.binary, self.visible == "binary", rows))

    @property
    def _stream(self) -> Stream:
        seeded = isinstance(self.random_state, numbers.Integral)
        return Stream(int(self.random_state) if seeded else self.seed_)

    def _fresh_stream(self, random_state: Any) -> Stream:
        return Stream(seed_from(self.random_state if random_state is None else random_state))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with parallel.threads(self.n_jobs), progress.shown(bool(self.verbose)):
            yield


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    raise InputError(f"random_state must be an integer, a NumPy generator or None, not {random_state!r}")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def positive_integer(value: Any, name: str) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return int(value)


def _error_bars(errors: Any, rows: Rows) -> Gaussian:
    """Error bars come in the shape of the rows as given, and in their order unless they are named."""
    errors = Gaussian(errors).aligned(rows.frame).sigma
    sigma = errors.to_numpy(np.float64, na_value=np.nan) if hasattr(errors, "iloc") else np.asarray(errors)
    if sigma.shape == (len(rows.values), *rows.row_shape):
        sigma = sigma.reshape(rows.values.shape)
    elif sigma.shape == rows.row_shape:
        sigma = sigma.reshape(-1)
    return Gaussian(sigma) if rows.order is None else Gaussian(sigma).reordered(rows.order, len(rows.order))


def _checked_channel(noise: Any, binary: bool, probabilities: bool, rows: Rows) -> Channel:
    if noise is None:
        noise = ExactBits(probabilities) if binary else Gaussian(0.0)
    if not isinstance(noise, Channel):
        raise InputError(f"noise must be an object such as Flip(0.1) or Gaussian(25), not {noise!r}")
    if noise.binary != binary:
        suited = "flips or Hamming distortion" if binary else "Gaussian noise or squared error"
        raise InputError(
            f"{type(noise).__name__} doesn't suit a {'binary' if binary else 'real-valued'} model: use {suited}"
        )
    noise.check(rows.values)
    return noise
