"""Deciding which of a row's cells are wrong, when one wrong cell makes several look so.

Let w(S) be the probability that just the set S of a row's cells is wrong. Then w(S and j) / w(S) is the odds that j is
wrong, given the row without S, which j's own model gives. Those ratios link all the sets of a row's few most suspect
cells. The columns' models don't agree exactly, so the logarithms of w are fitted to the ratios by least squares.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.tasks.checking.column_model import Scored
from debolt.tasks.checking.predictor import Predictor
from debolt.tasks.checking.rates import Rates

_MAX_RIVALS = 4  # A row's *rivals* are its most suspect cells, weighed together. Each doubles the work.
_SUSPECT = np.log(0.15)  # A cell with lower odds can take little of the blame from another.
_MAX_ROUNDS = 8  # A row with more wrong cells than these rounds can settle has the rest judged one by one.
_TAIL_ERROR = 0.5  # nats, for each nat that log odds are high. Far tails are extrapolated, so they differ by column.
_CELLS_A_BLOCK = 2**18  # The linear models' predictions for them take some tens of megabytes.


@dataclass(frozen=True)
class Verdicts:
    """Which cells of some rows are likely to be wrong.

    Attributes
    ----------
    log_odds : array of shape (rows, columns)
        That each cell is wrong. They are −∞ for a cell that is missing or has no model.
    is_wrong : array of shape (rows, columns)
        One *explanation* of each row: a set of its cells that are taken to be wrong.
    from_all, from_right : dict
        Each column's predictions from all the other cells, and from those that the explanation leaves right.
    """

    log_odds: Array
    is_wrong: Array
    from_all: dict[int, Array]
    from_right: dict[int, Array]


@dataclass(frozen=True)
class Judge:
    """The columns' models and their rates of error, which together give the odds that each cell is wrong."""

    predictor: Predictor
    rates: dict[int, Rates]

    def verdicts(self, values: Array, folds: Array, generator: np.random.Generator | None = None) -> Verdicts:
        """Judge rows. Each gets its likeliest explanation or, with a generator, one from its posterior.

        Each round settles a row's most suspect cells, and hides those that are wrong from the rest.
        """
        is_wrong = np.zeros(values.shape, bool)
        # A row's stray codes come together, and would vouch for each other. So they are judged by its other cells.
        for column, model in self.predictor.models.items():
            is_wrong[:, column] = model.is_stray(values[:, column])
        is_settled = is_wrong.copy()
        log_odds, log_ratios, from_all = self._log_odds(values, folds, is_wrong)
        from_right = {column: predictions.copy() for column, predictions in from_all.items()}
        for _ in range(_MAX_ROUNDS):
            is_suspect = (log_odds > _SUSPECT) & ~is_settled
            n_rivals = np.minimum(is_suspect.sum(axis=1), _MAX_RIVALS)
            is_changed = np.zeros(len(values), bool)
            for size in np.setdiff1d(n_rivals, 0):
                rows = np.flatnonzero(n_rivals == size)
                # Before calibration all tails have one shape, so the cell that is furthest out is the likeliest cause.
                rivals = np.argsort(np.where(is_suspect[rows], log_ratios[rows], np.inf), kind="stable")[:, :size]
                cells = (rows[:, None], rivals)
                given_subsets = self._log_odds_given_subsets(values[rows], folds[rows], is_wrong[rows], rivals)
                conditional_log_odds = np.column_stack([log_odds[cells], given_subsets])
                log_odds[cells], is_wrong[cells] = weigh(conditional_log_odds, size, generator)
                is_settled[cells] = True
                is_changed[rows] = is_wrong[cells].any(axis=1)

            rows = np.flatnonzero(is_changed)
            new_log_odds, log_ratios[rows], predictions = self._log_odds(values[rows], folds[rows], is_wrong[rows])
            log_odds[rows] = np.where(is_settled[rows], log_odds[rows], new_log_odds)
            for column in predictions:
                from_right[column][rows] = predictions[column]
        return Verdicts(log_odds, is_wrong, from_all, from_right)

    def _log_odds_given_subsets(self, values: Array, folds: Array, is_wrong: Array, rivals: Array) -> Array:
        """Hide each non-empty subset of a row's rivals in turn, and give the log odds of the rivals outside it."""
        sets = _subsets(rivals.shape[1])[1:-1]
        is_hidden = np.repeat(is_wrong[:, None], len(sets), axis=1)
        is_asked = np.zeros(is_hidden.shape, bool)
        cells = (np.arange(len(values))[:, None, None], np.arange(len(sets))[:, None], rivals[:, None])
        is_hidden[cells] = sets
        is_asked[cells] = ~sets

        rows = np.arange(len(values)).repeat(len(sets))
        flat = (len(rows), values.shape[1])
        log_odds, *_ = self._log_odds(values[rows], folds[rows], is_hidden.reshape(flat), is_asked.reshape(flat))
        return log_odds.reshape(is_hidden.shape)[cells][:, ~sets]

    def _log_odds(
        self, values: Array, folds: Array, is_hidden: Array, is_asked: Array | None = None
    ) -> tuple[Array, Array, dict[int, Array]]:
        """Give the log odds, log ratios and predictions of some cells or all, given the others that aren't hidden."""
        log_odds = np.full(values.shape, -np.inf)
        log_ratios = np.zeros(values.shape)
        asked = np.ones(values.shape, bool)
        if is_asked is not None:
            asked = is_asked

        def judge_block(block: slice) -> list[Array]:
            context = self.predictor.context(np.where(is_hidden[block], np.nan, values[block]), folds[block])

            def judge_column(column: int) -> Array:
                model = self.predictor.models[column]
                rows = np.flatnonzero(asked[block, column])
                predictions = model.predict(context, rows)
                observed = values[block, column][rows]
                is_seen = ~np.isnan(observed)
                cells = Scored.of(model, predictions[is_seen], observed[is_seen])
                places = (block.start + rows[is_seen], column)
                log_ratios[places] = cells.log_ratios
                log_odds[places] = self.rates[column].log_odds(cells)
                return predictions

            return parallel.run(judge_column, list(self.predictor.models))

        n_units = max(len(self.predictor.fits[0].whole.mean), values.shape[1])
        by_block = [judge_block(block) for block in blocks(len(values), _CELLS_A_BLOCK // n_units)]
        by_column = map(np.vstack, zip(*by_block, strict=True))
        return log_odds, log_ratios, dict(zip(self.predictor.models, by_column, strict=False))


def weigh(log_ratios: Array, size: int, generator: np.random.Generator | None = None) -> tuple[Array, Array]:
    """Combine the conditional odds of each row's rivals into a distribution over which of them are wrong.

    Parameters
    ----------
    log_ratios : array of shape (rows, pairs)
        For each set of rivals, in binary order, and each rival outside it: log w(set and rival) / w(set).
    size : int
        How many rivals each row has.
    generator : numpy.random.Generator, optional

    Returns
    -------
    log_odds : array of shape (rows, size)
        The marginal log odds that each rival is wrong.
    is_wrong : array of shape (rows, size)
        The likeliest set or, with a generator, one that is drawn.

    Examples
    --------
    Two cells contradict each other, and either is as expected without the other.

    >>> log_odds, _ = weigh(np.array([[30.0, 45, -5, -5]]), 2)
    >>> log_odds.round(1) + 0
    array([[0., 0.]])
    """
    sets = _subsets(size)
    smaller, added = np.nonzero(~sets)
    identity = np.eye(len(sets))
    differences = (identity[smaller + 2**added] - identity[smaller])[:, 1:]  # The empty set's log weight is zero.
    precisions = 1 / (1 + (_TAIL_ERROR * np.maximum(log_ratios - _SUSPECT, 0)) ** 2)
    grams = np.tensordot(precisions, differences[:, :, None] * differences[:, None], 1)
    right_sides = (precisions * log_ratios) @ differences
    solved = np.linalg.solve(grams, right_sides[..., None])
    log_weights = np.pad(solved, ((0, 0), (1, 0), (0, 0)))

    if_wrong = logsumexp(np.where(sets, log_weights, -np.inf), axis=1)
    if_right = logsumexp(np.where(sets, -np.inf, log_weights), axis=1)
    if generator is not None:
        log_weights = log_weights + generator.gumbel(size=log_weights.shape)  # The largest is then a draw.
    chosen = log_weights[..., 0].argmax(axis=1)
    return if_wrong - if_right, sets[chosen]


def _subsets(size: int) -> Array:
    """Give all the (sets, cells) masks of this many cells."""
    return (np.arange(2**size)[:, None] >> np.arange(size)) % 2 == 1
