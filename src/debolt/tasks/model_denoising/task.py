"""`denoise_model`: what users call."""

from typing import TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from debolt.channels.parameters import as_numbers, checked_beta
from debolt.images.denoiser import PatchDenoiser
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import Data, Noise
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, seed_from
from debolt.runtime.working import working
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.model_denoising.beta_choice import BetaChoice, fit_to_level, fit_to_rows
from debolt.tasks.model_denoising.student import Student

Model = TypeVar("Model", bound=PriorEstimator | PatchDenoiser | Denoiser)

_MIN_CLEAN_ROWS = 6  # Two are held out, and the rest must show a variance with its sampling error.


def denoise_model(
    model: Model,
    noise: Noise = None,
    *,
    beta: float | None = None,
    distortion_level: float | None = None,
    data: Data = None,
    covariance: str = "full",
    n_samples: int | None = None,
    random_state: RandomState = None,
    **options: object,
) -> Model:
    """Learn a new model of the same kind from `model`'s samples, as though they were noisy.

    This is the method of Li and Chen (2020): if a model's distribution is the clean one seen through a noise, then
    the Blahut-Arimoto algorithm on its samples, under the matching distortion, recovers the clean one.
    Give exactly one of `noise`, `beta`, `distortion_level` and `data`.

    Parameters
    ----------
    model : fitted estimator, Denoiser or PatchDenoiser
    noise : a noise, or a dictionary of noises by column, optional
        What the model's error is taken to be.
    beta : float, optional
        The slope, in nats a unit of Hamming distortion for discrete columns, or of squared error for continuous ones.
    distortion_level : float, optional
        The mean distortion a row to reach.
    data : array or data frame, optional
        Clean rows, which set the noise and nothing else: it is what the samples have and they lack. Unless both the
        likelihood and the Fréchet distance improve on some that are held out, the result is a copy of `model`.
    covariance : "full" or "diagonal"
        Of a new Boltzmann machine's continuous columns.
    n_samples : int, optional
        How many samples the new model learns from. By default from 5,000 to 100,000, according to their width.
    random_state : int, generator or None
        By default the model's own.
    **options
        Further parameters of the new model.

    Returns
    -------
    A fitted model of the same class
        It remembers the noise, or the noise that its β stands for, to denoise rows. That was the model's noise and not
        the data's, so `score` takes rows to be clean unless it is given one. After `distortion_level` or `data`, its
        `beta_choice_` holds the evidence for its β.

    Examples
    --------
    >>> from debolt import Flip, ProbabilityTable
    >>> clean = [[0, 0, 0], [1, 1, 1]] * 500
    >>> noisy = ProbabilityTable(random_state=0).fit(Flip(0.1).corrupt(clean, random_state=0))
    >>> denoised = denoise_model(noisy, Flip(0.1), n_samples=5000)
    >>> round(noisy.score(clean), 1), round(denoised.score(clean), 1)
    (-1.0, -0.7)
    """
    estimator = _row_estimator(model)
    if sum(given is not None for given in (noise, beta, distortion_level, data)) != 1:
        raise InputError("give exactly one of a noise, a beta, a distortion level, or clean data")
    channel = noise_for_schema(noise, estimator.schema_).channel
    if beta is not None:
        checked_beta(beta)
    if distortion_level is not None and not 0 < as_numbers(distortion_level, "the distortion level") < np.inf:
        raise InputError(f"the distortion level must be a positive number, not {distortion_level}")
    clean = None if data is None else _read_clean_rows(estimator, data)
    seed = seed_from(estimator.random_state if random_state is None else random_state)

    choice = None
    with working(estimator):
        student = Student(estimator, covariance, n_samples, seed, options)
        if clean is not None:
            denoised, choice = fit_to_rows(student, clean)
        elif distortion_level is not None:
            denoised, choice = fit_to_level(student, float(distortion_level))
        elif beta is not None:
            denoised = student.fit_at_beta(beta)
            denoised.denoised_ = True
        elif channel is not None:
            denoised = student.fit(channel)
            denoised.denoised_ = True
        else:
            raise InputError("the noise falls on none of the model's columns")
    return _wrapped_like(model, denoised, choice)


def _row_estimator(model: object) -> PriorEstimator:
    """Give the fitted estimator of rows that a model is, or holds. For images its rows are patches."""
    if not isinstance(model, PriorEstimator | PatchDenoiser | Denoiser):
        raise InputError(f"denoise_model takes one of debolt's fitted models, and not {type(model).__name__}")
    check_is_fitted(model)
    if isinstance(model, Denoiser):
        return _row_estimator(model.model_)
    if isinstance(model, PatchDenoiser):
        return model.learn_patch_model()
    return model


def _wrapped_like(model: Model, denoised: PriorEstimator, choice: BetaChoice | None) -> Model:
    """Put the denoised estimator in whatever held the original, and give each layer the evidence for its β."""
    result: PriorEstimator | PatchDenoiser | Denoiser = denoised
    if isinstance(model, Denoiser):
        result = model.around(_wrapped_like(model.model_, denoised, choice))
    elif isinstance(model, PatchDenoiser):
        result = model.around(_wrapped_like(model.learn_patch_model(), denoised, choice))
    if choice is not None:
        result.beta_choice_ = choice
    return cast(Model, result)


def _read_clean_rows(model: PriorEstimator, data: Data) -> Array:
    rows = model.read(data, None).each_row()
    if len(rows) < _MIN_CLEAN_ROWS or np.isnan(rows).any():
        raise InputError("estimating the noise takes six or more clean rows, with no missing values")
    return rows
