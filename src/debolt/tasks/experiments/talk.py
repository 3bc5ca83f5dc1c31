"""The experiment of Li and Chen (2020): train a machine on faces, denoise it, and measure it beside baselines."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from debolt.channels import SquaredError
from debolt.priors.boltzmann.estimator import BoltzmannMachine, plain_gaussian
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.estimator import PriorEstimator
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream
from debolt.tasks.experiments.faces import Faces
from debolt.tasks.measures import frechet_distance, nearest_distance, two_sample_accuracy
from debolt.tasks.model_denoising.checks import ModelCheck
from debolt.tasks.model_denoising.strength import BetaChoice, fit_to_rows
from debolt.tasks.model_denoising.student import Student
from debolt.tasks.model_denoising.teacher import Teacher

MEASURES = ("frechet", "two_sample", "nearest")

_SHOWN_SAMPLES = 12  # They fill whole lines of a panel that is four or six images wide.
_MAX_SCORED_FACES = 500  # Each takes its own run of annealed importance sampling (AIS).
_SEED_OFFSET = 100  # It keeps the measured samples apart from those that the denoised machines learn from.


@dataclass(frozen=True)
class Design:
    """The sizes of one experiment.

    Attributes
    ----------
    hidden : tuple of int
        The machines' hidden layers.
    betas : tuple of float
        The slopes of the denoised machines in the figure.
    steps, figure_steps, student_steps : int
        The training steps of the noisy machine, of each denoised one in the figure, and of the other denoised ones.
    samples : int
        How many samples the denoised machines learn from.
    measured, seeds : int
        Each model is measured on `seeds` sets of `measured` samples.
    effort : float
        That of AIS, for the likelihoods.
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
    "lfw": Design(
        hidden=(500, 784, 500),
        betas=(5, 50, 100, 200, 250),
        steps=7000,
        figure_steps=400,
        student_steps=2500,
        samples=38_000,
        measured=2000,
        seeds=3,
        effort=0.03,
    ),
    "olivetti": Design(
        hidden=(100,),
        betas=(5, 2.5, 2),
        steps=3000,
        figure_steps=300,
        student_steps=300,
        samples=3000,
        measured=320,
        seeds=3,
        effort=0.05,
    ),
}
QUICK_DESIGNS = {
    "lfw": replace(
        DESIGNS["lfw"], steps=500, figure_steps=20, student_steps=20, samples=2000, measured=500, seeds=2, effort=0.001
    ),
    "olivetti": replace(
        DESIGNS["olivetti"], steps=400, figure_steps=40, student_steps=40, samples=1000, seeds=2, effort=0.001
    ),
}


@dataclass
class Entry:
    """One line of the report.

    Attributes
    ----------
    name : str
    measures : dict of str to (float, float)
        For each of `MEASURES`, its mean and its standard deviation over the sets of samples.
    images : array
        A few samples, for the figure.
    log_likelihood : (float, float) or None
        That of a held-out face, with its standard error, if the samples are a model's.
    converged : bool
        Whether AIS did.
    """

    name: str
    measures: dict[str, tuple[float, float]]
    images: Array
    log_likelihood: tuple[float, float] | None = None
    converged: bool = True


@dataclass
class Report:
    """The results of an experiment.

    Attributes
    ----------
    entries : dict of str to Entry
        By a short key, such as "noisy" or "beta-50".
    choice : BetaChoice or None
    check : ModelCheck or None
        The evidence for the noise that the training faces show.
    """

    entries: dict[str, Entry] = field(default_factory=dict)
    choice: BetaChoice | None = None
    check: ModelCheck | None = None


