"""A regression's coefficients for the clean data: from one fit where that is enough, and otherwise from draws."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from debolt.channels import ByColumn
from debolt.channels.inversion import unbiased_indicators
from debolt.channels.learnt import is_learnt, with_drawn_noise
from debolt.core.observations import Observations
from debolt.core.schema import Label, Schema
from debolt.io.column_kinds import GivenKind
from debolt.io.rows import Rows
from debolt.priors.mixture.estimator import Mixture
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import Stream
from debolt.tasks.denoising.draws import table_draws
from debolt.tasks.estimation.pooling import Coefficients, pooled
from debolt.tasks.estimation.regression import Design, check_size, fit_linear, fit_logistic, fit_through_flips
from debolt.tasks.estimation.share import CONFIDENCE, NOISE_DRAWS, Groups, Share
from debolt.tasks.estimation.variables import Variables, is_noisy


@dataclass(frozen=True)
class _Outcome:
    """A regression's outcome.

    Attributes
    ----------
    codes : array of shape (rows,)
        As the model has it: a number, a category's code, or NaN.
    labels : list
        What each code stands for. A continuous outcome has none.
    is_binary : bool
    flip_rates : array of shape (2, rows) or None
        P(0→1) and P(1→0), if it is binary and has a noise.
    learnt : Observations or None
        Its column, if those rates were learnt.
    """

    codes: Array
    labels: list[Label]
    is_binary: bool = False
    flip_rates: Array | None = None
    learnt: Observations | None = None

    @classmethod
    def of(cls, variables: Variables) -> Self:
        rows = variables.rows
        data = rows.observations.of_columns(np.arange(len(rows.schema)) == 0)
        codes = data.values[:, 0].astype(np.float64)
        name = rows.cells.name(0)
        labels = rows.schema.labels(0)
        if data.kinds.is_continuous[0]:
            return cls(codes, labels)
        if data.kinds.is_binary[0]:
            progress.note(f"The coefficients are for the log-odds of {name}={labels[1]}.")
            if is_learnt(data):
                return cls(codes, labels, is_binary=True, flip_rates=_flip_rates(data), learnt=data)
            if data.channel.is_noise:
                return cls(codes, labels, is_binary=True, flip_rates=_flip_rates(data))
            return cls(codes, labels, is_binary=True)
        if rows.schema.is_text(0) or rows.given_kinds.get(variables.outcome) is GivenKind.CATEGORY:
            raise InputError(f"a regression is of a number or a yes/no answer, and {name} has several categories")
        return cls(codes, labels)

    def decoded(self, codes: Array, schema: Schema) -> Array:
        """Turn the codes of a schema's first column into what is regressed: numbers, or 0 and 1.

        A column's kind is inferred with the help of those that are read with it, so the draws may code it otherwise.
        """
        if schema.kinds.is_binary[0] and self.is_binary:
            return codes
        values = codes
        if schema.kinds.is_discrete[0]:
            values = np.array(schema.labels(0))[codes.astype(int)]
        if self.is_binary:
            values = values == self.labels[1]
        return values.astype(np.float64)

    def fit(self, rows: Array, values: Array, design: Array, weights: Array) -> Coefficients:
        """Regress the `decoded` values of these rows, which may be drawn ones, on their design."""
        if self.flip_rates is not None:
            # The likelihood allows for flips exactly, so only the answers that are missing are taken from a draw.
            is_seen = ~np.isnan(self.codes[rows])
            up, down = np.where(is_seen, self.flip_rates[:, rows], 0)
            return fit_through_flips(np.where(is_seen, self.codes[rows], values), up, down, design, weights)
        if self.is_binary:
            return fit_logistic(values, design, weights)
        return fit_linear(values, design, weights)

    def shifts(self, rows: Array, design: Array, weights: Array, stream: Stream) -> Array:
        """Give how far each draw of learnt flip rates moves the fit to the complete rows, as (draws, terms).

        A draw under which the fit diverges is left out, since these answers can't have come through it.
        """
        assert self.learnt is not None
        rows = rows[~np.isnan(self.codes[rows]) & ~np.isnan(design[rows]).any(axis=1)]
        given = (rows, self.codes[rows], design[rows], weights[rows])
        generator = stream.generator()
        values = [self.fit(*given).values]
        for _ in range(NOISE_DRAWS):
            drawn = replace(self, flip_rates=_flip_rates(with_drawn_noise(self.learnt, generator)))
            with suppress(InputError):
                values.append(drawn.fit(*given).values)
        return np.array(values) - values[0]


def estimate_coefficients(variables: Variables, groups: Groups, weights: Array, seed: int) -> list[Share]:
    """Regress the outcome on the predictors, in each group."""
    outcome = _Outcome.of(variables)
    design = Design.of(variables.predictor_frame())
    imputed = _rows_to_impute(variables, outcome, design)
    # A row with no outcome says nothing of the regression, unless other columns predict that (von Hippel, 2007).
    is_usable = weights > 0
    if imputed is None or len(imputed.schema) == len(variables.predictors) + 1:
        is_usable &= ~np.isnan(outcome.codes)

    shares = []
    for group, members in groups.items():
        rows = np.arange(len(weights))[members]
        used = rows[is_usable[rows]]
        if imputed is None:
            values = outcome.decoded(outcome.codes[used], variables.rows.schema)
            result = outcome.fit(used, values, design.terms[used], weights[used])
        else:
            check_size(len(used), len(design.names))
            draws = (draw[is_usable[rows]] for draw in _draws(imputed, rows, weights[rows], seed))
            result = pooled(_fits(outcome, design, imputed, draws, used, weights))
        group_shares = _as_shares(result, design.names, group, len(used))
        if outcome.learnt is not None:
            shifts = outcome.shifts(used, design.terms, weights, Stream(seed)["outcome"])
            group_shares = list(map(Share.widened, group_shares, shifts.T))
        shares += group_shares
    return shares


def _as_shares(result: Coefficients, names: list[str], group: Hashable, n_rows: int) -> list[Share]:
    """Give each coefficient with its t interval."""
    margins = stdtrit(result.degrees_of_freedom, (1 + CONFIDENCE) / 2) * result.standard_errors
    figures = np.column_stack([result.values, result.standard_errors, margins])
    shares = []
    for name, (value, error, margin) in zip(names, figures.tolist(), strict=True):
        shares.append(Share(name, group, value, error, value - margin, value + margin, n_rows))
    return shares


def _rows_to_impute(variables: Variables, outcome: _Outcome, design: Design) -> Rows | None:
    """Read the columns to draw, the outcome and the predictors first. It gives None if draws would add nothing."""
    first_read = variables.rows.observations
    noisy = {column for place, column in enumerate(variables.rows.cells.table_columns) if is_noisy(first_read, place)}
    must_draw = np.isnan(design.terms).any() or not noisy.isdisjoint(variables.predictors)
    must_draw |= variables.outcome in noisy and not outcome.is_binary
    if not (must_draw or np.isnan(outcome.codes).any()):
        return None
    rows = variables.with_auxiliary_columns()
    is_auxiliary = np.arange(len(rows.schema)) > len(variables.predictors)
    if not (must_draw or is_auxiliary.any()):
        return None
    if rows.schema.empty is not None:
        raise InputError(f"the regression needs {rows.schema.join_names(rows.schema.empty)}, which has no value")
    rows.check_for_fitting()
    for position in range(len(variables.predictors) + 1):
        column = rows.observations.of_columns(np.arange(len(rows.schema)) == position)
        if column.kinds.is_continuous[0] and column.channel.contradiction(column.values, column.kinds, None):
            raise InputError(f"{rows.cells.name(position)} varies less than its noise alone would: check the noise")
    progress.note("Noisy and missing values are drawn many times, and the fits are pooled by Rubin's rules.")
    if is_auxiliary.any():
        progress.note(f"The draws also use {rows.join_names(is_auxiliary)}.")
    return rows


def _draws(rows: Rows, members: Array, weights: Array, seed: int) -> Iterator[Array]:
    """Draw one group's rows, from those alone. Survey weights are predictors, since the design may be informative."""
    noise = rows.noise
    if noise.unmeasured is not None:
        noise = replace(noise, unmeasured=noise.unmeasured[members])
    rows = replace(rows, observations=rows.observations.loaded(members), noise=noise)
    extra_predictors = None
    if np.ptp(weights) > 0:
        extra_predictors = dict.fromkeys(range(len(rows.schema)), weights[:, None])
    start = Mixture(1, random_state=seed)
    with progress.hidden():
        start.fit_observations(rows.observations, rows.schema)
    return table_draws(rows, start, is_chained=True, is_training_data=True, extra_predictors=extra_predictors)


