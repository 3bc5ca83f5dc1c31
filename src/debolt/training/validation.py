"""Training under validation: the loop runs in stages, and each stage is scored on rows that it didn't train on.

| Seen after a stage | Cause | Remedy |
|---|---|---|
| far worse than the start, or not finite | divergence | redo the stage at a fifth of the rate |
| the same again | the best stage hid a false mode | begin again, at the lowered rate |
| training rows got worse, or hard to score | the chains lost the model | back to the best stage, at half the rate |
| only held-out rows got worse | overfitting | back to the best stage, with more weight decay |

The last quarter takes the held-out rows in as well, so that no data is wasted.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Protocol

import numpy as np

from debolt.arrays import Array, under
from debolt.errors import DivergenceError
from debolt.randomness import Stream
from debolt.tilt import TiltedRows
from debolt.training.loop import Learner as AnyLearner
from debolt.training.loop import Plan, take_steps

# Gives −F for each of some rows under a prior, and the error that those values share.
Scorer = Callable[[object, Array, Stream], tuple[Array, float]]

_MOST_RETRIES = 8
_OPEN_FROM = 0.74
_FEWEST_ROWS_TO_SPLIT = 20


class Learner(AnyLearner, Protocol):
    """One that can be taken back to an earlier state."""

    def resident(self, data: TiltedRows) -> TiltedRows:
        """The same rows, kept where the learner works."""

    def snapshot(self) -> dict[str, Array]: ...

    def restore(self, state: dict[str, Array]) -> None: ...


@dataclass(frozen=True)
class Split:
    """Row numbers in a random order, of which the first `held` are held out."""

    order: Array
    held: int

    @classmethod
    def of(cls, data: TiltedRows, stream: Stream) -> "Split":
        rows, columns = data.shape
        held = min(rows // 10, 1000, max(300, 200_000 // columns)) if rows >= _FEWEST_ROWS_TO_SPLIT else 0
        return cls(stream.generator().permutation(rows), held)

    @property
    def training(self) -> Array:
        return self.order[self.held :]


@dataclass(frozen=True)
class Check:
    """Mean −F in nats a row after `step` steps, and what was made of it."""

    step: int
    training: float
    held_out: float
    error: float
    verdict: str


@dataclass
class Validation:
    """The validation's own state: where it is, the best stage so far, and how far it has reined training in."""

    stage: int = 0
    retries: int = 0
    rate: float = 1.0
    decay: float = 1.0
    checks: list[Check] = field(default_factory=list)
    best: dict[str, Array] = field(default_factory=dict)
    best_scores: Array = field(default_factory=lambda: np.zeros(0))
    best_error: float = 0.0
    first: dict[str, Array] = field(default_factory=dict)
    first_scores: Array = field(default_factory=lambda: np.zeros(0))

    def to_arrays(self) -> dict[str, Array]:
        groups = {
            "best": self.best,
            "first": self.first,
            "scores": {"best": self.best_scores, "first": self.first_scores},
        }
        return {f"{group}.{name}": array for group, named in groups.items() for name, array in named.items()}

    def to_facts(self) -> dict:
        numbers = {name: getattr(self, name) for name in ("stage", "retries", "rate", "decay", "best_error")}
        return numbers | {"checks": [asdict(check) for check in self.checks]}

    @classmethod
    def from_stored(cls, facts: dict, arrays: dict[str, Array]) -> "Validation":
        validation = cls(**facts, best=under("best", arrays), first=under("first", arrays))
        validation.best_scores, validation.first_scores = arrays["scores.best"], arrays["scores.first"]
        validation.checks = [Check(**check) for check in facts["checks"]]
        return validation


