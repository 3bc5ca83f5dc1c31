"""Training a neural prior on observed rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.core import loop
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.tilt import Tilt
from debolt.priors.learning import screening
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.validation import Check, CheckPlan, Split, ValidatedTraining
from debolt.priors.neural.building import built
from debolt.priors.neural.layout import Layout
from debolt.priors.neural.learner import NetworkLearner
from debolt.priors.neural.outcomes import Outcomes
from debolt.priors.neural.prior import Module, NetworkPrior, check_independent_noise
from debolt.priors.neural.process import Process
from debolt.priors.neural.recipe import Recipe, default_width
from debolt.priors.neural.standardiser import Standardiser
from debolt.priors.neural.unmasking import MAX_PASSES
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream

# What has a closed form is set from rows with this many cells. A Gaussian needs more than a column's own values do.
_GAUSSIAN_CELLS = 2**24
_COLUMN_CELLS = 2**20
_MIN_COLUMN_ROWS = 200
_KERNELS_A_ROW = 2**13  # Each kernel of each cell costs time in every pass.
_KERNEL_RANGE = (32, 256)
_MAX_STAGES = 10
_MAX_STAGES_BY_BOUND = 3  # A bound takes tens of passes for each row.


@dataclass(frozen=True)
class Design:
    """What a user may choose. None leaves a number to the data's size."""

    body: Module
    width: int | None
    steps: int | None
    device: str | None


@dataclass(frozen=True)
class Windows:
    """The rows that a network trains on, which are each of its window's shape.

    Attributes
    ----------
    data : Observations
    window : tuple of int
    n_distinct : float
        How many rows they are worth, since crops overlap.
    n_held_out : int
        How many of the last rows are to be held out. With none, some are chosen at random.
    """

    data: Observations
    window: tuple[int, ...]
    n_distinct: float
    n_held_out: int = 0


@dataclass(frozen=True)
class Fit:
    """One fit of a network. It is made by `prepare`, and trained by `run` or `fine_tune`."""

    learner: NetworkLearner
    recipe: Recipe
    data: Observations
    split: Split
    stream: Stream

    @classmethod
    def prepare(cls, windows: Windows, design: Design, stream: Stream, fitted: NetworkPrior | None = None) -> Self:
        """Split the rows, and start afresh or from a `fitted` prior of their shape."""
        data = screening.winsorised(windows.data.repeated())
        split = Split.of(data, stream["split"], windows.n_held_out)
        shuffled = data.take(split.training)
        tilt = shuffled.tilt(slice(max(_COLUMN_CELLS // len(data.kinds), _MIN_COLUMN_ROWS)))
        check_independent_noise(tilt)
        prior = fitted or _untrained(tilt, windows, design, stream["columns"])
        process = built(prior, stream)
        process.has_clean_rows = not data.channel.is_noise

        recipe = _recipe(process, data, windows.n_distinct, design.steps)
        if fitted is not None:
            recipe = recipe.fine_tuning()
        learner = NetworkLearner(prior, process, recipe)
        if fitted is None:
            learner.start(shuffled.take(slice(_GAUSSIAN_CELLS // len(data.kinds))), stream["start"])
        return cls(learner, recipe, data, split, stream)

    @property
    def held_out_rows(self) -> Array:
        """The numbers, in the input, of the rows that are held out."""
        if self.data.rows is None:
            return np.sort(self.split.held_out)
        return np.sort(self.data.rows[self.split.held_out])

    def run(self, checkpoint: Checkpoint | None) -> list[Check]:
        """Train in validated stages, and give the history of the checks."""
        schedule = self.recipe.schedule
        max_stages = _MAX_STAGES if self.recipe.learns_from_observed else _MAX_STAGES_BY_BOUND
        plan = CheckPlan.of(schedule, max_stages, 1)
        resumed = None if checkpoint is None else checkpoint.resume(self.learner)
        with progress.bar("Training", self.recipe.steps) as show:
            training = ValidatedTraining(self.learner, self.data, self.split, schedule, plan, self.stream, resumed)
            for report in training.run():
                show(report.steps_done)
                if checkpoint is not None and report.can_resume:
                    checkpoint.write(self.learner, training.validation)
        return training.validation.checks

    def fine_tune(self) -> None:
        """Train on all the rows, with no validation."""
        schedule = self.recipe.schedule
        batches = loop.batches(np.arange(len(self.data)), schedule.batch_size, self.stream["order"])
        state = loop.State(self.learner, self.data.channel)
        for _ in loop.take_steps(state, self.data, batches, schedule, range(self.recipe.steps), self.stream):
            pass


def _untrained(tilt: Tilt, windows: Windows, design: Design, stream: Stream) -> NetworkPrior:
    """Design a prior. Many continuous cells under Gaussian noise get diffusion, and all else unmasking.

    Unmasking takes a pass for each column, and is then the better at piles, skew and any other likelihood.
    """
    layout = Layout(windows.window, windows.window)
    kinds = windows.data.kinds
    encoding: Standardiser | Outcomes
    if Kind.CONTINUOUS not in kinds.present:
        encoding = Outcomes.of(tilt, kinds, layout.n_columns, max_kernels=0, noise=None)
    elif kinds.is_continuous.all() and len(kinds) > MAX_PASSES and not tilt.continuous.likelihoods:
        encoding = Standardiser.of(tilt.continuous, layout.n_columns)
    else:
        max_kernels = int(np.clip(_KERNELS_A_ROW // len(kinds), *_KERNEL_RANGE))
        encoding = Outcomes.of(tilt, kinds, layout.n_columns, max_kernels, tilt.continuous.noise(stream.generator()))
    width = design.width or default_width(layout, windows.n_distinct)
    has_own_body = design.body is not None
    return NetworkPrior(kinds, layout, encoding, width, has_own_body, body=design.body, device=design.device)


def _recipe(process: Process, data: Observations, n_distinct: float, steps: int | None) -> Recipe:
    recipe = Recipe.of(process.layout, n_distinct, process.passes_a_row, process.multiplications(), steps)
    if process.needs_true_noise and data.channel.is_distortion:
        return replace(recipe, first_drawn_step=0, learns_from_observed=False)
    if _is_certain(data):
        return replace(recipe, first_drawn_step=recipe.steps)
    return recipe


def _is_certain(data: Observations) -> bool:
    """Tell whether every cell is exact, so that a posterior draw would only repeat its row."""
    tilts = map(data.tilt, blocks(len(data), _COLUMN_CELLS // data.width))
    return all(factor.exact.all() for tilt in tilts for factor in tilt.factors.values())