def _fits(
    outcome: _Outcome, design: Design, imputed: Rows, draws: Iterator[Array], used: Array, weights: Array
) -> Iterator[Coefficients]:
    """Fit the regression to each draw of the `used` rows."""
    schema = imputed.schema
    observed = imputed.observations.values[:, 1:]
    # Under a noise on numbers, an ordered column is observed as numbers and drawn as codes.
    is_coded = schema.kinds.is_discrete.copy()
    for columns, channel in imputed.observations.channel.groups(len(schema)).items():
        is_coded[list(columns)] &= channel.reads_codes
    for draw in draws:
        decoded = draw.astype(np.float64)
        for column in np.flatnonzero(schema.kinds.is_discrete & ~is_coded).tolist():
            decoded[:, column] = schema.levels(column)[draw[:, column].astype(int)]
        terms = design.at(decoded[:, 1:], observed, is_coded[1:])
        yield outcome.fit(used, outcome.decoded(draw[:, 0], schema), terms, weights[used])


def _flip_rates(data: Observations) -> Array:
    """Give P(0→1) and P(1→0) for each row of one binary column, under any channel that can be inverted."""
    _, channel = next(ByColumn(data.channel.groups(1)).parts(data.kinds))
    indicators = unbiased_indicators(channel, data.kinds)[0].reshape(-1, 2, 2)
    confusion = np.linalg.inv(indicators)  # [row, clean, observed]
    confusion = np.broadcast_to(confusion, (len(data), 2, 2))
    return np.array([confusion[:, 0, 1], confusion[:, 1, 0]])
