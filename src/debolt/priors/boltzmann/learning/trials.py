"""Short fits that are only scored, and the choice of visible units that rests on them."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.core.queries import likelihood
from debolt.core.schema import Schema
from debolt.priors.boltzmann.learning.design import Design
from debolt.priors.boltzmann.learning.training import Fit
from debolt.priors.codes import search
from debolt.priors.codes.recoded import Code, recoded
from debolt.priors.learning.checkpoints import Checkpoint
from debolt.priors.learning.folds import Folds, is_ahead
from debolt.runtime import progress
from debolt.runtime.randomness import Stream

# Trying levels takes two extra fits, so it is kept for data that is large enough to gain, and the fits and their
# scores are rough. More of any of these would make the choice surer and slower.
_MIN_COLUMNS_FOR_LEVELS = 32
_MIN_ROWS_FOR_LEVELS = 500
_LEVELS_TRIAL_STEPS = 300
_ROWS_SCORED = 200
_SCORING_EFFORT = 0.002
_MAX_REPEATS = 10**6  # Folds use far fewer, and listing more only takes memory.


@dataclass(frozen=True)
class Trial:
    """A fit whose machine will only be scored. It keeps no history, and isn't made ready to sample from or to store.

    Attributes
    ----------
    design : Design
    may_recode : bool
        Whether it may give the columns other units than their own: see `choose_code`.
    """

    design: Design
    may_recode: bool = False

    def learn_all(self, data: Observations, schema: Schema, stream: Stream, checkpoint: Checkpoint | None) -> Prior:
        """Choose the visible units and train a machine, as an estimator's `learn_all` does."""
        code = None
        if self.may_recode:
            code = choose_code(data, self.design, stream["code"])
        design = with_ordered_columns(self.design, schema, code)
        return _short_fit(data, design, code, stream, checkpoint)


def with_steps(design: Design, n_steps: int) -> Design:
    """Give the same design with this many steps."""
    return replace(design, settings=design.settings | {"steps": n_steps})


def with_ordered_columns(design: Design, schema: Schema, code: Code | None) -> Design:
    """Give the design that knows which of the machine's columns are ordered. Levels of continuous columns all are."""
    if code is not None and not schema.kinds.is_discrete.any():
        return replace(design, ordered=np.ones(len(schema), bool))
    return replace(design, ordered=schema.ordered)


def choose_code(data: Observations, design: Design, stream: Stream) -> Code | None:
    """Find units that suit the columns better than their own: categories for one-hot columns, or ordered levels."""
    return search.exclusive_bits(data, stream) or _levels_if_better(data, design, stream)


def _levels_if_better(data: Observations, design: Design, stream: Stream) -> Code | None:
    """Give levels for many continuous columns, if short fits show that ordered units beat Gaussian ones."""
    n_rows, n_columns = data.shape
    if n_columns < _MIN_COLUMNS_FOR_LEVELS or n_rows < _MIN_ROWS_FOR_LEVELS:
        return None
    if data.channel.is_distortion:
        return None
    levels = search.levels(data, stream)
    if levels is None:
        return None

    folds = Folds.of(data.repeated(_MAX_REPEATS, stream), stream)
    held_out = data.take(folds.held_out(0)[:_ROWS_SCORED])
    design = replace(with_steps(design, _LEVELS_TRIAL_STEPS), ordered=np.ones(n_columns, bool))
    with progress.hidden():
        with_levels = _short_fit(folds.training(0), design, levels, stream)
        with_gaussians = _short_fit(folds.training(0), design, None, stream)
        level_scores = likelihood(with_levels, held_out, stream, _SCORING_EFFORT).rows
        gaussian_scores = likelihood(with_gaussians, held_out, stream, _SCORING_EFFORT).rows
    if is_ahead(level_scores, gaussian_scores):
        return levels
    return None


def _short_fit(
    data: Observations, design: Design, code: Code | None, stream: Stream, checkpoint: Checkpoint | None = None
) -> Prior:
    fit = Fit.prepare(data.recoded(code), design, stream)
    fit.run(min_checks=0, checkpoint=checkpoint)
    return recoded(fit.learner.prior, code)
