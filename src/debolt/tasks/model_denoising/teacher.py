"""The model that is to be denoised, the teacher, as its samples. It may be debolt's own or any other."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.validation import check_is_fitted

from debolt.core.schema import Schema
from debolt.io.frames import is_frame, to_pandas
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import Data, ReadOptions
from debolt.priors.boltzmann.estimator import BoltzmannMachine
from debolt.priors.estimator import PriorEstimator
from debolt.priors.neural.estimator import NeuralPrior
from debolt.runtime.arguments import positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.tasks.denoising.reading import read_rows_job

# Samples cost only time and memory, so by default there are as many as fill this many cells, within these limits.
_SAMPLE_CELLS = 3e7
_MIN_SAMPLES = 5000
_MAX_SAMPLES = 100_000
# The limit where each sample is slow: for a prior that is yet to be chosen, and for a machine's Markov chains.
_MAX_SLOW_SAMPLES = 20_000
_SMALL_MACHINE = 10_000  # weights, of which those samples are at least two to each
_ROWS_A_CALL = 1000  # A network's activations for many more could fill the memory.
_HELD_OUT = 500  # The checks only have to show a plain failure. More would be slower.
_HELD_OUT_DIVISOR = 10  # Samples that were given can't be replaced, so the checks get at most a tenth.
_MIN_GIVEN_SAMPLES = 20  # Two are then held out, which is the least that shows a sampling error.


@dataclass(frozen=True)
class Teacher:
    """A model's samples, as flat rows in which categories are codes.

    Attributes
    ----------
    samples : array of shape (rows, columns)
        Those that the student learns from, in a random order.
    held_out : array of shape (rows, columns)
        Those that it is checked on.
    schema : Schema
    model : PriorEstimator or None
        None if the model isn't debolt's, so that nothing but its samples is known.
    """

    samples: Array
    held_out: Array
    schema: Schema
    model: PriorEstimator | None = None

    @classmethod
    def of_estimator(cls, model: PriorEstimator, n_samples: int | None, seed: int) -> Self:
        """Sample one of debolt's models."""
        max_samples = _MAX_SAMPLES
        if is_small_machine(model) or isinstance(model, NeuralPrior):
            max_samples = _MAX_SLOW_SAMPLES
        count = _sample_count(n_samples, model.n_features_in_, max_samples)
        rows = model.sample_codes(count + _HELD_OUT, seed)
        return cls._split(rows, _HELD_OUT, count, model.schema_, model, seed)

    @classmethod
    def of_foreign(cls, source: object, options: ReadOptions, n_samples: int | None, seed: int) -> Self:
        """Read samples, or draw them from a function of n or from anything with `sample(n)`."""
        draw = _sampler_of(source)
        if draw is not None:
            source = _drawn(draw, n_samples)
        rows = read_rows_job(as_data(source), options).rows
        noise_for_schema(options.noise, rows.schema)  # It refuses the noises that only data can have.
        codes = rows.each_row()
        if np.isnan(codes).any():
            raise InputError("a model's samples have no missing values, but these do: for data, use `fit`")
        if len(codes) < _MIN_GIVEN_SAMPLES:
            raise InputError(f"denoising a model takes at least {_MIN_GIVEN_SAMPLES} samples, not {len(codes)}")
        count = len(codes) if n_samples is None else positive_integer(n_samples, "n_samples")
        n_held_out = min(_HELD_OUT, len(codes) // _HELD_OUT_DIVISOR)
        return cls._split(codes, n_held_out, count, rows.schema, None, seed)

    @classmethod
    def _split(
        cls, rows: Array, n_held_out: int, count: int, schema: Schema, model: PriorEstimator | None, seed: int
    ) -> Self:
        """Shuffle the rows, since some samplers sort them by component, and hold some out."""
        if schema.kinds.is_continuous.any() and rows.dtype.kind != "f":
            rows = rows.astype(np.float64)
        order = Stream(seed)["shuffle"].generator().permutation(len(rows))
        held_out, rest = np.split(order, [n_held_out])
        return cls(rows[rest[:count]], rows[held_out], schema, model)


def is_small_machine(model: PriorEstimator | None) -> bool:
    """Tell whether a model is a Boltzmann machine with so few weights that a short fit to fewer samples will do."""
    return isinstance(model, BoltzmannMachine) and model.n_features_in_ * sum(model.hidden_sizes_) <= _SMALL_MACHINE


def machine_of(rbm: BernoulliRBM) -> BoltzmannMachine:
    """Give debolt's machine with the same distribution as scikit-learn's."""
    check_is_fitted(rbm)
    return BoltzmannMachine.from_parameters([rbm.components_.T], [rbm.intercept_visible_, rbm.intercept_hidden_])


def _sample_count(n_samples: int | None, n_columns: int, max_samples: int) -> int:
    if n_samples is None:
        return int(np.clip(_SAMPLE_CELLS / n_columns, _MIN_SAMPLES, max_samples))
    return positive_integer(n_samples, "n_samples")


def _sampler_of(source: object) -> Callable[[int], object] | None:
    """Give a function that draws n samples, or None if `source` is samples already."""
    # A data frame has a `sample` too.
    if isinstance(source, str | PathLike) or (hasattr(source, "__len__") and not callable(source)):
        return None
    sample = getattr(source, "sample", source)
    if not callable(sample):
        raise InputError(
            "denoise_model takes a fitted model of debolt's, samples, a function of n that draws them, or "
            f"anything with sample(n), and not {type(source).__name__}"
        )
    if hasattr(source, "event_shape"):  # PyTorch's distributions take a shape.
        return lambda count: sample((count,))
    return sample


def _drawn(draw: Callable[[int], object], n_samples: int | None) -> Data:
    """Draw samples a batch at a time, with some to hold out."""
    first = _batch(draw, _ROWS_A_CALL)
    count = _sample_count(n_samples, first.size // len(first), _MAX_SLOW_SAMPLES) + _HELD_OUT
    batches = [first]
    while len(batches) * _ROWS_A_CALL < count:
        batches.append(_batch(draw, _ROWS_A_CALL))
        if np.array_equal(batches[-1], first):  # Its seed is fixed, so only one call gives distinct rows.
            return _batch(draw, count)
    if is_frame(first):
        import pandas as pd

        return pd.concat(batches, ignore_index=True)
    return np.concatenate(batches)


def _batch(draw: Callable[[int], object], count: int) -> Data:
    torch = sys.modules.get("torch")
    with nullcontext() if torch is None else torch.no_grad():
        batch = as_data(draw(count))
    if not is_frame(batch):
        batch = np.asarray(batch)
    if batch.shape[:1] != (count,):
        raise InputError(f"the model was asked for {count:,} samples, and gave an array of shape {batch.shape}")
    return batch


def as_data(samples: Data) -> Data:
    """Give rows in a form that `debolt.io` reads."""
    if isinstance(samples, tuple) and samples and np.ndim(samples[0]) > 1:
        samples = samples[0]  # scikit-learn's mixtures give each sample's component too.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(samples, torch.Tensor):
        samples = samples.detach().cpu()
        if samples.dtype == torch.bfloat16:  # NumPy has no such type.
            samples = samples.float()
        samples = samples.numpy()
    if isinstance(samples, np.ndarray) and samples.ndim == 1:
        return samples[:, None]
    return to_pandas(samples)
