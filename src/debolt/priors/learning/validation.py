"""Training in stages, each scored on rows that are held out from first to last.

| Seen after a stage | Cause | Remedy |
|---|---|---|
| far worse than the start, or not finite | divergence | redo the stage at a fifth of the rate |
| the same again | the best stage hid a false mode | begin again, at the lowered rate |
| training rows got worse, or hard to score | the chains lost the model | back to the best stage, at half the rate |
| only held-out rows got worse | overfitting | back to the best stage, with more weight decay |
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from debolt.core.loop import Learner, Schedule, batches, take_steps
from debolt.core.observations import Observations
from debolt.core.queries import likelihood
from debolt.runtime import progress
from debolt.runtime.arrays import Array, flattened, under
from debolt.runtime.errors import DivergenceError
from debolt.runtime.randomness import Stream

BLOW_UPS = (FloatingPointError, np.linalg.LinAlgError, DivergenceError)

_LEAST_EFFORT = 1e-4
_MOST_RETRIES = 8
_FEWEST_ROWS_TO_SPLIT = 20


@dataclass(frozen=True)
class Split:
    """Row numbers, in a random order."""

    held_out: Array
    training: Array

    @classmethod
    def of(cls, data: Observations, stream: Stream, given: int = 0) -> Self:
        """`given` rows, at the end, are the user's own to hold out."""
        rows, columns = data.shape
        if given:
            return cls(np.arange(rows - given, rows), stream.generator().permutation(rows - given))
        held = min(rows // 10, 1000, max(300, 200_000 // columns)) if rows >= _FEWEST_ROWS_TO_SPLIT else 0
        return cls(*np.split(stream.generator().permutation(rows), [held]))


@dataclass(frozen=True)
class Check:
    """Mean −F in nats a row after `step` steps, and what was made of it. With under 20 rows none is held out.

    A check within a stage is only "seen": it is rougher, and nothing is done about it.
    """

    step: int
    training: float
    held_out: float | None
    error: float
    verdict: str


@dataclass(frozen=True)
class Stage:
    """A learner's snapshot, its (2, rows) scores on held-out and on training rows, and the error that those share."""

    state: dict[str, Array]
    scores: Array
    error: float

    def to_arrays(self) -> dict[str, Array]:
        return flattened({"state": self.state}) | {"scores": self.scores, "error": np.array([self.error])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(under("state", arrays), arrays["scores"], float(arrays["error"][0]))


@dataclass
class Validation:
    """Where training is, its first and best stages, and how far it has been reined in."""

    first: Stage
    best: Stage
    checks: list[Check] = field(default_factory=list)
    stage: int = 0
    retries: int = 0
    rate: float = 1.0
    decay: float = 1.0

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {name: getattr(self, name) for name in ("stage", "retries", "rate", "decay")}
        arrays = flattened({"first": self.first.to_arrays(), "best": self.best.to_arrays()})
        return facts | {"checks": [asdict(check) for check in self.checks]}, arrays

    @classmethod
    def restored(cls, facts: dict[str, Any], arrays: dict[str, Array]) -> Self:
        first, best = (Stage.from_arrays(under(name, arrays)) for name in ("first", "best"))
        return replace(cls(first, best, **facts), checks=[Check(**check) for check in facts["checks"]])


def validated_training(
    learner: Learner,
    data: Observations,
    schedule: Schedule,
    split: Split,
    stream: Stream,
    effort: float,
    validation: Validation | None,
    checks: tuple[int, int],
) -> Iterator[tuple[int, Validation | None]]:
    """Yield each step reached and, where a stage has ended and the learner can be saved, the state to go on from.

    `effort` is what may be spent on each likelihood. `checks` are the most stages, and how many checks to have in all.
    """
    total, held = schedule.steps or 0, len(split.held_out)
    probes = data.take(
        np.append(split.held_out, np.resize(split.training, held)) if held else np.tile(split.training, 2)
    )
    ends = np.linspace(0, total, int(np.clip(total // 100, min(3, 1 + total // 50), checks[0])) + 1).astype(int)
    stages = [range(*pair) for pair in pairwise([0, *np.unique(ends[ends > schedule.sharpened]).tolist()])]
    looks = np.linspace(0, total, -(-checks[1] // (len(ends) - 1)) * (len(ends) - 1) + 1).astype(int).tolist()
    bound = probes.tilt().log_bound.mean()

    def measured(effort: float = effort) -> Stage:
        with progress.hidden():
            result = likelihood(learner.prior, probes, stream["score"], effort)
        if result.mean > bound + 0.5:
            raise DivergenceError("annealing has missed a mode")
        return Stage(learner.snapshot(), result.rows.reshape(2, -1), result.standard_error)

    def check(step: int, stage: Stage, verdict: str) -> Check:
        held_out, training = stage.scores.mean(axis=1).tolist()
        return Check(step, training, held_out if held else None, stage.error, verdict)

    if validation is None:
        validation = Validation(first := measured(), first, [check(0, first, "start")])
        yield 0, validation
    while validation.stage < len(stages):
        steps = stages[validation.stage]
        try:
            with np.errstate(over="raise", invalid="raise"):
                rows = batches(split.training, schedule.batch_size, stream["order"], steps.start)
                for step in take_steps(learner, data, rows, schedule, steps, stream, validation.rate, validation.decay):
                    if step not in looks or step == steps.stop:
                        yield step, None
                        continue
                    with suppress(DivergenceError):
                        validation.checks.append(check(step, measured(_LEAST_EFFORT), "seen"))
                    yield step, validation
                stage = measured()
        except BLOW_UPS:
            stage = Stage({}, np.full_like(validation.best.scores, -1e100), 0.0)
        verdict = _verdict(validation, stage, data.shape[1], last=steps.stop == total)
        validation.checks.append(check(steps.stop, stage, verdict))
        _act(validation, learner, stage, verdict)
        yield steps.stop, validation


def _verdict(validation: Validation, stage: Stage, columns: int, last: bool) -> str:
    first, best, error = validation.first, validation.best, stage.error
    # Wild weights inflate a score along with its error. A warm start may have a large error of its own, though.
    cautious = stage.scores[1].mean() - max(error - 3 * first.error, 0)
    if not cautious > first.scores[1].mean() - first.error - 0.1 * columns - 0.5:
        return "diverged"
    losses = best.scores - stage.scores
    loss, doubt = losses.mean(axis=1), losses.std(axis=1) / np.sqrt(losses.shape[1])
    gained = (best.scores - first.scores).mean(axis=1)
    # Until something has been gained, the loss may be that of a high rate, so it must rival the training rows' gain.
    least_loss = max(1.5 * doubt[0], 0.1 * gained[0] if gained[0] > doubt[0] else -0.75 * loss[1])
    if loss[1] < 0 and loss[0] > least_loss and loss[0] - loss[1] > 2.5 * np.hypot(*doubt):
        return "overfitted"
    # A false mode has opened, and its error would excuse the loss.
    if loss[0] > 0 and error > 10 * best.error + 1:
        return "unstable"
    # The best stage was picked for its luck with these few rows, so a loss within that luck is none.
    surely_worse = loss[1] > 0 and loss.sum() > 2.5 * np.hypot(*doubt)
    if last and loss[0] > np.hypot(error, best.error) and surely_worse:
        return "unstable"
    if loss[0] <= 1.5 * np.hypot(doubt[0], np.hypot(error, best.error)):
        return "best" if loss[0] + (error - best.error) / 2 < 0 else "level"
    # A high rate alone costs some likelihood, which comes back as the rate falls.
    return "unstable" if surely_worse and loss[1] > 0.3 * gained[1] else "level"


def _act(validation: Validation, learner: Learner, stage: Stage, verdict: str) -> None:
    again = verdict == [check.verdict for check in validation.checks if check.verdict != "seen"][-2]
    if verdict == "best":
        validation.best = stage
    elif verdict == "diverged" and again:
        validation.stage, validation.best = 0, validation.first
    if verdict not in ("best", "level"):
        learner.restore(validation.best.state)
    validation.stage += verdict != "diverged"
    validation.retries += verdict == "diverged"
    validation.rate /= {"diverged": 5, "unstable": 2}.get(verdict, 1)
    validation.decay *= (4 if again else 2) if verdict == "overfitted" else 1
    if validation.retries > _MOST_RETRIES:
        raise DivergenceError(
            f"training diverged {validation.retries} times, though the learning rate was lowered each time. "
            "Leave the learning rate at its default, and look for wild values in the data."
        )
