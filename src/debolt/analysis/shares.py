"""Clean shares, means, cross-tabs and parities, by inverting the channel. No prior is involved.

Denoised rows are shrunk toward the commonest values, so counting them gives badly wrong shares.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from debolt.arrays import Array
from debolt.channels import Flip, Gaussian
from debolt.errors import InputError
from debolt.estimators.rows import read_rows, repeats

MOST_CROSSED = 8


@dataclass(frozen=True)
class Share:
    """value is unbiased, so a share can fall a little outside 0 to 1. low, high: a 95% interval.

    rows: how many had no blank in the columns involved. With too few, the numbers are NaN.
    """

    name: str
    group: Any
    value: float
    standard_error: float
    low: float
    high: float
    rows: int


def estimate(
    X: Any,
    noise: Flip | Gaussian,
    *,
    by: Sequence[Any] | None = None,
    parity: bool = False,
    crosstab: bool = False,
    names: Sequence[str] | None = None,
    sample_weight: Any = None,
) -> list[Share]:
    """Each column's clean share (under flips) or mean (under Gaussian noise). Blanks are skipped.

    by : a label for each row, or the name of a data frame's column. Each group is estimated alone.
    parity : give the mean of (−1)^(sum of the columns) in their place.
    crosstab : give the share of each combination of the columns' values in their place.
    """
    if isinstance(by, str):
        if by not in getattr(X, "columns", ()):
            raise InputError(f"the data has no column named {by!r} to group by")
        X, by = X.drop(columns=by), X[by]
    rows = read_rows(X)
    if not isinstance(noise, Flip | Gaussian):
        raise InputError(f"noise must be Flip(…) or Gaussian(…), not {noise!r}")
    noise = noise.aligned(rows.frame)
    noise.check(rows.values)
    if (parity or crosstab) and not noise.binary:
        raise InputError("parities and cross-tabs are for binary data under flips")
    if parity and crosstab:
        raise InputError("ask for a parity or a cross-tab, not both")
    count, columns = rows.values.shape
    if crosstab and columns > MOST_CROSSED:
        raise InputError(f"a cross-tab takes at most {MOST_CROSSED} columns, and there are {columns}")
    if by is not None and len(by) != count:
        raise InputError(f"there are {count} rows, but {len(by)} group labels")
    labels = (rows.names or [str(column + 1) for column in range(columns)]) if names is None else list(names)
    weights = np.ones(count) if sample_weight is None else np.bincount(repeats(sample_weight, count), minlength=count)
    groups: dict[Any, Any] = {None: slice(None)} if by is None else {}
    for row, label in enumerate(() if by is None else _group_labels(by)):
        groups.setdefault(label, []).append(row)
    return [
        _summary(name, group, values[members], weights[members], line)
        for name, values, line in _unbiased(rows.values, noise, labels, parity, crosstab)
        for group, members in groups.items()
    ]


def _group_labels(by: Any) -> list[Any]:
    """A blank label is None, and several columns give tuples."""
    import pandas as pd

    frame = pd.DataFrame(by if hasattr(by, "ndim") else list(by)).astype(object)
    labels = frame.where(frame.notna(), None).itertuples(index=False, name=None)
    return [label[0] if len(label) == 1 else label for label in labels]


def _unbiased(
    observed: Array, noise: Flip | Gaussian, names: list[str], parity: bool, crosstab: bool
) -> Iterator[tuple[str, Array, tuple[float, float] | None]]:
    """For each quantity, a value for each row whose expectation it is. For a share, also its two possible values."""
    if isinstance(noise, Gaussian):
        tilt = noise.tilt(observed, slice(None))
        for name, values, seen in zip(names, tilt.observed.T, tilt.seen.T, strict=True):
            yield name, np.where(seen, values, np.nan), None
        return
    up, down = noise.rates(observed.shape[1])
    if not parity and not crosstab:
        for column, name in enumerate(names):
            gain = 1 - up[column] - down[column]
            yield name, (observed[:, column] - up[column]) / gain, (-up[column] / gain, (1 - up[column]) / gain)
        return
    ones = (observed - up) / (1 - up - down)  # Bits flip independently, so products of these stay unbiased.
    if parity:
        yield "parity", np.prod(1 - 2 * ones, axis=1), None
    for bits in itertools.product((0, 1), repeat=len(names)) if crosstab else ():
        name = ", ".join(f"{name}={bit}" for name, bit in zip(names, bits, strict=True))
        yield name, np.prod(np.where(bits, ones, 1 - ones), axis=1), None


def _summary(name: str, group: Any, values: Array, weights: Array, ends: tuple[float, float] | None) -> Share:
    seen = ~np.isnan(values)
    values, weights = values[seen], weights[seen]
    count = int(weights.sum())
    mean = float(weights @ values / count) if count else np.nan
    if count < 2:
        return Share(name, group, mean, np.nan, np.nan, np.nan, count)
    error = float(np.sqrt(weights @ (values - mean) ** 2 / (count - 1) / count))
    if ends is None:
        reach = float(stats.t.ppf(0.975, count - 1)) * error
        return Share(name, group, mean, error, mean - reach, mean + reach, count)
    # Wilson's interval for the observed share, taken back through the channel, holds in small groups too.
    span = ends[1] - ends[0]
    observed = stats.binomtest(round((mean - ends[0]) / span * count), count).proportion_ci(method="wilson")
    low, high = (float(np.clip(ends[0] + span * end, 0, 1)) for end in observed)
    return Share(name, group, mean, error or span / (count + 2), low, high, count)
