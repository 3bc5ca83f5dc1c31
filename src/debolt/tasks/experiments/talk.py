"""Train a noisy machine on faces, denoise it, and measure it beside honest baselines."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from debolt.channels import SquaredError
from debolt.priors.boltzmann.estimator import BoltzmannMachine, plain_gaussian
from debolt.priors.boltzmann.machine import Machine
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream
from debolt.tasks.experiments.faces import Faces
from debolt.tasks.measures import frechet_distance, nearest_distance, two_sample_accuracy
from debolt.tasks.model_denoising import BetaChoice, Student, fit_to_rows

MEASURES = ("frechet", "two_sample", "nearest")
_SHOWN = 12


@dataclass(frozen=True)
class Design:
    """The steps are for the noisy machine, for each denoised one in the figure, and for the other denoised ones.

    samples: what the denoised machines learn from. measured: the samples in each of `seeds` sets.
    """

    hidden: tuple[int, ...]
    betas: tuple[float, ...]
    steps: int
    figure_steps: int
    student_steps: int
    samples: int
    measured: int
    seeds: int
    effort: float


DESIGNS = {
    "lfw": Design((500, 784, 500), (5, 50, 100, 200, 250), 7000, 400, 2500, 38_000, 2000, 3, 0.03),
    "olivetti": Design((100,), (5, 2.5, 2), 3000, 300, 300, 3000, 320, 3, 0.05),
}
QUICK_DESIGNS = {
    "lfw": Design((500, 784, 500), (5, 50, 100, 200, 250), 500, 20, 20, 2000, 500, 2, 0.001),
    "olivetti": Design((100,), (5, 2.5, 2), 400, 40, 40, 1000, 320, 2, 0.001),
}


@dataclass
class Entry:
    """One line of the report. A measure is (mean, spread over seeds), and the likelihood (value, error)."""

    name: str
    measures: dict[str, tuple[float, float]]
    images: Array
    log_likelihood: tuple[float, float] | None = None
    converged: bool = True


@dataclass
class Report:
    entries: dict[str, Entry] = field(default_factory=dict)
    choice: BetaChoice | None = None


def run(faces: Faces, design: Design, seed: int, keep: Callable[[str, Any], None]) -> Report:
    """`keep` is given each machine as soon as it is made, so that a later failure doesn't lose it."""
    report = Report()

    def add(key: str, name: str, draw: Callable[[int], Array] | None = None, model: Any = None) -> None:
        if model is not None and not key.startswith("gaussian"):
            keep(key, model)
        progress.note(f"Measuring: {name}")
        entry = _measured(name, draw or (lambda own: model.sample(design.measured, own)), faces, design, seed)
        if model is not None:
            result = model.likelihood(faces.test[:500], noise=None, effort=design.effort)
            entry.log_likelihood, entry.converged = (result.mean, result.standard_error), result.converged
        report.entries[key] = entry

    def real(own: int) -> Array:
        return faces.training[np.random.default_rng(own).permutation(len(faces.training))[: design.measured]]

    add("real", "real training faces (the floor)", real)
    distances = [nearest_distance(faces.test[part :: design.seeds], faces.training) for part in range(design.seeds)]
    report.entries["real"].measures["nearest"] = _spread(distances)
    noisy = BoltzmannMachine(design.hidden, covariance="diagonal", n_steps=design.steps, random_state=seed).fit(
        faces.training
    )
    add("noisy", "noisy machine", model=noisy)

    student = Student(noisy, "full", design.samples, seed, {"n_steps": design.student_steps})
    for beta in design.betas:
        add(
            f"beta-{beta:g}",
            f"denoised, β = {beta:g}",
            model=student.varied("full", n_steps=design.figure_steps).at(beta),
        )
    beta = design.betas[len(design.betas) // 2]
    report.choice = BetaChoice()
    chosen = fit_to_rows(student, faces.training.reshape(len(faces.training), -1), report.choice)
    add("chosen", "denoised, under the noise that the training faces show", model=chosen)
    diagonal = student.varied("diagonal").at(beta)
    add("diagonal", f"denoised with diagonal covariance, β = {beta:.3g}", model=diagonal)

    def visible_means(own: int) -> Array:
        return cast(Machine, noisy.prior_).sample_means(design.measured, Stream(own)).reshape(-1, *noisy.row_shape_)

    add("means", "baseline: the noisy machine's visible means", visible_means)
    add("gaussian", "baseline: a Gaussian of the data", model=plain_gaussian(faces.training, None, seed))
    samples = student.samples.reshape(-1, *noisy.row_shape_)
    name = f"baseline: a Gaussian of the noisy samples, β = {beta:.3g}"
    add("gaussian-of-samples", name, model=plain_gaussian(samples, SquaredError(beta), seed))
    longer = copy.copy(noisy).set_params(warm_start=True, n_steps=design.student_steps).fit(faces.training)
    add("longer", f"baseline: the noisy machine, {design.student_steps:,} steps more", model=longer)
    return report


def _measured(name: str, draw: Callable[[int], Array], faces: Faces, design: Design, seed: int) -> Entry:
    values = []
    for own in range(seed + 100, seed + 100 + design.seeds):
        samples = draw(own % 2**32)
        pair = samples, faces.test
        values.append(
            (
                frechet_distance(*pair),
                two_sample_accuracy(*pair, own % 2**32),
                nearest_distance(samples, faces.training),
            )
        )
    return Entry(name, dict(zip(MEASURES, map(_spread, zip(*values, strict=True)), strict=True)), samples[:_SHOWN])


def _spread(values: Any) -> tuple[float, float]:
    return float(np.mean(values)), round(float(np.std(values, ddof=1)), 9)
