"""A file from which a fit that was stopped can go on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import joblib
import numpy as np

from debolt.core import storage
from debolt.core.observations import Observations
from debolt.io.files.archive import read_archive, write_archive
from debolt.priors.learning.validation import Check, ValidatedLearner, Validation
from debolt.priors.learning.verdicts import Score, Stage
from debolt.priors.migrations import Facts
from debolt.runtime import progress
from debolt.runtime.arrays import Array, scan, under
from debolt.runtime.errors import InputError, WriteError

_COUNTERS = ("stage", "retries", "rate", "decay")  # The fields of a `Validation` that are plain numbers.


@dataclass(frozen=True)
class Checkpoint:
    """A file that holds a fit's state between stages. It is only for the version of debolt that wrote it.

    Attributes
    ----------
    path : Path
    identity : dict
        What makes it this fit's: a digest of the "data", the estimator's "options" and the "seed".
    saved : tuple of (facts, arrays), or None
        What the file held when the fit began, if the fit is resumed.
    """

    path: Path
    identity: Facts
    saved: tuple[Facts, dict[str, Array]] | None

    @classmethod
    def at(cls, path: Path, resume: bool, data: Observations, options: Mapping[str, object], seed: int) -> Self:
        """Open the checkpoint of a fit to these rows. A resumed fit takes its seed from the file."""
        options_as_stored = json.loads(json.dumps(options))
        identity = {"data": _digest(data), "options": options_as_stored, "seed": seed}
        if not resume:
            return cls(path, identity, None)
        if not path.exists():
            progress.note(f"There is no checkpoint at {path}, so the fit starts from the beginning.")
            return cls(path, identity, None)
        facts, arrays = read_archive(path, "checkpoint")
        _check_same_fit(path, facts, identity)
        return cls(path, identity | {"seed": facts["seed"]}, (facts, arrays))

    def write(self, learner: ValidatedLearner, validation: Validation) -> None:
        """Save the fit as it stands. If the file can't be written, that is only a warning."""
        counters = {name: getattr(validation, name) for name in _COUNTERS}
        checks = [asdict(check) for check in validation.checks]
        facts = self.identity | {"counters": counters, "checks": checks}
        arrays = storage.to_arrays({"learner": learner.snapshot(), "first": validation.first, "best": validation.best})
        try:
            write_archive(self.path, "checkpoint", facts, arrays)
        except WriteError as error:
            progress.warn(f"Training goes on without this checkpoint: {error}.")

    def resume(self, learner: ValidatedLearner) -> Validation | None:
        """Take the learner to where the file has it, and give the validation so far. A new fit has none."""
        if self.saved is None:
            return None
        facts, arrays = self.saved
        learner.restore(under("learner", arrays))
        checks = [Check(**check) for check in facts["checks"]]
        progress.note(f"Resuming from step {checks[-1].step:,}.")
        return Validation(_read_stage("first", arrays), _read_stage("best", arrays), checks, **facts["counters"])


def _read_stage(name: str, arrays: dict[str, Array]) -> Stage:
    return Stage(under(f"{name}.state", arrays), storage.from_arrays(Score, arrays, name=f"{name}.score"))


def _check_same_fit(path: Path, facts: Facts, identity: Facts) -> None:
    advice = "Resume with the same ones, or fit afresh without resuming."
    if "counters" not in facts:
        raise InputError(f"the checkpoint {path} is from another version of debolt. Fit afresh without resuming.")
    if facts["data"] != identity["data"]:
        raise InputError(f"the checkpoint {path} is from other data or another noise. {advice}")
    changed = [name for name, value in identity["options"].items() if facts["options"].get(name) != value]
    if changed:
        raise InputError(f"the checkpoint {path} is from other options ({', '.join(changed)}). {advice}")


def _digest(data: Observations) -> str:
    """Give a hash of the rows, their counts and their channel."""
    channel_and_counts = joblib.hash((data.channel, data.counts))
    digest = hashlib.sha256(f"{data.shape} {channel_and_counts}".encode())
    for _, block in scan(data.values):
        digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()
