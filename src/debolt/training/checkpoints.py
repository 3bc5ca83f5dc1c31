"""Running a learner under validation, with a progress bar and checkpoints."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.arrays import Array, under
from debolt.channels import Observations
from debolt.channels.base import scan
from debolt.errors import InputError
from debolt.files.archive import read_archive, write_archive
from debolt.priors.batches import likelihood
from debolt.randomness import Stream
from debolt.tilt import Subset, TiltedRows
from debolt.training.loop import Plan
from debolt.training.validation import Check, Learner, Split, Validation, validated_training


@dataclass(frozen=True)
class Checkpoint:
    """A file that holds a fit's state between stages, and `saved`, what it held when the fit began."""

    path: Path
    identity: dict[str, Any]
    saved: tuple[dict[str, Any], dict[str, Array]] | None

    @classmethod
    def at(cls, path: Path, resume: bool, data: Observations, options: dict[str, Any], seed: int) -> "Checkpoint":
        """A resumed fit takes its seed from the file."""
        identity = {"data": _digest(data), "options": json.loads(json.dumps(options)), "seed": seed}
        if not resume or not path.exists():
            if resume:
                progress.note(f"There is no checkpoint at {path}, so the fit starts from the beginning.")
            return cls(path, identity, None)
        facts, arrays = read_archive(path, "checkpoint")
        advice = "Resume with the same ones, or fit afresh without resuming."
        if facts["data"] != identity["data"]:
            raise InputError(f"the checkpoint {path} is from other data or another noise. {advice}")
        changed = [name for name, value in identity["options"].items() if facts["options"].get(name) != value]
        if changed:
            raise InputError(f"the checkpoint {path} is from other options ({', '.join(changed)}). {advice}")
        return cls(path, identity | {"seed": facts["seed"]}, (facts, arrays))

    def write(self, learner: Learner, validation: Validation) -> None:
        groups = {"learner": learner.snapshot(), "validation": validation.to_arrays()}
        arrays = {f"{group}.{name}": array for group, named in groups.items() for name, array in named.items()}
        write_archive(self.path, "checkpoint", self.identity | {"validation": validation.to_facts()}, arrays)


def train(
    learner: Learner,
    data: TiltedRows,
    plan: Plan,
    split: Split,
    stream: Stream,
    effort: float,
    checkpoint: Checkpoint | None,
) -> list[Check]:
    """`effort` is what the watch may spend on each likelihood."""

    def score(prior: Any, rows: Array, own: Stream) -> tuple[Array, float]:
        with progress.hidden():
            result = likelihood(prior, Subset(data, rows), own, effort)
        impossible = prior.binary and result.mean > 0.5
        return np.full_like(result.rows, -np.inf) if impossible else result.rows, result.standard_error

    validation = Validation()
    if checkpoint and checkpoint.saved:
        facts, arrays = checkpoint.saved
        validation = Validation.from_stored(facts["validation"], under("validation", arrays))
        learner.restore(under("learner", arrays))
        progress.note(f"Resuming from step {validation.checks[-1].step:,} of {plan.steps:,}.")
    with progress.bar("Training", plan.steps) as report:
        for step, stage_ended in validated_training(
            learner, learner.resident(data), plan, score, split, stream, validation
        ):
            report(step)
            if stage_ended and checkpoint:
                checkpoint.write(learner, validation)
    return validation.checks


def _digest(data: Observations) -> str:
    digest = hashlib.sha256(f"{data.shape} {type(data.channel).__name__}".encode())
    for _, value in sorted(data.channel.get_params().items()):
        digest.update(np.asarray(value, np.float64).tobytes())
    for _, block in scan(data.values):
        digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()
