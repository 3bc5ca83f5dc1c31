"""Choosing what draws a table's new rows: its prior, or an autoregressive model that is harder to tell from data."""

import numpy as np

from debolt.core import queries
from debolt.core.observations import Observations
from debolt.priors.estimator import PriorEstimator
from debolt.priors.sequential.learning import learn_sampler, two_sample_trial
from debolt.priors.sequential.sampler import SequentialSampler
from debolt.priors.stacking.encoding import MAX_UNITS
from debolt.runtime import progress
from debolt.runtime.arrays import Array, is_seen
from debolt.runtime.randomness import Stream

_MIN_ROWS = 500  # Trees learn too little from fewer.
_MAX_ROWS = 30_000  # These two bound the time of the fit, and the size of the model.
_MAX_COLUMNS = 64
_MAX_TESTED_ROWS = 5000  # They show any difference that matters.
_PLAIN_GAIN = 0.02  # of a classifier's loss. That is an AUC of about 0.6.


def chosen_sampler(model: PriorEstimator, data: Observations, stream: Stream) -> SequentialSampler | None:
    """Fit a sampler if trees can plainly tell the prior's samples from the rows, and give it if its own do better.

    It learns from the rows as they are, so a table with noise is left to its prior. So is one with no numbers, whose
    prior has no shapes to get wrong, and one with weights, whose repeats would mislead trees.
    """
    kinds = data.kinds
    is_suited = len(data) >= _MIN_ROWS and 1 < len(kinds) <= _MAX_COLUMNS and kinds.n_categories.sum() <= MAX_UNITS
    if not is_suited or data.channel.is_noise or data.counts is not None or kinds.is_discrete.all():
        return None
    rows = data.loaded(stream["rows"].generator().permutation(len(data))[:_MAX_ROWS])
    is_observed = is_seen(rows.values)
    with progress.hidden():
        values = queries.posterior_draws(model.running_prior, rows, stream["completed"], 1)[0]
    values = np.where(is_observed, rows.values, model.schema_.like_data(values.astype(np.float64)))
    values = np.nan_to_num(values)
    real = values[:_MAX_TESTED_ROWS]

    def telling_gain(samples: Array) -> float:
        fake = np.nan_to_num(model.schema_.like_data(samples))
        return two_sample_trial(real, fake, kinds.is_categorical, np.arange(len(kinds)), stream["test"]).gain

    against_prior = telling_gain(model.running_prior.sample(len(real), stream["prior"]))
    if against_prior < _PLAIN_GAIN:
        return None
    sampler = learn_sampler(values, is_observed, kinds, stream["steps"])
    return sampler if telling_gain(sampler.sample(len(real), stream["sampler"])) < against_prior else None
