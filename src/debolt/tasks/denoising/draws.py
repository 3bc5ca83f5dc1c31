"""Draws of a whole table from its posterior, for multiple imputation."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, islice

import numpy as np

from debolt.channels.learnt import with_drawn_noise
from debolt.core import queries
from debolt.core.observations import Observations
from debolt.io import results
from debolt.io.rows import Rows
from debolt.io.tables.base import DRAW
from debolt.priors.chained.chain import MIN_SEEN, chained_draws
from debolt.priors.estimator import PriorEstimator
from debolt.runtime import progress
from debolt.runtime.arguments import positive_integer
from debolt.runtime.arrays import Array, is_seen
from debolt.runtime.errors import InputError
from debolt.tasks.denoising.job import Fit

_MAX_COLUMNS = 64  # Wider rows are spectra, embeddings or the like, which share a few causes, and have no outcome.
_ROWS_A_COLUMN = 5  # With fewer, a regression on all the other columns is mostly noise.
# Many binary columns and nothing else are a code, in which some all but settle others. Regressions are then too sure.
_MAX_BINARY_COLUMNS = 12
_MIN_NEW_ROWS = 200  # A model that was fitted elsewhere likely knows more than fewer rows can tell.


def drawn_codes(
    rows: Rows, fit: Fit, n_draws: int, is_training_data: bool, extra_predictors: Mapping[int, Array] | None = None
) -> Iterator[Array]:
    """Yield draws as flat rows of codes: by chained equations where those suit, and otherwise from the prior.

    `extra_predictors` is as for `chained_draws`.
    """
    table = rows.cells.table
    if table is not None and DRAW in table.names:
        raise InputError(f"the draws are numbered in a column named {DRAW}, and the data has one already")
    rows.warn_of_unseen()
    has_neighbours = bool(extra_predictors) and len(rows.schema) <= _MAX_COLUMNS  # A prior knows nothing of them.
    is_chained = has_neighbours or _suits_chain(rows, fit, is_training_data)
    draws = table_draws(rows, fit.row_model(), is_chained, is_training_data, extra_predictors)
    with progress.bar("Drawing", positive_integer(n_draws, "the number of draws")) as report:
        for number, draw in enumerate(islice(draws, n_draws), 1):
            yield draw
            report(number)


def table_draws(
    rows: Rows,
    model: PriorEstimator,
    is_chained: bool,
    is_training_data: bool,
    extra_predictors: Mapping[int, Array] | None = None,
) -> Iterator[Array]:
    """Yield draws without end. For its own training rows, the prior is refitted to a bootstrap sample for each."""
    data = rows.observations
    if is_chained:
        # The chain has its own uncertainty about its model, in all but the columns that it leaves to the prior.
        n_seen = is_seen(data.values).sum(axis=0)
        is_refitted = is_training_data and bool(np.any((n_seen > 0) & (n_seen < MIN_SEEN)))
        prior_draw = partial(_prior_draw, model, data, is_refitted)
        data_of_draw = partial(_data_of_draw, model, data)
        draws = chained_draws(data_of_draw, rows.schema, prior_draw, model.stream["chain"], extra_predictors)
    else:
        draws = map(partial(_prior_draw, model, data, is_training_data), count())
    for draw in draws:
        if rows.noise.unmeasured is not None:
            draw = np.where(rows.noise.unmeasured, data.values, draw)
        yield results.settled(rows, draw)


def _data_of_draw(model: PriorEstimator, data: Observations, number: int) -> Observations:
    """Give the rows with a draw of any noise that was learnt, so that the draws carry its uncertainty."""
    return with_drawn_noise(data, model.stream["drawn noise"][number].generator())


def _prior_draw(model: PriorEstimator, data: Observations, is_refitted: bool, number: int) -> Array:
    data = _data_of_draw(model, data, number)
    stream = model.stream["draws"][number]
    with progress.hidden():
        prior = model.bootstrap_prior(data, stream) if is_refitted else model.running_prior
        return queries.posterior_draws(prior, data, stream, 1)[0]


def _suits_chain(rows: Rows, fit: Fit, is_training_data: bool) -> bool:
    """Tell whether chained equations suit: no prior was named, and it is an ordinary table with enough rows."""
    data = rows.observations
    n_rows, n_columns = data.shape
    was_named = fit.training is not None and fit.choice.runner_up is None
    is_sequence = rows.cells.table is not None and bool(rows.cells.table.alphabet)
    is_image = len(rows.schema.shape) > 1
    if was_named or is_sequence or is_image or not 1 < n_columns <= _MAX_COLUMNS:
        return False
    if data.kinds.is_binary.all() and n_columns > _MAX_BINARY_COLUMNS:
        return False
    min_rows = 2 * MIN_SEEN if is_training_data else _MIN_NEW_ROWS
    if n_rows < max(_ROWS_A_COLUMN * n_columns, min_rows):
        return False
    # With no exact cell to hold on to, one cell at a time can't cross between clusters. Nor is there a discrete
    # column that a mixture would have to link to a continuous one.
    is_all_noisy = not any(factor.exact.any() for factor in data.tilt().factors.values())
    return not (is_all_noisy and len(data.kinds.present) == 1)