def run(faces: Faces, design: Design, seed: int, keep: Callable[[str, PriorEstimator], None]) -> Report:
    """Run the experiment. `keep` is given each machine as soon as it is made, so that a later failure can't lose it."""
    report = Report()
    measurer = _Measurer(faces, design, seed)

    def add_machine(key: str, name: str, machine: PriorEstimator) -> None:
        keep(key, machine)
        report.entries[key] = measurer.of_model(name, machine)

    report.entries["real"] = measurer.of_real_faces()
    noisy = BoltzmannMachine(design.hidden, covariance="diagonal", n_steps=design.steps, random_state=seed)
    add_machine("noisy", "noisy machine", noisy.fit(faces.training))

    teacher = Teacher.of_estimator(noisy, design.samples, seed)
    for beta in design.betas:
        denoised = Student.of_same_kind(teacher, "full", seed, n_steps=design.figure_steps).fit_at_beta(beta)
        add_machine(f"beta-{beta:g}", f"denoised, β = {beta:g}", denoised)
    student = Student.of_same_kind(teacher, "full", seed, n_steps=design.student_steps)
    chosen = fit_to_rows(student, faces.training.reshape(len(faces.training), -1))
    report.choice = chosen.choice
    report.check = chosen.check
    add_machine("chosen", "denoised, under the noise that the training faces show", chosen.model)
    middle_beta = design.betas[len(design.betas) // 2]
    diagonal = Student.of_same_kind(teacher, "diagonal", seed, n_steps=design.student_steps).fit_at_beta(middle_beta)
    add_machine("diagonal", f"denoised with diagonal covariance, β = {middle_beta:.3g}", diagonal)

    report.entries["means"] = measurer.of_visible_means(noisy)
    gaussian = plain_gaussian(faces.training, None, seed)
    report.entries["gaussian"] = measurer.of_model("baseline: a Gaussian of the data", gaussian)
    gaussian = plain_gaussian(student.samples.reshape(-1, *noisy.row_shape_), SquaredError(middle_beta), seed)
    name = f"baseline: a Gaussian of the noisy samples, β = {middle_beta:.3g}"
    report.entries["gaussian-of-samples"] = measurer.of_model(name, gaussian)
    longer = copy.copy(noisy).set_params(warm_start=True, n_steps=design.student_steps).fit(faces.training)
    add_machine("longer", f"baseline: the noisy machine, {design.student_steps:,} steps more", longer)
    return report


@dataclass(frozen=True)
class _Measurer:
    """Measures sources of samples against the faces, all in the same way."""

    faces: Faces
    design: Design
    seed: int

    def of_model(self, name: str, model: PriorEstimator) -> Entry:
        """Measure a model's samples, and its likelihood of the held-out faces."""
        entry = self._of_samples(name, lambda seed: model.sample(self.design.measured, seed))
        likelihood = model.likelihood(self.faces.test[:_MAX_SCORED_FACES], noise=None, effort=self.design.effort)
        entry.log_likelihood = (likelihood.mean, likelihood.standard_error)
        entry.converged = likelihood.converged
        return entry

    def of_real_faces(self) -> Entry:
        """Measure training faces as though they were samples, which gives the best that a model can hope for."""
        training = self.faces.training

        def draw(seed: int) -> Array:
            shuffled = np.random.default_rng(seed).permutation(len(training))
            return training[shuffled[: self.design.measured]]

        entry = self._of_samples("real training faces (the floor)", draw)
        # A training face is its own nearest, so held-out ones give this floor.
        n_parts = self.design.seeds
        distances = [nearest_distance(self.faces.test[part::n_parts], training) for part in range(n_parts)]
        entry.measures["nearest"] = _mean_and_std(distances)
        return entry

    def of_visible_means(self, model: BoltzmannMachine) -> Entry:
        """Measure a machine's samples without their last step's noise: the visible means given the hidden units."""

        def draw(seed: int) -> Array:
            means = cast(Machine, model.prior_).sample_means(self.design.measured, Stream(seed))
            return means.reshape(-1, *model.row_shape_)

        return self._of_samples("baseline: the noisy machine's visible means", draw)

    def _of_samples(self, name: str, draw: Callable[[int], Array]) -> Entry:
        """Measure the sets of samples that `draw` gives for a few seeds."""
        progress.note(f"Measuring: {name}")
        values: dict[str, list[float]] = {measure: [] for measure in MEASURES}
        for repeat in range(self.design.seeds):
            seed = (self.seed + _SEED_OFFSET + repeat) % 2**32
            samples = draw(seed)
            values["frechet"].append(frechet_distance(samples, self.faces.test))
            values["two_sample"].append(two_sample_accuracy(samples, self.faces.test, seed))
            values["nearest"].append(nearest_distance(samples, self.faces.training))
        measures = {measure: _mean_and_std(values[measure]) for measure in MEASURES}
        return Entry(name, measures, samples[:_SHOWN_SAMPLES])


def _mean_and_std(values: list[float]) -> tuple[float, float]:
    """Summarise repeats. The standard deviation is rounded, so that rounding errors read as zero."""
    return float(np.mean(values)), round(float(np.std(values, ddof=1)), 9)
