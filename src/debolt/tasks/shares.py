"""Clean shares, means, cross-tabs and parities, by inverting the channel. No prior is involved.

Denoised rows are shrunk toward the commonest values, so counting them gives badly wrong shares.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from debolt.channels import ByColumn, Channel
from debolt.channels.inversion import unbiased_indicators, unbiased_values
from debolt.channels.parameters import FALSE_ALARMS, as_numbers
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.io.frames import is_frame, to_pandas
from debolt.io.labels import row_order
from debolt.io.noise.syntax import parse_noises
from debolt.io.options import ReadOptions, Scope
from debolt.io.rows import Rows, read_rows
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks import logistic

MOST_CROSSED = 8
MOST_COMBINATIONS = 4096

_USELESS = 1000  # times the usual variance
_MOST_WIDENED = 4  # The most by which a standard error may grow, to take off a bias.
_MOST_CHECKED = 10**6  # cells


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
    on: Any = None,
    sample_weight: Any = None,
    repeats: Any = None,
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
    on : a data frame, or names of its columns. Gives the coefficients of one bit's logistic regression on those.
    sample_weight : survey weights, or the name of their column. Standard errors are then design-based.
    repeats : how many times each row was seen.
    blank : stand-ins for a blank, or "none" to take a far-out value such as −9999 as real.
    """
    on = to_pandas(on)
    by = to_pandas(by)
    X = to_pandas(X)
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    X, by = _taken(X, by) if isinstance(by, str) else (X, by)
    X, sample_weight = _taken(X, sample_weight) if isinstance(sample_weight, str) else (X, sample_weight)
    X, on = _taken(X, [on] if isinstance(on, str) else on) if isinstance(on, str | list) else (X, on)
    if noise is None:
        raise InputError("noise must be a law such as Flip(…) or Gaussian(…), or a dictionary of them by column")
    options = replace(ReadOptions.plain(noise, kind), blank=() if blank is None else blank)
    if is_frame(X) and any(assignment.is_named for assignment in parse_noises(noise)):
        options = replace(options, scope=Scope.NOISY)
    rows = read_rows(X, options).repeated(repeats)
    if names is not None and rows.cells.table is not None and len(names) > len(rows.schema):
        names = [names[column] for column in rows.cells.table_columns]
    return estimate_rows(rows, by=by, parity=parity, crosstab=crosstab, names=names, on=on, sample_weight=sample_weight)


def estimate_rows(
    rows: Rows,
    *,
    columns: list[int] | None = None,
    by: Sequence[Any] | None = None,
    parity: bool = False,
    crosstab: bool = False,
    names: Sequence[str] | None = None,
    on: Any = None,
    sample_weight: Any = None,
) -> list[Share]:
    """Do the same for rows that have been read with their noise: for these `columns` of them, or for all."""
    if rows.noise.channel is None:
        raise InputError("noise must be a law such as Flip(…) or Gaussian(…), or a dictionary of them by column")
    columns = columns or list(range(len(rows.schema)))
    data = rows.observations.of_columns(np.isin(np.arange(len(rows.schema)), columns))
    names = names or [rows.cells.name(column) for column in columns]
    categories = {new: rows.schema.categories[old] for new, old in enumerate(columns) if old in rows.schema.categories}
    schema = Schema((len(columns),), data.kinds, categories=categories)
    (count, width), kinds, repeats = data.shape, data.kinds, data.counts
    if (parity and not kinds.is_binary.all()) or (crosstab and not kinds.is_discrete.all()):
        raise InputError("parities are for binary data under flips, and cross-tabs for that or for categories")
    if parity and crosstab:
        raise InputError("ask for a parity or a cross-tab, not both")
    if crosstab and (width > MOST_CROSSED or np.prod(kinds.n_categories, dtype=float) > MOST_COMBINATIONS):
        raise InputError(
            f"a cross-tab takes at most {MOST_CROSSED} columns and {MOST_COMBINATIONS:,} combinations, and there are "
            f"{width} and {np.prod(kinds.n_categories, dtype=float):,.0f}"
        )
    groups: dict[Any, Any] = {None: slice(None)}
    if by is not None:
        group_labels = np.array([*_group_labels(by), None], object)[:-1][row_order(by, rows.cells.index, "by")]
        if len(group_labels) != count:
            raise InputError(f"there are {count} rows, but {len(group_labels)} group labels")
        groups = {}
        for row, label in enumerate(group_labels):
            groups.setdefault(label, []).append(row)
    labels = list(names)
    weights = _Weights.of(rows, sample_weight)
    if on is not None:
        if parity or crosstab or repeats is not None:
            raise InputError("a regression takes no parity, cross-tab or counts")
        if kinds.n_categories.tolist() == [2]:
            progress.note(f"The coefficients are for the log-odds of {labels[0]}={schema.labels(0)[1]}.")
        return _coefficients(data, on, rows.cells.index, groups, weights.values)
    inverses, found = dict[int, Array](), dict[int, list[Share]]()
    for own, channel in ByColumn(data.channel.groups(width)).parts(kinds):
        cells = data.values[:, own]
        if kinds[own].is_discrete.all():
            inverses |= dict(zip(own.tolist(), unbiased_indicators(channel, kinds[own]), strict=True))
            continue
        values, variances = unbiased_values(channel, cells)
        for at, (place, fits) in enumerate(zip(own, _fitting_columns(channel, cells, kinds[own]), strict=True)):
            means = (
                _mean(labels[place], group, values[of, at], variances[of, at], weights.take(of))
                for group, of in groups.items()
            )
            found[place] = [replace(mean, noise_fits=fits) for mean in means]
    for place, quantity in _quantities(data.values, inverses, schema, labels, parity, crosstab):
        found.setdefault(place, []).extend(
            _share(quantity, group, of, weights.take(of)) for group, of in groups.items()
        )
    return [share for place in sorted(found) for share in found[place]]