def validated_training(
    learner: Learner,
    data: TiltedRows,
    plan: Plan,
    score: Scorer,
    split: Split,
    stream: Stream,
    validation: Validation,
) -> Iterator[tuple[int, bool]]:
    """Yield each step reached, and whether a stage ended there, which is when the state can be saved."""
    order, held = split.order, split.held
    probes = np.concatenate([order[:held], order[held : 2 * held]] if held else [order, order])
    count = int(np.clip(plan.steps // 100, min(3, 1 + plan.steps // 50), 12))
    ends = np.linspace(0, plan.steps, count + 1).astype(int)
    stages = [slice(*pair) for pair in pairwise([0, *np.unique(ends[ends > plan.easing]).tolist()])]

    def scores_now() -> tuple[Array, float]:
        scores, error = score(learner.prior, probes, stream["score"])
        return scores.reshape(2, -1), error

    if not validation.checks:
        _record(validation, learner, 0, *scores_now(), verdict="start")
        yield 0, True
    while validation.stage < len(stages):
        stage, last = stages[validation.stage], validation.stage == len(stages) - 1
        steps = range(stage.start, stage.stop)
        try:
            with np.errstate(over="raise", invalid="raise"):
                rows = order if last or stage.start >= _OPEN_FROM * plan.steps else split.training
                for step in take_steps(learner, data, rows, plan, steps, stream, validation.rate, validation.decay):
                    yield step, False
                scores, error = scores_now()
        except (FloatingPointError, np.linalg.LinAlgError):
            scores, error = np.full_like(validation.best_scores, -np.inf), 0.0
        verdict = _verdict(validation, scores, error, data.shape[1], last)
        _record(validation, learner, stage.stop, scores, error, verdict)
        _act(validation, learner, verdict)
        yield stage.stop, True


def _verdict(validation: Validation, scores: Array, error: float, columns: int, last: bool) -> str:
    """scores: (2, rows), held-out rows and then training rows."""
    start = validation.checks[0]
    # Wild weights inflate a score along with its error. A warm start may have a large error of its own, though.
    cautious = scores[1].mean() - max(error - 3 * start.error, 0)
    if not np.isfinite(scores).all() or not cautious > start.training - start.error - 0.1 * columns - 0.5:
        return "diverged"
    losses = validation.best_scores - scores
    loss, doubt = losses.mean(axis=1), losses.std(axis=1) / np.sqrt(losses.shape[1])
    gained = validation.best_scores.mean(axis=1) - (start.held_out, start.training)
    # Until something has been gained, the loss may be that of a high rate, so it must rival the training rows' gain.
    least_loss = max(1.5 * doubt[0], 0.1 * gained[0] if gained[0] > doubt[0] else -0.75 * loss[1])
    if loss[1] < 0 and loss[0] > least_loss and loss[0] - loss[1] > 2.5 * np.hypot(*doubt):
        return "overfitted"
    # A false mode has opened, and its error would excuse the loss.
    if loss[0] > 0 and error > 10 * validation.best_error + 1:
        return "unstable"
    if last and loss[0] > np.hypot(error, validation.best_error) and loss[1] > 0:
        return "unstable"
    if loss[0] <= 1.5 * np.hypot(doubt[0], np.hypot(error, validation.best_error)):
        return "best" if loss[0] + (error - validation.best_error) / 2 < 0 else "level"
    # A high rate alone costs some likelihood, which comes back as the rate falls.
    allowance = 0.0 if last else 0.3 * gained[1]
    return "unstable" if loss[1] > allowance else "level"


def _record(validation: Validation, learner: Learner, step: int, scores: Array, error: float, verdict: str) -> None:
    held_out, training = np.nan_to_num(scores.mean(axis=1), nan=-1e300, neginf=-1e300, posinf=-1e300)
    validation.checks.append(Check(step, float(training), float(held_out), float(np.nan_to_num(error)), verdict))
    if verdict in ("start", "best"):
        validation.best, validation.best_scores, validation.best_error = learner.snapshot(), scores, error
    if verdict == "start":
        validation.first, validation.first_scores = validation.best, scores


def _act(validation: Validation, learner: Learner, verdict: str) -> None:
    if verdict == validation.checks[-2].verdict == "diverged":
        validation.stage, validation.best, validation.best_scores = 0, validation.first, validation.first_scores
        validation.best_error = validation.checks[0].error
    if verdict not in ("best", "level"):
        learner.restore(validation.best)
    if verdict == "diverged":
        validation.retries += 1
        validation.rate /= 5
        if validation.retries > _MOST_RETRIES:
            raise DivergenceError(
                f"training diverged {validation.retries} times, though the learning rate was lowered each time. "
                "Leave the learning rate at its default, and look for wild values in the data."
            )
        return
    validation.stage += 1
    if verdict == "unstable":
        validation.rate /= 2
    elif verdict == "overfitted":
        validation.decay *= 4 if validation.checks[-2].verdict == "overfitted" else 2
