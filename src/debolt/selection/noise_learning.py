"""Learning the noise of discrete columns from the stack's models of them, and checking a noise that was given."""

from dataclasses import replace

import numpy as np

from debolt.channels import ByColumn, Flip
from debolt.channels.learnt import Learnt, LearntFlip, unknown_noises
from debolt.channels.swaps import Swaps
from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.priors.learning.folds import Folds
from debolt.priors.stacking.encoding import MAX_UNITS
from debolt.priors.stacking.examples import Examples, ordered_levels
from debolt.priors.stacking.predictions import Predictions, held_out_predictions
from debolt.priors.stacking.training import LinearModels, Training
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option
from debolt.runtime.randomness import Stream
from debolt.selection.fitting import RowFit, folds_of
from debolt.selection.noise_interval import NoiseEvidence
from debolt.selection.stacking import Need, rows_to_learn_from

# The models learn the observed categories, so any rate will do to say that their cells must be cross-fitted.
_STAND_IN = Flip(0.1)
# These bound the time. Each column takes some twenty fits, whose cost is its rows times its categories.
_MAX_PREDICTIONS = 400_000  # over all the columns
_MIN_ROWS = 2000
_MAX_CHECKED_COLUMNS = 4  # of those whose noise was given. A rate that is too low for one is mostly so for all.
_MAX_CHECKED_ROWS = 5000  # They give a rate to about a point.

# A given rate is pointed out if the estimate is this many times as high, and its interval this far above.
_WELL_UNDER_FACTOR = 1.5
_WELL_UNDER_MARGIN = 0.02


def learn_noises(data: Observations, schema: Schema, stream: Stream) -> dict[int, Learnt]:
    """Learn the noise of each column that has an unknown one."""
    unknown = unknown_noises(data.channel, len(schema))
    columns = list(unknown)
    channels = dict(data.channel.groups(len(schema)))
    channels |= {group: _STAND_IN for group in channels if group[0] in unknown}
    folds = folds_of(replace(data, channel=ByColumn(channels)), stream)
    examples = _examples(folds, schema, stream)
    training = _training(examples, columns, is_boosted=data.counts is None, stream=stream)
    if training is None and data.width > MAX_UNITS:
        raise InputError(
            f"a noise is learnt in tables of up to {MAX_UNITS:,} numbers and categories. "
            f"Give its rate, or choose fewer with {option('columns')}."
        )
    max_rows = max(_MAX_PREDICTIONS // data.kinds.n_categories[columns].sum(), _MIN_ROWS)
    predictions = _predictions(examples, training, columns, max_rows)
    learnt: dict[int, Learnt] = {}
    with progress.bar("Learning the noise", len(columns)) as report:
        for column, noise in unknown.items():
            if not len(predictions[column].codes):
                raise InputError(f"column {schema.name(column)!r} has no value to learn its noise from")
            evidence = NoiseEvidence(predictions[column])
            if not isinstance(noise, Flip):
                learnt[column] = evidence.confusion(schema.labels(column))
            elif evidence.is_plainly_uneven:
                progress.note(f"The flips of {schema.name(column)} are plainly uneven, so a whole matrix is learnt.")
                learnt[column] = evidence.confusion(schema.labels(column))
            else:
                learnt[column] = evidence.flip()
            report(len(learnt))
    return learnt


def understated_noise(fit: RowFit, stream: Stream) -> tuple[int, float, LearntFlip] | None:
    """Find a column whose given rate is well under what the data shows, and give it with both rates.

    It uses the models that were stacked or, if there are none, ridge models alone.
    """
    folds = fit.folds
    given = _given_rates(folds.data)
    if not given or folds.count < 2:
        return None
    columns = stream["columns"].generator().permutation(list(given))[:_MAX_CHECKED_COLUMNS].tolist()
    training: Training | None
    if fit.stacking is None:
        examples = _examples(folds, fit.model.schema_, stream, _MAX_CHECKED_ROWS)
        with progress.hidden():
            training = _training(examples, columns, is_boosted=False, stream=stream)
    else:
        training = fit.stacking.training
    if training is None:
        return None
    for column, predictions in held_out_predictions(training, columns, _MAX_CHECKED_ROWS).items():
        evidence = NoiseEvidence(predictions)
        least_rate = _WELL_UNDER_FACTOR * given[column]
        least_low = given[column] + _WELL_UNDER_MARGIN
        if evidence.may_exceed(max(least_rate, least_low)):
            learnt = evidence.flip()
            if learnt.up > least_rate and learnt.low > least_low:
                return column, given[column], learnt
    return None


def _given_rates(data: Observations) -> dict[int, float]:
    """Give the rate of each discrete column whose noise was given: that of the category which it changes most."""
    rates: dict[int, float] = {}
    if data.code is not None:
        return rates
    for columns, noise in ByColumn(data.channel.groups(data.shape[1])).parts(data.kinds):
        if isinstance(noise, Swaps) and not isinstance(noise, Learnt) and noise.ndim < 2:
            for column, matrix in zip(columns.tolist(), noise.confusion(data.kinds[columns]), strict=True):
                rates[column] = float(1 - matrix.diagonal().min())
    return rates


def _examples(folds: Folds, schema: Schema, stream: Stream, max_rows: int | None = None) -> Examples:
    rows, fold_of_row = rows_to_learn_from(Need.of(folds), folds, stream["rows"])
    data = folds.data.take(rows[:max_rows])
    return Examples.of(data, fold_of_row[:max_rows], folds.scored, ordered_levels(schema))


def _training(examples: Examples, columns: list[int], is_boosted: bool, stream: Stream) -> Training | None:
    linear = LinearModels.of(examples)
    if linear is None:
        return None
    is_asked = np.isin(np.arange(len(examples.kinds)), columns)
    return Training.of(linear, is_asked, is_asked & is_boosted, stream)


def _predictions(
    examples: Examples, training: Training | None, columns: list[int], max_rows: int
) -> dict[int, Predictions]:
    """Give the predictions of these columns' first observed cells. A column that has no model gets only its cells."""
    by_column = {}
    if training is not None:
        by_column = held_out_predictions(training, columns, max_rows)
    for column in columns:
        if column in by_column:
            continue
        codes = examples.values[examples.rows_for(column)[:max_rows], column].astype(int)
        by_column[column] = Predictions(codes, np.zeros((0, examples.kinds.n_categories[column], len(codes))))
    return by_column