@dataclass(frozen=True)
class _Weights:
    """of_design: whether they are a survey's, and not counts of repeats."""

    values: Array
    of_design: bool

    @classmethod
    def of(cls, rows: Rows, survey: Any) -> "_Weights":
        data = rows.observations
        if survey is None:
            return cls(np.ones(len(data)) if data.counts is None else data.counts, False)
        values = as_numbers(survey, "a survey weight")[row_order(survey, rows.cells.index, "the weights")]
        if data.counts is not None or values.shape != (len(data),):
            raise InputError("survey weights are one number for each row, and don't go with counts")
        if (wrong := ~(np.isfinite(values) & (values >= 0))).any() or not values.any():
            raise InputError(
                f"the weight of row {wrong.argmax() + 1} is {values[wrong.argmax()]:g}, and should be positive"
            )
        return cls(values / values.max(), True)

    def take(self, rows: Any) -> "_Weights":
        return _Weights(self.values[rows], self.of_design)

    def as_counts(self, values: Array) -> tuple[Array, int]:
        """Repeats that give these values' mean the same standard error, and how many rows there are."""
        weights, rows = self.values, len(values)
        if not self.of_design or rows < 2:
            return (np.ones(rows), rows) if self.of_design else (weights, int(weights.sum()))
        shares = weights / weights.sum()
        squares, kish = np.square(values - shares @ values), 1 / (shares @ shares)
        variance = shares**2 @ (squares / (1 - shares).clip(1e-9))
        return shares * (1 + shares @ squares / variance if np.ptp(values) else max(kish, 2)), rows


def _taken(X: Any, names: Any) -> tuple[Any, Any]:
    """The data without a column that is named, or a list of them, and those."""
    if missing := [name for name in np.atleast_1d(names) if name not in getattr(X, "columns", ())]:
        raise InputError(f"the data has no column named {str(missing[0])!r}")
    return X.drop(columns=names), X[names]


def _coefficients(data: Observations, on: Any, index: Any, groups: dict[Any, Any], weights: Array) -> list[Share]:
    import pandas as pd

    if data.kinds.n_categories.tolist() != [2]:
        raise InputError("a regression is of one yes/no answer: give it alone a noise")
    terms, names = logistic.design(pd.DataFrame(on).iloc[row_order(on, index, "on")])
    if len(terms) != len(data):
        raise InputError(f"there are {len(data)} answers, but {len(terms)} rows to regress them on")
    (channel,) = (own for _, own in ByColumn(data.channel.groups(1)).parts(data.kinds))
    rates = np.linalg.inv(unbiased_indicators(channel, data.kinds)[0].reshape(-1, 2, 2))  # [row, clean, observed]
    seen, up, down = np.broadcast_arrays(data.values[:, 0].astype(np.float64), rates[:, 0, 1], rates[:, 1, 0])
    whole, found = ~np.isnan(seen + terms.sum(axis=1)) & (weights > 0), []
    for group, members in groups.items():
        used = np.arange(len(data))[members][whole[members]]
        values, errors = logistic.fitted(seen[used], up[used], down[used], terms[used], weights[used])
        reach = special.stdtrit(len(used) - len(names), 0.975) * errors
        lines = zip(names, *np.array([values, errors, values - reach, values + reach]).tolist(), strict=True)
        found += [Share(name, group, value, error, low, high, len(used)) for name, value, error, low, high in lines]
    return found


