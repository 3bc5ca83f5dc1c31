"""A Boltzmann machine's way from its start to the end of its training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debolt.core import loop
from debolt.core.observations import Observations
from debolt.priors.boltzmann.learning import recipe as recipes
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.initialisation import initial_machine
from debolt.priors.boltzmann.learning.learner import BoltzmannLearner
from debolt.priors.boltzmann.learning.preparation import imputed_if_costly, without_outliers
from debolt.priors.boltzmann.learning.starts import MAX_STARTS, with_starts_if_needed
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.learning import screening
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.validation import Check, CheckPlan, Split, ValidatedTraining, Validation
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream

FULL_HISTORY = 24  # Enough checks to plot a curve.

# However costly a check, there are enough stages to go back to. The most have one rough check within each.
_MIN_STAGE_LIMIT = 4
_MAX_STAGES = FULL_HISTORY // 2
_ASSUMED_ROWS = 10_000  # What a machine is sized for when its rows come in batches, so that their number is unknown.
_WARM_JITTER = 1e-2  # of each axis's scale. A warm start has no estimate of the margin, and gets this little.
_MIN_TO_COMPARE = 100  # With fewer rows or steps, samples may differ from the data though the chains mix well.
_FINAL_ROW_SWEEPS = 4  # The rows' chains were last run under earlier weights.
# A machine that is nearly right needs only a short fit, at a low rate.
_FINE_TUNING_DIVISOR = 20
_MIN_FINE_TUNING_STEPS = 100
_FINE_TUNING_RATE = 0.3


def new_learner(
    data: Observations, design: Design, fitted: Machine | None, n_rows: int | None, stream: Stream
) -> BoltzmannLearner:
    """Make a learner for data like this, which goes on from `fitted` if there is one.

    `n_rows` is how many rows there are in all, and each keeps its own chain. It is None if they come in batches.
    """
    n_row_chains = n_rows or 0
    if n_rows is None:
        n_rows = max(len(data), _ASSUMED_ROWS)

    margin = None
    if fitted is None:
        machine, margin = initial_machine(data, design, n_rows, stream)
    elif fitted.kinds == data.kinds:
        machine = replace(fitted, weights=tuple(matrix.astype(np.float32) for matrix in fitted.weights))
    else:
        raise InputError("a fitted machine can only go on with data of the same kind and width")
    machine = replace(machine, device=design.device)

    tilt = data.tilt(slice(0, recipes.ROWS_INSPECTED))
    recipe = recipes.recipe_for(machine, tilt, n_rows)
    is_denoising = n_row_chains > 0 and not data.channel.is_distortion
    if is_denoising and design.tempering and design.settings.keys().isdisjoint({"steps", "batch_size"}):
        recipe = recipes.for_noisy_rows(recipe, tilt, n_rows)
    if not design.tempering:
        recipe = recipes.untempered(recipe)
    recipe = replace(recipe, **design.settings)  # type: ignore[arg-type]  # Its counts are whole numbers.
    if fitted is not None:
        recipe = replace(recipe, sharpened=0.0)

    jitter = None
    if machine.whitening is not None:
        if margin is None:
            margin = _WARM_JITTER * machine.whitening.scales
        jitter = replace(machine.whitening, scales=margin).mapped(machine.sampler.put)
    return BoltzmannLearner(machine, recipe, n_row_chains, stream["chains"], jitter)


@dataclass(frozen=True)
class Fit:
    """One validated fit of a machine. It is made by `prepare`, trained by `run`, and then `finished`.

    Attributes
    ----------
    learner : BoltzmannLearner
    data : Observations
        The rows as they are trained on: screened, and with one for each repeat.
    split : Split
    stream : Stream
    had_starts : bool
        Whether it goes on from a machine that needed stored starts.
    """

    learner: BoltzmannLearner
    data: Observations
    split: Split
    stream: Stream
    had_starts: bool

    @classmethod
    def prepare(
        cls, data: Observations, design: Design, stream: Stream, fitted: Machine | None = None, n_given: int = 0
    ) -> "Fit":
        """Split the rows, and start afresh or from `fitted`. A user may have given the last `n_given` to hold out."""
        data = data.repeated()
        split = Split.of(data, stream["split"], n_given)
        learner = new_learner(data.take(np.sort(split.training)), design, fitted, len(data), stream)
        data = without_outliers(data, stream["blanks"]["outliers"])
        if fitted is None:
            data = imputed_if_costly(data, learner.prior, learner.recipe.steps, stream["blanks"])
        had_starts = fitted is not None and fitted.starts is not None
        return cls(learner, data, split, stream, had_starts)

    @property
    def held_out_rows(self) -> Array:
        """The numbers, in the input, of the rows that are held out."""
        if self.data.rows is None:
            return np.sort(self.split.held_out)
        return np.sort(self.data.rows[self.split.held_out])

    @cached_property
    def affordable_checks(self) -> int:
        """How many checks the history can have, at little cost beside the training's own."""
        scored = self.split.scored
        tilt = self.data.tilt(scored[: self.learner.recipe.batch_size])
        n_checks = recipes.affordable_checks(self.learner.prior, self.learner.recipe, tilt, len(scored))
        return min(n_checks, FULL_HISTORY)

    def run(
        self,
        min_checks: int,
        checkpoint: Checkpoint | None = None,
        should_stop: Callable[[list[Check]], bool] | None = None,
    ) -> list[Check]:
        """Train the learner, and give the history of its checks.

        Parameters
        ----------
        min_checks : int
            How many checks the history should have. Those that the stages don't need leave the machine the same.
        checkpoint : Checkpoint, optional
        should_stop : function, optional
            It is given the history after each check.
        """
        schedule = self.learner.recipe.schedule
        max_stages = int(np.clip(self.affordable_checks, _MIN_STAGE_LIMIT, _MAX_STAGES))
        plan = CheckPlan.of(schedule, max_stages, min_checks)
        resumed = None
        if checkpoint is not None:
            resumed = checkpoint.resume(self.learner)

        with progress.bar("Training", self.learner.recipe.steps) as show:
            training = ValidatedTraining(self.learner, self.data, self.split, schedule, plan, self.stream, resumed)
            history = training.validation.checks
            for report in training.run():
                show(report.steps_done)
                if checkpoint is not None and report.can_resume:
                    checkpoint.write(self.learner, training.validation)
                if should_stop is not None and report.check is not None and should_stop(history):
                    break
        _note_setbacks(training.validation)
        return history

    @cached_property
    def originals(self) -> Array:
        """The positions of the rows that aren't copies of others."""
        return screening.originals(self.data)

    def current(self) -> Machine:
        """Give the machine as it now stands, with no centroid that rests on few rows."""
        return with_merged_centroids(self.learner.prior, len(self.originals), self.learner.recipe.batch_size)

    def finished(self) -> Machine:
        """Give the machine to keep: the current one, with stored starts if it needs any."""
        machine = self.current()
        can_compare = min(len(self.data), self.learner.recipe.steps) >= _MIN_TO_COMPARE
        if inference.is_cheap(machine.network) or not (can_compare or self.had_starts):
            return machine
        stream = self.stream["finish"]
        rows = stream.generator().permutation(self.originals)[:MAX_STARTS]
        return with_starts_if_needed(machine, self._posterior_states(machine, rows, stream), stream)

    def _posterior_states(self, machine: Machine, rows: Array, stream: Stream) -> list[Array]:
        """Draw each layer's (rows, size) states, given these rows."""
        by_batch = []
        for part in blocks(len(rows), self.learner.recipe.batch_size):
            batch = rows[part]
            tilt = self.data.tilt(batch)
            _, phase = self.learner.posterior(machine, tilt, batch, _FINAL_ROW_SWEEPS, stream[part.start])
            by_batch.append(phase.states)
        return [np.vstack(layer).astype(np.uint8) for layer in zip(*by_batch, strict=True)]


