"""Clean shares, means, cross-tabs and parities, by inverting the channel. No prior is involved.

Denoised rows are shrunk toward the commonest values, so counting them gives badly wrong shares.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from debolt.arrays import Array
from debolt.channels import Channel, as_channel
from debolt.channels.base import FALSE_ALARMS
from debolt.columns import Kind, in_rows, is_numbering, states_of
from debolt.errors import InputError
from debolt.files import stand_ins
from debolt.rows import read_rows

MOST_CROSSED = 8


@dataclass(frozen=True)
class Share:
    """value is unbiased, so a share can fall a little outside 0 to 1. low, high: a 95% interval, cut to that range.

    rows: how many had no blank in the columns involved. With too few, the numbers are NaN.
    noise_fits: false if a share is too far outside what is possible to be luck, and it then has no interval.
    For a mean, false if its column has less spread than the noise alone.
    """

    name: str
    group: Any
    value: float
    standard_error: float
    low: float
    high: float
    rows: int
    noise_fits: bool = True


def estimate(
    X: Any,
    noise: Any,
    *,
    by: Sequence[Any] | None = None,
    parity: bool = False,
    crosstab: bool = False,
    names: Sequence[str] | None = None,
    sample_weight: Any = None,
    blank: Any = None,
) -> list[Share]:
    """Each column's clean share (under flips) or mean (under Gaussian noise). Blanks are skipped.

    by : a label for each row, or the name of a data frame's column. Each group is estimated alone.
    parity : give the mean of (−1)^(sum of the columns) in their place.
    crosstab : give the share of each combination of the columns' values in their place.
    blank : stand-ins for a blank, or "none" to take a far-out value such as −9999 as real.
    """
    if isinstance(by, str):
        if by not in getattr(X, "columns", ()):
            raise InputError(f"the data has no column named {by!r} to group by")
        X, by = X.drop(columns=by), X[by]
    rows = read_rows(X)
    if as_channel(noise) is None or len(as_channel(noise).kinds) == len(Kind):
        raise InputError(f"noise must be one law, such as Flip(…) or Gaussian(…), not {noise!r}")
    channel, observed = rows.aligned(as_channel(noise)), stand_ins.blanked(rows.values, stand_ins.as_texts(blank))
    states, bits = states_of(channel.kinds[0], observed.shape[1]), Kind.BITS in channel.kinds
    channel.check(observed, states)
    if (parity or crosstab) and not bits:
        raise InputError("parities and cross-tabs are for binary data under flips")
    if parity and crosstab:
        raise InputError("ask for a parity or a cross-tab, not both")
    count, columns = rows.values.shape
    if crosstab and columns > MOST_CROSSED:
        raise InputError(f"a cross-tab takes at most {MOST_CROSSED} columns, and there are {columns}")
    groups: dict[Any, Any] = {None: slice(None)}
    if by is not None:
        group_labels = np.array([*_group_labels(by), None], object)[:-1][in_rows(by, rows.index, "by")]
        if len(group_labels) != count:
            raise InputError(f"there are {count} rows, but {len(group_labels)} group labels")
        groups = {}
        for row, label in enumerate(group_labels):
            groups.setdefault(label, []).append(row)
    labels = list(
        names or (rows.names if rows.names and not is_numbering(rows.names) else map(str, range(1, columns + 1)))
    )
    weights = np.ones(count) if sample_weight is None else rows.counts(sample_weight)
    assert weights is not None
    if not bits:
        values, variances = channel.unbiased(observed), channel.tilt(observed, states).reals.cell_variance
        fits = _fitting_columns(channel, observed, states)
        return [
            replace(
                _mean(name, group, values[members, column], variances[members, column], weights[members]),
                noise_fits=fits[column],
            )
            for column, name in enumerate(labels)
            for group, members in groups.items()
        ]
    return [
        _share(quantity, group, members, weights[members])
        for quantity in _quantities(observed, channel, labels, parity, crosstab)
        for group, members in groups.items()
    ]


def _fitting_columns(channel: Channel, observed: Array, states: Array) -> list[bool]:
    """Each is tested alone only once the whole table has failed, or some would fail by luck."""
    if channel.contradiction(observed, states, None) is None:
        return [True] * len(states)
    picks = np.arange(len(states))[:, None]
    return [
        not channel.of_columns(own, len(states)).contradiction(observed[:, own], states[own], None) for own in picks
    ]


def _group_labels(by: Any) -> list[Any]:
    """A blank label is None, and several columns give tuples."""
    import pandas as pd

    frame = pd.DataFrame(by if hasattr(by, "ndim") else list(by)).astype(object)
    labels = frame.where(frame.notna(), None).itertuples(index=False, name=None)
    return [label[0] if len(label) == 1 else label for label in labels]


@dataclass(frozen=True)
class _Quantity:
    """values: one for each row, whose expectation it is. ends: the least and the most that it can be.

    extremes: the least and the most that a row's value can be.
    """

    name: str
    values: Array
    ends: tuple[float, float]
    extremes: tuple[float, float]


def _quantities(observed: Array, noise: Channel, names: list[str], parity: bool, crosstab: bool) -> Iterator[_Quantity]:
    """Bits flip independently, so products of their unbiased values stay unbiased."""
    ones, possible = noise.unbiased(observed), noise.unbiased(np.array([[0.0], [1.0]]).repeat(len(names), axis=1))
    if parity:
        yield _Quantity("parity", np.prod(1 - 2 * ones, axis=1), (-1, 1), _extremes(1 - 2 * possible))
    for bits in itertools.product((0, 1), repeat=len(names)) if crosstab else ():
        name = ", ".join(f"{name}={bit}" for name, bit in zip(names, bits, strict=True))
        values = np.prod(np.where(bits, ones, 1 - ones), axis=1)
        yield _Quantity(name, values, (0, 1), _extremes(np.where(bits, possible, 1 - possible)))
    for column, name in () if parity or crosstab else enumerate(names):
        yield _Quantity(name, ones[:, column], (0, 1), _extremes(possible[:, [column]]))


def _extremes(factors: Array) -> tuple[float, float]:
    """Of a product with one of two values from each column."""
    ends = np.ones(2)
    for pair in factors.T:
        ends = np.array([np.min(products := np.outer(ends, pair)), np.max(products)])
    return ends[0], ends[1]


def _share(quantity: _Quantity, group: Any, members: Any, weights: Array) -> Share:
    """The interval is by empirical likelihood, which lets the rows not yet seen have any value that a row can have.

    That keeps it wide enough where the rows that matter are rare.
    """
    values = quantity.values[members]
    seen = ~np.isnan(values) & (weights > 0)
    count = int(weights[seen].sum())
    if count < 2:
        return Share(quantity.name, group, float(values[seen][0]) if count else np.nan, np.nan, np.nan, np.nan, count)
    distinct, which = np.unique(values[seen], return_inverse=True)
    counts = np.bincount(which, weights[seen])
    mean = float(counts @ distinct / count)
    error = float(np.sqrt(counts @ (distinct - mean) ** 2 / (count - 1) / count)) or np.ptp(quantity.extremes) / (
        count + 2
    )

    def interval(level: float) -> tuple[float, float]:
        return -_upper(-distinct, counts, -quantity.extremes[0], level), _upper(
            distinct, counts, quantity.extremes[1], level
        )

    (least, most), (low, high) = quantity.ends, interval(0.95)
    if (high < least or low > most) and ((wide := interval(1 - 2 * FALSE_ALARMS))[1] < least or wide[0] > most):
        return Share(quantity.name, group, mean, error, np.nan, np.nan, count, noise_fits=False)
    # Where luck has put the value past an end, the interval still reaches as far in as that luck could hide.
    low, high = min(low, most - (mean - low) * (mean > most) / 2), max(high, least + (high - mean) * (mean < least) / 2)
    return Share(quantity.name, group, mean, error, float(max(low, least)), float(min(high, most)), count)


def _upper(values: Array, counts: Array, largest: float, level: float) -> float:
    """The highest mean of a law on these values and `largest`, among those whose likelihood is near enough the best."""
    # A third of a row at the end, as in a mid-p interval. Without it, seeing no rare row at all rules out too much.
    values, counts = np.append(values, largest), np.append(counts, 1 / 3)
    shares, room = counts / counts.sum(), special.stdtrit(counts.sum() - 1, (1 + level) / 2) ** 2 / 2 / counts.sum()
    scale, gaps = max(largest - values.min(), 1e-300), np.maximum(largest - values, 0)

    def bound(log_shift: float) -> float:
        """The dual problem."""
        shift = scale * np.exp(log_shift)
        return largest - shift * np.expm1(shares @ np.log1p(gaps / shift) - room)

    return float(optimize.minimize_scalar(bound, bounds=(-30, 15), method="bounded").fun)


def _mean(name: str, group: Any, values: Array, noise: Array, weights: Array) -> Share:
    """Each row weighs by its error bar and the clean spread, which is Paule and Mandel's estimate."""
    seen = ~np.isnan(values) & (weights > 0)
    values, noise, weights, count = values[seen], noise[seen], weights[seen], int(weights[seen].sum())
    if count < 2:
        return Share(name, group, float(values[0]) if count else np.nan, np.nan, np.nan, np.nan, count)
    plain = float(weights @ np.square(values - np.average(values, weights=weights))) / (count - 1)

    def fitted(spread: float) -> tuple[float, Array, float]:
        precisions = (spread + noise.min() + 1e-300) / (spread + noise + 1e-300)
        mean = float(np.average(values, weights=weights * precisions))
        return mean, precisions, float(weights @ (np.square(values - mean) / (spread + noise + 1e-300))) - (count - 1)

    spread, least = 0.0, 1e-24 * plain
    if np.ptp(noise) > 0 and plain > 0:
        spread = least
        if fitted(least)[2] > 0:
            spread = np.exp(optimize.brentq(lambda log: fitted(np.exp(log))[2], np.log(least), np.log(2 * plain)))
        # The spread's own doubt is added, so that one tiny error bar can't take all the weight by luck.
        spread += (
            np.sqrt(2 / (weights @ np.square(1 / (spread + noise) * (spread + noise.min()))))
            * (spread + noise.min())
            / 2
        )
    mean, precisions, _ = fitted(spread)
    shares = precisions / (weights @ precisions)
    error = float(np.sqrt(weights @ (np.square(shares * (values - mean)) / (1 - shares).clip(1e-9))))
    reach = float(special.stdtrit(max(1 / (weights @ shares**2) - 1, 1), 0.975)) * error
    return Share(name, group, mean, error, mean - reach, mean + reach, count)
