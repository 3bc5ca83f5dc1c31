"""Estimating clean proportions, means, cross-tabs and parities by inverting the channel, and clean regressions.

Denoised rows are shrunk toward the commonest values, so counting them gives badly biased proportions.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from debolt.channels import ByColumn
from debolt.channels.inversion import unbiased_indicators
from debolt.channels.learnt import is_learnt, with_drawn_noise
from debolt.core.kinds import ColumnKinds
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.io.frames import is_frame, to_pandas
from debolt.io.labels import row_order
from debolt.io.noise.syntax import parse_noises
from debolt.io.options import ColumnNames, Data, Noise, ReadOptions, Scope, Visible
from debolt.io.rows import Rows, read_rows
from debolt.io.source import open_source
from debolt.runtime import parallel
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState, Stream, seed_from
from debolt.tasks.estimation.coefficients import estimate_coefficients
from debolt.tasks.estimation.means import estimate_means
from debolt.tasks.estimation.proportions import (
    DiscreteColumns,
    Quantity,
    estimate_quantity,
    with_uncertain_noise,
)
from debolt.tasks.estimation.share import NOISE_DRAWS, Groups, Share
from debolt.tasks.estimation.variables import Variables, read_variables
from debolt.tasks.estimation.weights import Weights
from debolt.tasks.learnt_noise import learnt_from_source, with_noise_from_source

# Each column of a cross-tab multiplies the variance, and each combination takes a pass over the rows.
_MAX_CROSSED_COLUMNS = 8
_MAX_COMBINATIONS = 4096

_NOISE_NEEDED = "noise must be one such as Flip(…) or Gaussian(…), or a dictionary of them by column"


@runtime_checkable
class _ConvertsToPandas(Protocol):
    """A table that isn't a data frame but can become one, such as astropy's."""

    def to_pandas(self) -> Data: ...


@runtime_checkable
class _HasDimensions(Protocol):
    """An array, a series or a data frame, and not just an iterable."""

    ndim: int


def estimate(
    X: Data,
    noise: Noise = None,
    *,
    columns: ColumnNames | None = None,
    by: Data = None,
    parity: bool = False,
    crosstab: bool = False,
    names: Sequence[str] | None = None,
    on: Data = None,
    sample_weight: Data = None,
    repeats: Data = None,
    blank: Data = None,
    kind: Visible = "auto",
    random_state: RandomState = 0,
) -> list[Share]:
    """Estimate the clean proportions of discrete columns, the means of continuous ones, or a regression.

    For proportions and means, the noise is inverted in expectation, as for randomised response (Warner, 1965), so no
    model is fitted. Missing values are skipped. For a regression, noisy and missing values are drawn many times, given
    the rest of the table, and the fits are pooled by Rubin's rules.

    Parameters
    ----------
    X : array of shape (rows, columns) or data frame
    noise : a noise, or a dictionary of noises by column
        With a dictionary, only the columns that it names are estimated, and None names one that is exact.
        A regression needs none.
    columns : str or list, optional
        The columns of a data frame to estimate, or a regression's outcome. That is otherwise the one column, apart
        from the predictors, that has a noise or is left.
    by : array of shape (rows,) or str, optional
        A label for each row, or the name of a data frame's column. Each group is estimated alone.
    parity : bool
        Give the mean of (−1)^(sum of the columns) instead.
    crosstab : bool
        Give the proportion of each combination of the columns' values instead.
    names : sequence of str, optional
        What to call the columns.
    on : data frame, or names of the columns of `X`, optional
        Give the outcome's regression on these instead: logistic if it is binary, and otherwise linear.
    sample_weight : array of shape (rows,) or str, optional
        Survey weights, or the name of their column. Standard errors are then design-based.
    repeats : array of shape (rows,), optional
        How many times each row was observed.
    blank : value or list, optional
        Codes for a missing value, or "none" to take a far-out value such as −9999 as real.
    kind : str or dict
        As for an estimator's `visible`.
    random_state : int, generator or None
        For a regression's draws, and for learning a noise that is "auto".

    Returns
    -------
    list of Share
        For each quantity and group, its `name`, `group`, `value`, `standard_error`, and 95% interval `low` to `high`.

    Examples
    --------
    >>> from debolt import Flip
    >>> answers = [[1]] * 34 + [[0]] * 66
    >>> (share,) = estimate(answers, Flip(0.1))
    >>> round(share.value, 2), round(share.standard_error, 2)
    (0.3, 0.06)

    An error as large as a predictor's own standard deviation would halve its slope, which here is 2.

    >>> import pandas as pd
    >>> x, error, residual = np.random.default_rng(0).normal(size=(3, 500))
    >>> table = pd.DataFrame({"x": x + error, "y": 2 * x + residual})
    >>> intercept, slope = estimate(table, "x=gaussian:1", columns="y", on="x")
    >>> slope.low < 2 < slope.high
    True
    """
    X = to_pandas(X)
    by = to_pandas(by)
    on = to_pandas(on)
    if isinstance(X, _ConvertsToPandas):
        X = X.to_pandas()
    if isinstance(by, str):
        X, by = _set_aside(X, by)
    if isinstance(sample_weight, str):
        X, sample_weight = _set_aside(X, sample_weight)
    options = replace(ReadOptions.plain(noise, kind), columns=columns, blank=() if blank is None else blank)
    seed = seed_from(random_state)
    if on is not None:
        check_regression(parity, crosstab, has_counts=repeats is not None)
        return regress(_read_variables(X, on, options, seed), by, sample_weight, seed)
    rows = _read(X, options).repeated(repeats)
    rows = with_noise_from_source(rows, learnt_from_source(rows, options, seed))
    if names is not None and rows.cells.table is not None and len(names) > len(rows.schema):
        names = [names[column] for column in rows.cells.table_columns]
    return estimate_rows(rows, by=by, parity=parity, crosstab=crosstab, names=names, sample_weight=sample_weight)


def estimate_rows(
    rows: Rows,
    *,
    columns: list[int] | None = None,
    by: Data = None,
    parity: bool = False,
    crosstab: bool = False,
    names: Sequence[str] | None = None,
    sample_weight: Data = None,
) -> list[Share]:
    """Do as `estimate` does for rows that have been read with their noise: for these `columns`, or for all."""
    if rows.noise.channel is None:
        raise InputError(_NOISE_NEEDED)
    if not columns:
        columns = list(range(len(rows.schema)))
    if not names:
        names = [rows.cells.name(column) for column in columns]
    data, schema = _select_columns(rows, columns)
    _check_question(data.kinds, parity, crosstab)
    groups = _groups(rows, by)
    weights = Weights.of(rows, sample_weight)
    quantities_of = DiscreteColumns.marginals
    if parity:
        quantities_of = DiscreteColumns.parity
    elif crosstab:
        quantities_of = DiscreteColumns.crosstab
    return _invert(data, schema, list(names), quantities_of, groups, weights)


def check_regression(parity: bool, crosstab: bool, has_counts: bool = False) -> None:
    """Refuse what doesn't go with a regression."""
    if parity or crosstab or has_counts:
        raise InputError("a regression takes no parity, cross-tab or counts")


