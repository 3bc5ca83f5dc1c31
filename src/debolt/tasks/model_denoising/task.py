"""`denoise_model`: what users call."""

from os import PathLike, fspath

import numpy as np
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.validation import check_is_fitted

from debolt.channels.parameters import as_numbers, checked_beta
from debolt.images.denoiser import PatchDenoiser
from debolt.io.files import numpy_files
from debolt.io.files.names import split_name
from debolt.io.images import image_files
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import Data, Noise, ReadOptions
from debolt.io.tables import fasta, formats
from debolt.priors.estimator import PriorEstimator
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, seed_from
from debolt.runtime.working import working
from debolt.selection.fitting import estimator_for
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.denoising.reading import read_rows_job
from debolt.tasks.loading import load
from debolt.tasks.model_denoising import strength
from debolt.tasks.model_denoising.student import Student
from debolt.tasks.model_denoising.teacher import Teacher, as_data, machine_of

Model = PriorEstimator | PatchDenoiser | Denoiser

_MIN_CLEAN_ROWS = 6  # Two are held out, and the rest must show a variance with its sampling error.


def denoise_model(
    model: object,
    noise: Noise = None,
    *,
    beta: float | None = None,
    distortion_level: float | None = None,
    data: Data = None,
    student: str | PriorEstimator | None = None,
    covariance: str = "full",
    n_samples: int | None = None,
    random_state: RandomState = None,
    **options: object,
) -> Model:
    """Learn a new model from `model`'s samples, as though they were noisy.

    This is the method of Li and Chen (2020): if a model's distribution is the clean one seen through a noise, then
    the Blahut-Arimoto algorithm on its samples, under the matching distortion, recovers the clean one.
    Give exactly one of `noise`, `beta`, `distortion_level` and `data`.

    Parameters
    ----------
    model : a generative model, or its samples
        A fitted estimator, `Denoiser` or `PatchDenoiser`, or its file; scikit-learn's `BernoulliRBM`; anything with
        `sample(n)`; a function of n; or an array, tensor, data frame or file of samples.
    noise : a noise, or a dictionary of noises by column, optional
        What the model's error is taken to be. Where little would be left without it, the result allows for the
        model's own sampling error.
    beta : float, optional
        The slope, in nats a unit of Hamming distortion for discrete columns, or of squared error for continuous ones.
    distortion_level : float, optional
        The mean distortion a row to reach.
    data : array or data frame, optional
        Clean rows, which set the noise and nothing else: it is what the samples have and they lack. Unless some that
        are held out show an improvement, the result is a copy of `model`. If that isn't debolt's, a worse result
        gives a warning.
    student : an estimator, or a prior's name as for `Denoiser`, optional
        The prior that learns, which is fitted once. By default it is of the same kind as a model of debolt's or a
        `BernoulliRBM`, and for any other model it is chosen as for data.
    covariance : "full" or "diagonal"
        Of a new Boltzmann machine's continuous columns, unless `student` is given.
    n_samples : int, optional
        How many samples the new model learns from. By default all that were given, or from 5,000 to 100,000,
        according to their width. At most 20,000 are drawn from a model that isn't debolt's.
    random_state : int, generator or None
        By default the student's or the model's own. It doesn't seed the samples of a model that isn't debolt's.
    **options
        Further parameters of the new model.

    Returns
    -------
    A fitted estimator, in a `Denoiser` or `PatchDenoiser` if `model` was one
        It remembers the noise, or the noise that its β stands for, to denoise rows. That was the model's noise and not
        the data's, so `score` takes rows to be clean unless it is given one. Its `check_` has what was measured,
        before and after. After `distortion_level` or `data`, its `beta_choice_` holds the evidence for its β.

    Warns
    -----
    UserWarning
        If the checks give reason to think that the result is worse than `model`.

    Examples
    --------
    >>> from debolt import Flip, ProbabilityTable
    >>> clean = [[0, 0, 0], [1, 1, 1]] * 500
    >>> noisy = ProbabilityTable(random_state=0).fit(Flip(0.1).corrupt(clean, random_state=0))
    >>> denoised = denoise_model(noisy, Flip(0.1), n_samples=5000)
    >>> round(noisy.score(clean), 1), round(denoised.score(clean), 1)
    (-1.0, -0.7)
    """
    _check_strength(noise, beta, distortion_level, data)
    if isinstance(model, BernoulliRBM):
        model = machine_of(model)
    if isinstance(model, str | PathLike) and not names_samples(model):
        model = load(fspath(model))
    estimator = _row_estimator(model)
    template = None if student is None else estimator_for(student)
    if random_state is None:
        random_state = getattr(template, "random_state", None)
    if random_state is None:
        random_state = getattr(estimator, "random_state", None)
    seed = seed_from(random_state)

    is_of_same_kind = estimator is not None and student is None
    worker: PriorEstimator | Denoiser  # It says how many threads to use, and what to show.
    if template is not None:
        worker = template.set_params(**({"random_state": seed} | options))
    elif estimator is not None and is_of_same_kind:
        worker = estimator
    else:
        worker = _denoiser_with(options)
    with working(worker):
        if estimator is None:
            reading = ReadOptions(noise).with_visible(getattr(template, "visible", "auto"))
            teacher = Teacher.of_foreign(model, reading, n_samples, seed)
        else:
            teacher = Teacher.of_estimator(estimator, n_samples, seed)
        if is_of_same_kind:
            learner = Student.of_same_kind(teacher, covariance, seed, **options)
        else:
            learner = Student(teacher, template, seed, worker.n_jobs)

        outcome = _fit(learner, noise, beta, distortion_level, data)
        for warning in outcome.check.warnings:
            progress.warn(f"Warning: the new model may be worse: {warning}.")
    return _wrapped_like(model, outcome)


