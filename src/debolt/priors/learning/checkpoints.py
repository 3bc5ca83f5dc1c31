"""A file from which a fit that was stopped can go on."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from debolt.core.loop import Learner
from debolt.core.observations import Observations
from debolt.io.files.archive import read_archive, write_archive
from debolt.priors.learning.validation import Validation
from debolt.runtime import progress
from debolt.runtime.arrays import Array, flattened, scan, under
from debolt.runtime.errors import InputError, WriteError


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
        facts, arrays = validation.stored()
        arrays = flattened({"learner": learner.snapshot(), "validation": arrays})
        try:
            write_archive(self.path, "checkpoint", self.identity | {"validation": facts}, arrays)
        except WriteError as error:
            progress.warn(f"Training goes on without this checkpoint: {error}.")

    def resumed(self, learner: Learner) -> Validation | None:
        """Takes the learner to where the file has it."""
        if self.saved is None:
            return None
        facts, arrays = self.saved
        learner.restore(under("learner", arrays))
        validation = Validation.restored(facts["validation"], under("validation", arrays))
        progress.note(f"Resuming from step {validation.checks[-1].step:,}.")
        return validation


def _digest(data: Observations) -> str:
    digest = hashlib.sha256(f"{data.shape} {joblib.hash((data.channel, data.counts))}".encode())
    for _, block in scan(data.values):
        digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()
