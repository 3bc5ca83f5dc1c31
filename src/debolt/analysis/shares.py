"""Clean shares, means, cross-tabs and parities, by inverting the channel. No prior is involved.

Denoised rows are shrunk toward the commonest values, so counting them gives badly wrong shares.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

from debolt.arrays import Array
from debolt.channels import ByColumn, Channel, as_channel
from debolt.channels.base import FALSE_ALARMS
from debolt.coding import observed, training_rows
from debolt.columns import Columns, in_rows
from debolt.errors import InputError
from debolt.files import stand_ins
from debolt.rows import holds_numbers, is_frame, read_rows

MOST_CROSSED = 8
MOST_COMBINATIONS = 4096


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
    kind: Any = "auto",
) -> list[Share]:
    """Each bit's clean share of ones, each category's share, and each real's mean. Blanks are skipped.

    noise : one for all the columns, or a dictionary for a data frame's. Only the columns that it names are then
        estimated, and None names one that is exact.
    kind : as an estimator's `visible`.
    by : a label for each row, or the name of a data frame's column. Each group is estimated alone.
    parity : give the mean of (−1)^(sum of the columns) in their place.
    crosstab : give the share of each combination of the columns' values in their place.
    blank : stand-ins for a blank, or "none" to take a far-out value such as −9999 as real.
    """
    if isinstance(by, str):
        if by not in getattr(X, "columns", ()):
            raise InputError(f"the data has no column named {by!r} to group by")
        X, by = X.drop(columns=by), X[by]
    if (given := as_channel(noise)) is None:
        raise InputError("noise must be a law such as Flip(…) or Gaussian(…), or a dictionary of them by column")
    if is_frame(X) and isinstance(given, ByColumn):
        asked = sorted(place for key in given.aligned([*map(str, X.columns)], X.index).channels for place in key)
        X, names = X.iloc[:, asked], names and [names[at] for at in asked]
    rows, columns = training_rows(_blanked(X, blank), given, kind)
    rows, data = observed(rows, columns, rows.aligned(given))
    (count, width), states = data.shape, data.states
    if (parity and (states != 2).any()) or (crosstab and not states.all()):
        raise InputError("parities are for binary data under flips, and cross-tabs for that or for categories")
    if parity and crosstab:
        raise InputError("ask for a parity or a cross-tab, not both")
    if crosstab and (width > MOST_CROSSED or np.prod(states, dtype=float) > MOST_COMBINATIONS):
        raise InputError(
            f"a cross-tab takes at most {MOST_CROSSED} columns and {MOST_COMBINATIONS:,} combinations, and there are "
            f"{width} and {np.prod(states, dtype=float):,.0f}"
        )
    groups: dict[Any, Any] = {None: slice(None)}
    if by is not None:
        group_labels = np.array([*_group_labels(by), None], object)[:-1][in_rows(by, rows.index, "by")]
        if len(group_labels) != count:
            raise InputError(f"there are {count} rows, but {len(group_labels)} group labels")
        groups = {}
        for row, label in enumerate(group_labels):
            groups.setdefault(label, []).append(row)
    labels = list(names or (str(columns.name(at)) for at in range(width)))
    weights = np.ones(count) if sample_weight is None else rows.counts(sample_weight)
    assert weights is not None
    inverses, found = dict[int, Array](), dict[int, list[Share]]()
    for own, channel in ByColumn(data.channel.groups(width)).parts(states):
        cells = data.values[:, own]
        if states[own].all():
            inverses |= dict(zip(own.tolist(), channel.indicators(states[own]), strict=True))
            continue
        values, variances = channel.unbiased(cells), channel.unbiased_variance(cells)
        for at, (place, fits) in enumerate(zip(own, _fitting_columns(channel, cells, states[own]), strict=True)):
            means = (
                _mean(labels[place], group, values[of, at], variances[of, at], weights[of])
                for group, of in groups.items()
            )
            found[place] = [replace(mean, noise_fits=fits) for mean in means]
    for place, quantity in _quantities(data.values, inverses, columns, labels, parity, crosstab):
        found.setdefault(place, []).extend(_share(quantity, group, of, weights[of]) for group, of in groups.items())
    return [share for place in sorted(found) for share in found[place]]


def _blanked(X: Any, blank: Any) -> Any:
    stand_in = partial(stand_ins.blanked, blanks=stand_ins.as_texts(blank))
    if not is_frame(X):
        return stand_in(read_rows(X).values)
    X, numeric = X.copy(), [at for at, (_, own) in enumerate(X.items()) if holds_numbers(own)]
    for at, values in zip(numeric, stand_in(read_rows(X.iloc[:, numeric]).values).T if numeric else (), strict=True):
        X.isetitem(at, X.iloc[:, at].where(values == values))
    return X


def _fitting_columns(channel: Channel, cells: Array, states: Array) -> list[bool]:
    """Each is tested alone only once the whole table has failed, or some would fail by luck."""
    if channel.contradiction(cells, states, None) is None:
        return [True] * len(states)
    picks = np.arange(len(states))[:, None]
    return [not channel.of_columns(own, len(states)).contradiction(cells[:, own], states[own], None) for own in picks]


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


def _quantities(
    cells: Array, inverses: dict[int, Array], columns: Columns, names: list[str], parity: bool, crosstab: bool
) -> Iterator[tuple[int, _Quantity]]:
    """Each with the place of its first column. Cells' noises are independent, so products of unbiased values are too.

    inverses: by column, as `Channel.indicators` has them.
    """

    def product(name: str, factors: dict[int, Array], least: float = 0) -> tuple[int, _Quantity]:
        """Each factor has a value for each observed state."""
        values, ends = np.ones(len(cells)), np.ones(2)
        for place, factor in factors.items():
            own = np.append(factor[: columns.states[place]], np.nan)
            values *= own[
                np.nan_to_num(cells[:, place], nan=-1).astype(int) if cells.dtype.kind == "f" else cells[:, place] * 1
            ]
            ends = np.array([np.min(products := np.outer(ends, own[:-1])), np.max(products)])
        return min(factors), _Quantity(name, values, (least, 1), (ends[0], ends[1]))

    def share(states: dict[int, int]) -> tuple[int, _Quantity]:
        name = ", ".join(f"{names[place]}={columns.labels(place)[state]}" for place, state in states.items())
        return product(name, {place: inverses[place][:, state] for place, state in states.items()})

    if parity:
        yield product("parity", {place: own[:, 0] - own[:, 1] for place, own in inverses.items()}, -1)
    elif crosstab:
        yield from (share(dict(enumerate(own))) for own in itertools.product(*map(range, columns.states)))
    for place, own in () if parity or crosstab else inverses.items():
        if place in columns.categories:
            yield from (share({place: state}) for state in range(columns.states[place]))
        else:
            yield product(names[place], {place: own[:, 1]})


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