def names_samples(name: str | PathLike) -> bool:
    """Tell whether a file's name is that of data. A model's file may have any other."""
    path, _ = split_name(fspath(name))
    if path.suffix.lower() in (*numpy_files.SUFFIXES, ".json") or path.is_dir():
        return True
    return formats.is_table(path) or fasta.is_alignment(path) or image_files.is_image(path)


def _check_strength(noise: Noise, beta: float | None, distortion_level: float | None, data: Data) -> None:
    if sum(given is not None for given in (noise, beta, distortion_level, data)) != 1:
        raise InputError("give exactly one of a noise, a beta, a distortion level, or clean data")
    if beta is not None:
        checked_beta(beta)
    if distortion_level is not None and not 0 < as_numbers(distortion_level, "the distortion level") < np.inf:
        raise InputError(f"the distortion level must be a positive number, not {distortion_level}")


def _fit(
    student: Student, noise: Noise, beta: float | None, distortion_level: float | None, data: Data
) -> strength.Outcome:
    """Fit the student by whichever of the four was given."""
    if data is not None:
        return strength.fit_to_rows(student, _clean_rows(student.teacher, data))
    if distortion_level is not None:
        return strength.fit_to_level(student, float(distortion_level))
    if beta is not None:
        return strength.fit_to_beta(student, beta)
    channel = noise_for_schema(noise, student.teacher.schema).channel
    if channel is None:
        raise InputError("the noise falls on none of the model's columns")
    return strength.fit_to_noise(student, channel)


def _row_estimator(model: object) -> PriorEstimator | None:
    """Give the fitted estimator of rows that a model of debolt's is, or holds. For images its rows are patches."""
    if not isinstance(model, Model):
        return None
    check_is_fitted(model)
    if isinstance(model, Denoiser):
        return _row_estimator(model.model_)
    if isinstance(model, PatchDenoiser):
        return model.learn_patch_model()
    return model


def _denoiser_with(options: dict[str, object]) -> Denoiser:
    """Give a `Denoiser` with these options, refusing any that belongs to one kind of prior."""
    unknown = sorted(options.keys() - {"n_jobs", "verbose"})
    if unknown:
        raise InputError(f"{unknown[0]} is a parameter of one kind of prior: name that as `student`")
    return Denoiser().set_params(**options)


def _wrapped_like(model: object, outcome: strength.Outcome) -> Model:
    """Put the denoised estimator in whatever held the original, and give each layer the evidence."""
    result: Model = outcome.model
    if isinstance(model, Denoiser):
        result = model.around(_wrapped_like(model.model_, outcome))
    elif isinstance(model, PatchDenoiser):
        result = model.around(_wrapped_like(model.learn_patch_model(), outcome))
    result.check_ = outcome.check
    if outcome.choice is not None:
        result.beta_choice_ = outcome.choice
    return result


def _clean_rows(teacher: Teacher, data: Data) -> Array:
    if teacher.model is None:
        rows = read_rows_job(as_data(data), ReadOptions(), teacher.schema).rows.each_row()
    else:
        rows = teacher.model.read(as_data(data), None).each_row()
    if len(rows) < _MIN_CLEAN_ROWS or np.isnan(rows).any():
        raise InputError(
            "estimating the noise takes six or more clean rows, with no missing values or categories that the "
            "model lacks"
        )
    return rows
