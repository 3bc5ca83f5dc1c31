"""Draws of a whole table from its posterior, for multiple imputation."""

from collections.abc import Iterator

import numpy as np

from debolt.core import queries
from debolt.io import results
from debolt.io.rows import Rows
from debolt.io.tables.base import DRAW
from debolt.runtime import progress
from debolt.runtime.arguments import positive_integer
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks.denoising.job import Fit


def drawn_codes(rows: Rows, fit: Fit, count: int, is_training_data: bool) -> Iterator[Array]:
    """Yield draws as flat rows of codes. The training rows get each from a prior fitted to a bootstrap sample."""
    table = rows.cells.table
    if table is not None and DRAW in table.names:
        raise InputError(f"the draws are numbered in a column named {DRAW}, and the data has one already")
    rows.warn_of_unseen()
    model = fit.row_model()
    data = rows.observations
    with progress.bar("Drawing", positive_integer(count, "the number of draws")) as report:
        for number in range(count):
            stream = model.stream["draws"][number]
            with progress.hidden():
                prior = model.bootstrap_prior(data, stream) if is_training_data else model.running_prior
                draw = queries.posterior_draws(prior, data, stream, 1)[0]
            if rows.noise.unmeasured is not None:
                draw = np.where(rows.noise.unmeasured, data.values, draw)
            yield results.settled(rows, draw)
            report(number + 1)
