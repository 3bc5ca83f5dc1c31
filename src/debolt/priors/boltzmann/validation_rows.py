"""Rows that a user gives to `fit` to be held out, in place of some of the training rows."""

from dataclasses import dataclass

import numpy as np

from debolt.core.observations import Observations
from debolt.io.comparison import in_same_order, read_alike
from debolt.io.frames import is_frame
from debolt.io.options import Data


@dataclass(frozen=True)
class WithValidationRows(Observations):
    """Observations whose last rows are to be held out.

    Attributes
    ----------
    n_validation_rows : int
    """

    n_validation_rows: int = 0


def joined(X: Data, X_val: Data) -> tuple[Data, int]:
    """Put the validation rows after the training rows, so that both are read alike, and say how many they are."""
    X, X_val = in_same_order(X, X_val)
    n_validation_rows = np.shape(X_val)[0]
    if is_frame(X) and is_frame(X_val):
        import pandas as pd

        return pd.concat([X, X_val]), n_validation_rows
    flat_rows = np.vstack(read_alike(X, X_val))
    return flat_rows.reshape(-1, *np.shape(X)[1:]), n_validation_rows


def count_in(data: Observations) -> int:
    """Say how many of these rows, at the end, a user has given to be held out."""
    if isinstance(data, WithValidationRows):
        return data.n_validation_rows
    return 0
