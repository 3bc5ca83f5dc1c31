"""The table prior as a scikit-learn estimator."""

from typing import Any

import numpy as np

from debolt import progress
from debolt.channels import Channel
from debolt.errors import InputError
from debolt.estimators.base import Denoiser
from debolt.priors.table import Table, TableLearner
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, TiltedRows
from debolt.training.checkpoints import Checkpoint
from debolt.training.loop import Plan, take_steps

_MOST_STEPS = 80
_MOST_CELLS = 2 * 10**8


class ProbabilityTable(Denoiser):
    """One probability for each string of bits, by exact Blahut-Arimoto.

    Every string is listed up to 16 bits, and past that every observed one. It assumes nothing, so it finds
    what other priors miss, such as parity, but it learns nothing about strings from their neighbours.
    The parameters are as for `BoltzmannMachine`.
    """

    visible = "auto"

    def __init__(
        self,
        noise: Channel | None = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.noise = noise
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @staticmethod
    def prior_type(binary: bool) -> type[Table]:
        return Table

    def _learn(self, data: TiltedRows, binary: bool, stream: Stream, checkpoint: Checkpoint | None) -> Table:
        rows, columns = data.shape
        if not binary:
            raise InputError("a table prior is for data that is all 0 and 1: use a mixture or a Boltzmann machine")
        if rows * columns > _MOST_CELLS:
            raise InputError(f"a table prior is limited to {_MOST_CELLS:,} cells, and the data has {rows * columns:,}")
        tilt = data.tilt(slice(None))
        assert isinstance(tilt, BinaryTilt)
        learner = TableLearner(tilt)
        # The learner holds every distinct row already, so the loop's batch is a token one.
        steps = take_steps(learner, data, np.zeros(1, int), Plan(_MOST_STEPS, 1), range(_MOST_STEPS), stream)
        with progress.bar("Training", _MOST_STEPS) as report:
            for step in steps:
                report(step)
                if learner.converged:
                    break
        return learner.prior
