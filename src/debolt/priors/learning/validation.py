"""Training in stages, each scored by the learner on rows that are held out from first to last.

| Verdict on a stage | What was seen | Remedy |
|---|---|---|
| diverged | It is far worse than the start, or not finite | Redo the stage at a fifth of the rate |
| diverged again | The best stage hid a fault | Begin again, at the lowered rate |
| unstable | Training rows got worse, or hard to score | Go back to the best stage, at half the rate |
| overfitted | Only held-out rows got worse | Go back to the best stage, with more regularisation |

After any other stage, a learner's penalty is set by the gap between its training and held-out scores.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from debolt.core import loop
from debolt.core.observations import Observations
from debolt.priors.learning.splitting import hold_out
from debolt.priors.learning.verdicts import Score, Stage, Verdict, judge, regularisation_factor
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import DivergenceError
from debolt.runtime.randomness import Stream

BLOW_UPS = (FloatingPointError, np.linalg.LinAlgError, DivergenceError)

_MIN_ROWS_TO_SPLIT = 20  # A tenth of fewer would be one row or none, which has no standard error.
# More held-out rows make a verdict surer, but are lost to training and slow every check. Wide rows get fewer.
_MAX_HELD_OUT = 1000
_MAX_HELD_OUT_CELLS = 200_000
_MIN_HELD_OUT_IF_WIDE = 300
_STEPS_A_STAGE = 100  # Shorter stages lose less work to a setback, and spend more on scoring.
_MAX_RETRIES = 8  # By then the rate is 5⁸ times lower, so it isn't the cause.
_BLOWN_UP_SCORE = -1e100  # It is finite, so that a history can be stored as JSON.


class ValidatedLearner(loop.Learner, Protocol):
    """A learner that can score itself, and be taken back to where it was."""

    def score(self, data: Observations, stream: Stream, rough: bool) -> Score:
        """Score these rows under the prior as it stands, or raise DivergenceError. A `rough` score is only shown."""

    def snapshot(self) -> dict[str, Array]:
        """Give a copy of all that training changes."""

    def restore(self, state: dict[str, Array]) -> None:
        """Go back to a snapshot."""


@dataclass(frozen=True)
class Split:
    """The row numbers that a fit trains on and those that it holds out.

    Attributes
    ----------
    training : array
        In a random order.
    held_out : array
    """

    training: Array
    held_out: Array

    @classmethod
    def of(cls, data: Observations, stream: Stream, n_given: int = 0) -> Self:
        """Hold out up to a tenth of the rows at random, or else the last `n_given`, which a user has chosen."""
        n_rows, n_columns = data.shape
        if n_given:
            training = stream.generator().permutation(n_rows - n_given)
            return cls(training, np.arange(n_rows - n_given, n_rows))
        n_held_out = 0
        if n_rows >= _MIN_ROWS_TO_SPLIT:
            n_affordable = max(_MIN_HELD_OUT_IF_WIDE, _MAX_HELD_OUT_CELLS // n_columns)
            n_held_out = min(n_rows // 10, _MAX_HELD_OUT, n_affordable)
        return cls(*hold_out(n_rows, n_held_out, stream.generator()))

    @property
    def scored(self) -> Array:
        """The held-out rows, and then as many training rows. If none is held out, the training rows stand in."""
        if not len(self.held_out):
            return np.tile(self.training, 2)
        return np.append(self.held_out, np.resize(self.training, len(self.held_out)))


@dataclass(frozen=True)
class Check:
    """One entry in the history of a fit.

    Attributes
    ----------
    step : int
        How many steps had been taken.
    training, held_out : float
        The learner's mean score of training rows and of held-out ones. With under 20 rows, `held_out` is None.
    error : float
        The Monte Carlo error that those share.
    verdict : str
        What was made of it. A check within a stage is only "seen": it is rougher, and nothing is done about it.
    """

    step: int
    training: float
    held_out: float | None
    error: float
    verdict: Verdict


@dataclass(frozen=True)
class CheckPlan:
    """When a fit is scored.

    Attributes
    ----------
    stages : list of range
        The steps of each stage. The score at its end is acted on.
    shown_steps : set of int
        The steps after which a rough score is added to the history. These don't change the fit.
    """

    stages: list[range]
    shown_steps: frozenset[int]

    @classmethod
    def of(cls, schedule: loop.Schedule, max_stages: int, min_checks: int) -> Self:
        """Plan stages of equal length, with checks within them if it takes those to have `min_checks` in all."""
        n_steps = schedule.steps or 0
        min_stages = min(3, 1 + 2 * n_steps // _STEPS_A_STAGE)
        n_stages = int(np.clip(n_steps // _STEPS_A_STAGE, min_stages, max_stages))
        ends = np.linspace(0, n_steps, n_stages + 1).astype(int)
        # Sharpened steps aim at something other than the score, so no stage ends among them.
        ends = np.unique(ends[ends > schedule.sharpened])
        stages = [range(start, stop) for start, stop in pairwise([0, *ends.tolist()])]

        n_checks = math.ceil(min_checks / n_stages) * n_stages
        shown_steps = np.linspace(0, n_steps, n_checks + 1).astype(int)
        return cls(stages, frozenset(shown_steps.tolist()))


@dataclass
class Validation:
    """Where a validated fit is. With the learner's snapshot, it is all that is needed to go on.

    Attributes
    ----------
    first, best : Stage
        The start of training, and its best stage so far.
    checks : list of Check
    stage : int
        The number of the next stage.
    retries : int
        How many stages have diverged.
    rate, decay : float
        The factors that the remedies have put on the learning rate and on the regularisation.
    """

    first: Stage
    best: Stage
    checks: list[Check] = field(default_factory=list)
    stage: int = 0
    retries: int = 0
    rate: float = 1.0
    decay: float = 1.0

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts on the start and on each whole stage."""
        return [check.verdict for check in self.checks if check.verdict != "seen"]


