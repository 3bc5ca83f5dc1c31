"""Learning a table's models and its errors together, and then judging every cell."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream, row_hashes
from debolt.tasks.checking.blame import Judge, Verdicts
from debolt.tasks.checking.column_model import Scored
from debolt.tasks.checking.outliers import is_outlying
from debolt.tasks.checking.predictor import N_FOLDS, Predictor, is_mostly_predicted
from debolt.tasks.checking.rates import Evidence, Rates, learn_rates
from debolt.tasks.checking.slips import CODES, starting_rates

# Each pass learns without the suspects of the one before. The linear models are cheap, and clear the way for trees.
_PASSES_WITH_TREES = (False, False, True)
_MAX_LEARNT_CELLS = 200_000  # They bound the time of learning. All rows are judged.
_MIN_LEARNT_ROWS = 2000  # However wide a table is, each column's model needs these.
_SWAPPED_CELLS = 20_000  # of a column, at least, that show how its swapped cells look
_CELLS_A_BLOCK = 2**20  # Their predictions are held at once.


@dataclass(frozen=True)
class Findings:
    """For each of (rows, columns) cells, the log odds that it is wrong, and what it would then be, or NaN."""

    log_odds: Array
    suggestions: Array


def search(values: Array, hints: Array, kinds: ColumnKinds, stream: Stream) -> Findings:
    """Judge (rows, columns) numbers and codes. `hints` are what the text of unreadable cells may stand for."""
    folds = _folds(values, stream["folds"])
    n_learnt = max(_MAX_LEARNT_CELLS // len(kinds), _MIN_LEARNT_ROWS)
    sample = stream["sample"].generator().permutation(len(values))[:n_learnt]
    findings = Findings(np.full(values.shape, -np.inf), hints.copy())
    judge = _learn(values[sample], folds[sample], kinds, stream)
    if judge is None:
        return findings
    row_blocks = blocks(len(values), _CELLS_A_BLOCK // len(kinds))
    jobs = ((judge, values[rows], folds[rows], hints[rows]) for rows in row_blocks)
    with progress.bar("Checking the cells", len(values)) as report:
        for rows, block in zip(row_blocks, parallel.spread(_judged, jobs), strict=True):
            findings.log_odds[rows] = block.log_odds
            findings.suggestions[rows] = block.suggestions
            report(rows.stop)
    return findings


def _judged(judge: Judge, values: Array, folds: Array, hints: Array) -> Findings:
    verdicts = judge.verdicts(values, folds)
    suggestions = hints.copy()
    for column in judge.predictor.models:
        suggestions[:, column] = _suggestions(judge, column, verdicts, values[:, column], hints[:, column])
    return Findings(verdicts.log_odds, suggestions)


def _learn(values: Array, folds: Array, kinds: ColumnKinds, stream: Stream) -> Judge | None:
    """Fit the models and the rates, unless no column can have a model."""
    is_far = _unexplained_outliers(values, folds, kinds)
    weights = 1.0 - is_far
    rates = {}
    for column in range(len(kinds)):
        rates[column] = Rates(slips=starting_rates(values[is_far[:, column], column], len(values)))
    with progress.bar("Learning each column", len(_PASSES_WITH_TREES)) as report:
        for number, with_trees in enumerate(_PASSES_WITH_TREES):
            # Other suspects stay as targets, since a better model may explain them, and they hardly move a fit.
            targets = np.where(is_far & (weights < 0.5), np.nan, values)
            predictor = Predictor.learnt(targets, weights, folds, kinds, with_trees, stream[number])
            if not predictor.models:
                return None
            verdicts = Judge(predictor, rates).verdicts(values, folds, stream["verdicts"][number].generator())
            columns = list(predictor.models)
            evidence = [_evidence(predictor, column, verdicts, values, stream["swaps"]) for column in columns]
            learnt = learn_rates(evidence, [rates[column] for column in columns])
            weights = 1.0 - is_far
            for column, column_rates, column_evidence in zip(columns, learnt, evidence, strict=True):
                rates[column] = column_rates
                is_seen = ~np.isnan(values[:, column])
                weights[is_seen, column] = expit(-column_rates.log_odds(column_evidence.cells))
            report(number + 1)
    return Judge(predictor, rates)


def _unexplained_outliers(values: Array, folds: Array, kinds: ColumnKinds) -> Array:
    """Mark the outliers, but for those that their rows predict, as a few lorries' weights are among cars'."""
    is_outlier = np.zeros(values.shape, bool)
    for column in np.flatnonzero(kinds.is_continuous):
        is_outlier[:, column] = is_outlying(values[:, column])
    if is_outlier.sum(axis=0).max() < MIN_ROWS:
        return is_outlier
    is_code = is_outlier & np.isin(values, CODES)  # A row's codes mustn't explain each other.
    return is_outlier & ~is_mostly_predicted(values, is_code, folds, kinds)


def _folds(values: Array, stream: Stream) -> Array:
    """Give each row a fold. A few copies of a row mustn't vouch for each other, but many show that it is usual."""
    _, distinct_row, counts = np.unique(row_hashes(values + 0.0), return_inverse=True, return_counts=True)
    folds = stream.generator().permutation(len(values)) % N_FOLDS
    return np.where(counts[distinct_row] < MIN_ROWS, folds[distinct_row], folds)


def _evidence(predictor: Predictor, column: int, verdicts: Verdicts, values: Array, stream: Stream) -> Evidence:
    """Score a column's cells, and for comparison some that are swapped on purpose."""
    model = predictor.models[column]
    is_seen = ~np.isnan(values[:, column])
    observed = values[is_seen, column]
    predictions = verdicts.from_right[column][is_seen]
    rows = np.arange(max(_SWAPPED_CELLS, len(observed))) % len(observed)
    swapped = stream[column].generator().choice(observed, len(rows))
    return Evidence(
        cells=Scored.of(model, predictions, observed),
        swapped_values=swapped,
        swapped_log_ratios=model.log_ratios(predictions[rows], swapped),
        is_of_labels=column in predictor.log_shares,
    )


def _suggestions(judge: Judge, column: int, verdicts: Verdicts, values: Array, hints: Array) -> Array:
    """Suggest a value for each of a column's cells, should it be wrong.

    A cell that its row's explanation leaves right is predicted from all the others. If it is wrong after all, the
    cells that were blamed in its place are probably right.
    """
    model = judge.predictor.models[column]
    is_seen = ~np.isnan(values)
    is_in_explanation = verdicts.is_wrong[:, column] | ~is_seen
    predictions = np.where(is_in_explanation[:, None], verdicts.from_right[column], verdicts.from_all[column])
    slips = np.full(len(values), -1)
    cells = Scored.of(model, predictions[is_seen], values[is_seen])
    slips[is_seen] = judge.rates[column].likeliest_slips(cells)
    return model.suggestions(predictions, values, slips, hints)