def _fitting_columns(channel: Channel, cells: Array, kinds: ColumnKinds) -> list[bool]:
    """Each is tested alone only once the whole table has failed, or some would fail by luck."""
    some = slice(None, None, -(-cells.size // _MOST_CHECKED))
    channel, cells = channel.of_rows(some), cells[some]
    if channel.contradiction(cells, kinds, None) is None:
        return [True] * len(kinds)
    picks = np.arange(len(kinds))[:, None]
    return [not channel.of_columns(own, len(kinds)).contradiction(cells[:, own], kinds[own], None) for own in picks]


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
    cells: Array, inverses: dict[int, Array], columns: Schema, names: list[str], parity: bool, crosstab: bool
) -> Iterator[tuple[int, _Quantity]]:
    """Each with the place of its first column. Cells' noises are independent, so products of unbiased values are too.

    inverses: by column, as `Channel.indicators` has them.
    """

    def product(name: str, factors: dict[int, Array], least: float = 0) -> tuple[int, _Quantity]:
        """Each factor has a value for each observed state, and may have those for each row."""
        values, ends = np.ones(len(cells)), np.ones(2)
        for place, factor in factors.items():
            own, seen = (
                np.atleast_2d(factor)[:, : columns.kinds.n_categories[place]],
                cells[:, place] == cells[:, place],
            )
            picks = np.arange(len(own)), np.where(seen, cells[:, place], 0).astype(int)
            values *= np.where(seen, own[picks], np.nan)
            ends = np.array([np.min(products := np.outer(ends, [own.min(), own.max()])), np.max(products)])
        return min(factors), _Quantity(name, values, (least, 1), (ends[0], ends[1]))

    def share(codes: dict[int, int]) -> tuple[int, _Quantity]:
        name = ", ".join(f"{names[place]}={columns.labels(place)[state]}" for place, state in codes.items())
        return product(name, {place: inverses[place][..., state] for place, state in codes.items()})

    if parity:
        yield product("parity", {place: own[..., 0] - own[..., 1] for place, own in inverses.items()}, -1)
    elif crosstab:
        yield from (share(dict(enumerate(own))) for own in itertools.product(*map(range, columns.kinds.n_categories)))
    for place, own in () if parity or crosstab else inverses.items():
        if place in columns.categories:
            yield from (share({place: state}) for state in range(columns.kinds.n_categories[place]))
        else:
            yield product(names[place], {place: own[..., 1]})


def _share(quantity: _Quantity, group: Any, members: Any, weights: _Weights) -> Share:
    """The interval is by empirical likelihood, which lets the rows not yet seen have any value that a row can have.

    That keeps it wide enough where the rows that matter are rare.
    """
    values = quantity.values[members]
    seen = ~np.isnan(values) & (weights.values > 0)
    repeats, count = weights.take(seen).as_counts(values[seen])
    if count < 2:
        return Share(quantity.name, group, float(values[seen][0]) if count else np.nan, np.nan, np.nan, np.nan, count)
    distinct, which = np.unique(values[seen], return_inverse=True)
    counts, total = np.bincount(which, repeats), repeats.sum()
    mean = float(counts @ distinct / total)
    error = float(
        np.sqrt(counts @ (distinct - mean) ** 2 / (total - 1) / total) or np.ptp(quantity.extremes) / (total + 2)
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


def _mean(name: str, group: Any, values: Array, noise: Array, given: _Weights) -> Share:
    """Each row weighs by its error bar and the clean spread, as in Paule and Mandel's estimate, or by its design."""
    seen = ~np.isnan(values) & (given.values > 0)
    values, noise = values[seen], noise[seen] * (not given.of_design)
    weights, count = given.take(seen).as_counts(values)
    if count < 2:
        return Share(name, group, float(values[0]) if count else np.nan, np.nan, np.nan, np.nan, count)
    plain = float(weights @ np.square(values - np.average(values, weights=weights))) / (count - 1)

    def misfit(spread: float) -> float:
        mean = np.average(values, weights=weights * (spread + noise.min() + 1e-300) / (spread + noise + 1e-300))
        return float(weights @ (np.square(values - mean) / (spread + noise + 1e-300))) - (count - 1)

    spread, least = 0.0, 1e-24 * plain
    if np.ptp(noise) > 0 and plain > 0:
        spread = least
        if misfit(least) > 0:
            spread = np.exp(optimize.brentq(lambda log: misfit(np.exp(log)), np.log(least), np.log(2 * plain)))
        # The spread's own doubt is added, so that one tiny error bar can't take all the weight by luck.
        spread += (
            np.sqrt(2 / (weights @ np.square(1 / (spread + noise) * (spread + noise.min()))))
            * (spread + noise.min())
            / 2
        )
    shares = _unbiased_shares(values, weights, spread + noise + 1e-300)
    mean = float(weights @ (shares * values))
    error = float(np.sqrt(weights @ (np.square(shares * (values - mean)) / (1 - shares).clip(1e-9))))
    reach = float(special.stdtrit(max(1 / (weights @ shares**2) - 1, 1), 0.975)) * error
    return Share(name, group, mean, error, mean - reach, mean + reach, count)


def _unbiased_shares(values: Array, repeats: Array, variances: Array) -> Array:
    """Each row's share of the mean, by its precision. Where error bars grow with the value, that favours small values.

    So if even shares surely give another mean, as in Hausman's test, they are taken. Useless rows still get none.
    """
    evened = np.maximum(variances, _USELESS * np.quantile(variances, 0.75))
    best, even = (own / (repeats @ own) for own in (variances.min() / variances, evened.min() / evened))
    of_best, of_even, of_gap = (np.sqrt(repeats @ (own**2 * variances)) for own in (best, even, best - even))
    differ = abs(repeats @ ((best - even) * (values - np.median(values)))) > 3 * of_gap
    return even if differ and of_even < _MOST_WIDENED * of_best else best
