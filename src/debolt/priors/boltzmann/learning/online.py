"""Training a machine on batches of rows as they come, with no validation."""

import math
from dataclasses import replace

import numpy as np

from debolt.core import loop
from debolt.core.observations import Observations
from debolt.priors.boltzmann.learning import training
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.preparation import without_outliers
from debolt.priors.boltzmann.learning.recipe import BATCH_SIZE
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.learning.validation import BLOW_UPS
from debolt.runtime.errors import DivergenceError
from debolt.runtime.randomness import Stream

# Nothing takes a bad step back, so the rate starts below a validated fit's. The last step is unknown, so it then falls
# as one over the square root of the steps, counted in units of _RATE_STEPS.
_FIRST_RATE = 0.5
_RATE_STEPS = 200
# An outlier is a value that fewer than five rows come near. In a smaller batch that would be true of ordinary values,
# which one row in twenty has, and they would never be learnt.
_MIN_ROWS_TO_SCREEN = 100


class OnlineTraining:
    """What `partial_fit` keeps from one call to the next: the optimiser's state and the model's chains."""

    def __init__(self, first_batch: Observations, design: Design, fitted: Machine | None, stream: Stream) -> None:
        unsharpened = replace(design, settings=design.settings | {"sharpened": 0.0})
        self._learner = training.new_learner(first_batch, unsharpened, fitted, None, stream)
        self._rows_seen = 0

    def learn(self, data: Observations, design: Design, stream: Stream) -> Machine:
        """Take one pass over these rows, and give the machine so far. After a DivergenceError it is of no more use."""
        learner = self._learner
        steps_done = learner.updates
        if len(data) >= _MIN_ROWS_TO_SCREEN:
            data = without_outliers(data, stream["outliers"][steps_done])
        batch_size = int(design.settings.get("batch_size", BATCH_SIZE))
        rate = _FIRST_RATE / np.sqrt(1 + steps_done / _RATE_STEPS)
        schedule = loop.Schedule(None, batch_size, rate_factor=rate)
        steps = range(steps_done, steps_done + math.ceil(len(data) / batch_size))
        batches = loop.batches(np.arange(len(data)), batch_size, stream["order"][steps_done])
        try:
            with np.errstate(over="raise", invalid="raise"):
                for _ in loop.take_steps(loop.State(learner, data.channel), data, batches, schedule, steps, stream):
                    pass
            machine = learner.prior
        except BLOW_UPS:
            raise DivergenceError("training diverged on this batch, which was dropped: lower the rate") from None
        self._rows_seen += len(data)
        return training.with_merged_centroids(machine, self._rows_seen, min(batch_size, len(data)))