def with_merged_centroids(machine: Machine, n_rows: int, batch_size: int) -> Machine:
    """Merge the centroids that rest on so few of these rows that they would give them away."""
    if machine.centroids is None:
        return machine
    return replace(machine, centroids=machine.centroids.merged(n_rows, batch_size))


def fine_tuned(machine: Machine, data: Observations, design: Design, stream: Stream) -> Machine:
    """Train a machine that is nearly right a little more, on all these rows and with no validation."""
    data = data.repeated()
    learner = new_learner(data, design, machine, len(data), stream)
    n_steps = max(learner.recipe.steps // _FINE_TUNING_DIVISOR, _MIN_FINE_TUNING_STEPS)
    schedule = loop.Schedule(n_steps, learner.recipe.batch_size, rate_factor=_FINE_TUNING_RATE)
    batches = loop.batches(np.arange(len(data)), schedule.batch_size, stream["order"])
    for _ in loop.take_steps(loop.State(learner, data.channel), data, batches, schedule, range(n_steps), stream):
        pass
    return learner.prior


def _note_setbacks(validation: Validation) -> None:
    """Say how often the rate was lowered. An unstable last stage doesn't count, since no step followed it."""
    verdicts = validation.verdicts
    n_setbacks = verdicts.count("diverged") + verdicts[:-1].count("unstable")
    if n_setbacks:
        times = "time" if n_setbacks == 1 else "times"
        progress.note(f"Training went astray {n_setbacks} {times}, and was taken back to a lower rate.")
