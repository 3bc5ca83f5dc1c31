"""Putting the draws of a multiple imputation together."""

import narwhals as nw
import numpy as np

from debolt.io.frames import is_foreign_frame, is_frame
from debolt.io.options import Data
from debolt.io.tables import astronomy
from debolt.io.tables.base import DRAW


def stacked_draws(draws: list[Data]) -> Data:
    """Put tables one under another, numbered from 1 in a new column. Arrays get a new first axis."""
    if astronomy.is_table(draws[0]):
        draws = [table.to_pandas() for table in draws]
    if is_foreign_frame(draws[0]):
        numbered = []
        for number, draw in enumerate(draws, 1):
            numbered.append(nw.from_native(draw, eager_only=True).with_columns(nw.lit(number, nw.Int64).alias(DRAW)))
        return nw.concat(numbered).to_native()
    if not is_frame(draws[0]):
        return np.stack(draws)
    import pandas as pd

    return pd.concat([draw.assign(**{DRAW: number}) for number, draw in enumerate(draws, 1)])