def regress(variables: Variables, by: Data, sample_weight: Data, seed: int) -> list[Share]:
    """Do as `estimate` does for a regression whose variables have been read."""
    weights = Weights.of(variables.rows, sample_weight)
    with parallel.threads(None):
        return estimate_coefficients(variables, _groups(variables.rows, by), weights.values, seed)


def _invert(
    data: Observations,
    schema: Schema,
    names: list[str],
    quantities_of: Callable[[DiscreteColumns], Iterator[Quantity]],
    groups: Groups,
    weights: Weights,
) -> list[Share]:
    """Estimate the continuous columns' means and the discrete ones' quantities, in the order of the columns."""
    by_column: dict[int, list[Share]] = {}
    for columns, channel in ByColumn(data.channel.groups(len(schema))).parts(data.kinds):
        kinds = data.kinds[columns]
        if kinds.is_continuous.all():
            column_names = [names[column] for column in columns]
            means = estimate_means(channel, data.values[:, columns], kinds, column_names, groups, weights)
            by_column.update(zip(columns.tolist(), means, strict=True))
    versions = [data]
    if is_learnt(data):
        generator = Stream(0).generator()  # The draws only measure a width, so they are the same in every run.
        versions += [with_drawn_noise(data, generator) for _ in range(NOISE_DRAWS)]
    by_version = []
    for version in versions:
        by_version.append(quantities_of(DiscreteColumns(data.values, _indicators(version), schema, names)))
    for quantity, *drawn in zip(*by_version, strict=True):
        for group, rows in groups.items():
            share = estimate_quantity(quantity, group, rows, weights)
            if drawn:
                share = with_uncertain_noise(share, drawn, rows, weights)
            by_column.setdefault(quantity.column, []).append(share)
    shares = []
    for column in sorted(by_column):
        shares += by_column[column]
    return shares


def _indicators(data: Observations) -> dict[int, Array]:
    """Give each discrete column's unbiased indicators."""
    indicators: dict[int, Array] = {}
    for columns, channel in ByColumn(data.channel.groups(data.shape[1])).parts(data.kinds):
        kinds = data.kinds[columns]
        if kinds.is_discrete.all():
            indicators.update(zip(columns.tolist(), unbiased_indicators(channel, kinds), strict=True))
    return indicators