@dataclass(frozen=True)
class Report:
    """What a validated fit yields as it goes.

    Attributes
    ----------
    steps_done : int
        It falls when a stage is redone.
    check : Check or None
        The entry that has just been added to the history, if any.
    can_resume : bool
        Whether the fit is between stages, where a checkpoint can be written.
    """

    steps_done: int
    check: Check | None = None
    can_resume: bool = False


class ValidatedTraining:
    """A run of the loop that is scored in stages, and taken back when one goes wrong.

    Attributes
    ----------
    validation : Validation
        Given, to resume a fit, or else begun by scoring the learner as it is.
    """

    def __init__(
        self,
        learner: ValidatedLearner,
        data: Observations,
        split: Split,
        schedule: loop.Schedule,
        plan: CheckPlan,
        stream: Stream,
        validation: Validation | None = None,
    ) -> None:
        self._learner = learner
        self._state = loop.State(learner, data.channel)
        self._data = data
        self._split = split
        self._schedule = schedule
        self._plan = plan
        self._stream = stream
        self._is_resumed = validation is not None
        if validation is None:
            first = self._measure()
            validation = Validation(first, first, [self._check(0, first, "start")])
        self.validation = validation

    def run(self) -> Iterator[Report]:
        """Train to the end, and yield a report after each step and each verdict."""
        validation = self.validation
        if not self._is_resumed:
            yield Report(0, validation.checks[0], can_resume=True)
        while validation.stage < len(self._plan.stages):
            steps = self._plan.stages[validation.stage]
            stage = yield from self._run_stage(steps)
            verdict = judge(stage, validation.first, validation.best, is_last=steps.stop == self._schedule.steps)
            self._act(stage, verdict)
            validation.checks.append(self._check(steps.stop, stage, verdict))
            yield Report(steps.stop, validation.checks[-1], can_resume=True)

    def _run_stage(self, steps: range) -> Generator[Report, None, Stage]:
        """Take a stage's steps, and return where it ended."""
        schedule = replace(self._schedule, rate_factor=self.validation.rate, decay_factor=self.validation.decay)
        batches = loop.batches(self._split.training, schedule.batch_size, self._stream["order"], steps.start)
        try:
            with np.errstate(over="raise", invalid="raise"):
                for reached in loop.take_steps(self._state, self._data, batches, schedule, steps, self._stream):
                    self._state = reached.state
                    yield self._report_within(steps, reached.steps_done)
                return self._measure()
        except BLOW_UPS:
            rows = np.full_like(self.validation.best.score.rows, _BLOWN_UP_SCORE)
            return Stage({}, Score(rows, 0.0, 0.0))

    def _report_within(self, steps: range, steps_done: int) -> Report:
        """Report on a step, with a rough check if one is planned before the stage's end."""
        if steps_done in self._plan.shown_steps and steps_done != steps.stop:
            with suppress(DivergenceError):  # The end of the stage will judge that.
                check = self._check(steps_done, Stage({}, self._score(rough=True)), "seen")
                self.validation.checks.append(check)
                return Report(steps_done, check)
        return Report(steps_done)

    def _score(self, rough: bool) -> Score:
        rows = self._state.observing(self._data).take(self._split.scored)
        with progress.hidden():
            return self._learner.score(rows, self._stream["score"], rough)

    def _measure(self) -> Stage:
        score = self._score(rough=False)
        return Stage(self._learner.snapshot(), score)

    def _check(self, step: int, stage: Stage, verdict: Verdict) -> Check:
        held_out = None
        if len(self._split.held_out):
            held_out = float(stage.held_out.mean())
        return Check(step, float(stage.training.mean()), held_out, stage.error, verdict)

    def _act(self, stage: Stage, verdict: Verdict) -> None:
        """Apply the remedy in this module's table, and choose the next stage."""
        validation = self.validation
        is_repeat = verdict == validation.verdicts[-1]
        if verdict == "diverged":
            self._retry(from_start=is_repeat)
        else:
            validation.stage += 1

        if verdict == "best":
            validation.best = stage
        elif verdict == "unstable":
            validation.rate /= 2
        elif verdict == "overfitted":
            validation.decay *= 4 if is_repeat else 2
        if verdict not in ("best", "level"):
            self._learner.restore(validation.best.state)
        elif stage.score.penalty and len(self._split.held_out):
            validation.decay = regularisation_factor(stage, validation.first, validation.decay)

    def _retry(self, from_start: bool) -> None:
        validation = self.validation
        validation.retries += 1
        if validation.retries > _MAX_RETRIES:
            raise DivergenceError(
                f"training diverged {validation.retries} times, though the learning rate was lowered each time. "
                "Leave the learning rate at its default, and look for extreme values in the data."
            )
        validation.rate /= 5
        if from_start:
            validation.stage = 0
            validation.best = validation.first