def _set_aside(X: Data, name: str) -> tuple[Data, Data]:
    """Split a data frame into its other columns, and the one that is named."""
    _check_names(X, name)
    return X.drop(columns=name), X[name]


def _check_names(X: Data, names: str | list[str]) -> None:
    for name in np.atleast_1d(names):
        if not is_frame(X) or name not in X.columns:
            raise InputError(f"the data has no column named {str(name)!r}")


def _read(X: Data, options: ReadOptions) -> Rows:
    """Read the columns to estimate: those that the noise names, or all if it names none."""
    if options.noise is None:
        raise InputError(_NOISE_NEEDED)
    if is_frame(X) and any(assignment.is_named for assignment in parse_noises(options.noise)):
        options = replace(options, scope=Scope.NOISY)
    return read_rows(X, options)


def _read_variables(X: Data, on: Data, options: ReadOptions, seed: int) -> Variables:
    """Read a regression's variables. Predictors that come apart from `X` are put beside it."""
    import pandas as pd

    options = replace(options, scope=Scope.SUITED)
    if options.visible == "auto":
        options = replace(options, visible="found")
    if isinstance(on, str):
        on = [on]
    if isinstance(on, list):
        _check_names(X, on)
        return read_variables(open_source(X, options), options, on, seed)

    table = pd.DataFrame(X)
    predictors = pd.DataFrame(on).iloc[row_order(on, X.index if is_frame(X) else None, "on")]
    if len(predictors) != len(table):
        raise InputError(f"there are {len(table)} answers, but {len(predictors)} rows to regress them on")
    if list(table.columns) == [0]:
        # An array's column has only its number, which a predictor may have too.
        table = table.set_axis(["outcome"], axis=1)
        noises = parse_noises(options.noise)
        if len(noises) == 1 and noises[0].columns in ([0], (0,), "1"):
            options = replace(options, noise=noises[0].value)
    table = table.drop(columns=predictors.columns, errors="ignore")
    table = pd.concat([table, predictors.set_axis(table.index)], axis=1)
    return read_variables(open_source(table, options), options, list(predictors.columns), seed)


def _select_columns(rows: Rows, columns: list[int]) -> tuple[Observations, Schema]:
    data = rows.observations.of_columns(np.isin(np.arange(len(rows.schema)), columns))
    categories = {}
    for position, column in enumerate(columns):
        if column in rows.schema.categories:
            categories[position] = rows.schema.categories[column]
    return data, Schema((len(columns),), data.kinds, categories=categories)


def _check_question(kinds: ColumnKinds, parity: bool, crosstab: bool) -> None:
    """Refuse a parity or a cross-tab that these columns can't give."""
    if (parity and not kinds.is_binary.all()) or (crosstab and not kinds.is_discrete.all()):
        raise InputError("parities are for binary data under flips, and cross-tabs for that or for categories")
    if parity and crosstab:
        raise InputError("ask for a parity or a cross-tab, not both")
    if not crosstab:
        return
    n_combinations = np.prod(kinds.n_categories, dtype=float)
    if len(kinds) > _MAX_CROSSED_COLUMNS or n_combinations > _MAX_COMBINATIONS:
        raise InputError(
            f"a cross-tab takes at most {_MAX_CROSSED_COLUMNS} columns and {_MAX_COMBINATIONS:,} combinations, and "
            f"there are {len(kinds)} and {n_combinations:,.0f}"
        )


def _groups(rows: Rows, by: Data) -> Groups:
    """Find the rows of each label, in the order in which the labels first appear."""
    if by is None:
        return {None: slice(None)}
    labels = _group_labels(by)[row_order(by, rows.cells.index, "by")]
    if len(labels) != len(rows.observations):
        raise InputError(f"there are {len(rows.observations)} rows, but {len(labels)} group labels")
    members: dict[Hashable, list[int]] = {}
    for row, label in enumerate(labels):
        members.setdefault(label, []).append(row)
    return {label: np.array(group_rows) for label, group_rows in members.items()}


def _group_labels(by: Data) -> Array:
    """Give each row's label as an object. A missing one is None, and several columns give tuples."""
    import pandas as pd

    if not isinstance(by, _HasDimensions):
        by = list(by)
    frame = pd.DataFrame(by).astype(object)
    labels = frame.where(frame.notna(), None).itertuples(index=False, name=None)
    if frame.shape[1] == 1:
        labels = (label for (label,) in labels)
    return np.fromiter(labels, object)
