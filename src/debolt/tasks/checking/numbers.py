"""The distribution of a number, given the rest of its row.

It is a pile at the column's commonest value, and a Student's t for the others. That is then reweighted, so that all
rows together have the column's own histogram. Otherwise any odd shape would be put down to errors.
"""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.privacy import MIN_ROWS
from debolt.priors.stacking.boosting import MIN_BOOSTED_ROWS, Boosting
from debolt.priors.stacking.categories import CategoryModel, CategoryTask
from debolt.priors.stacking.column_fit import Trial, predict_by_fold
from debolt.priors.stacking.forest import Forest
from debolt.runtime.arrays import Array
from debolt.tasks.checking import slips, student
from debolt.tasks.checking.axis import N_BINS, bin_widths, bins_of, pile_of
from debolt.tasks.checking.column_model import Context, TrainingCells
from debolt.tasks.checking.start import LinearStart

_MIN_TREE_GAIN = 0.01  # nats a cell. Less than this moves no probability.
_DRAWS = 20_000  # They give the histogram that the model implies.
_PSEUDO_COUNT = 1.0  # in each bin, so that where the model expects no cell, the histogram leaves it as it is
_PSEUDO_ROWS = 0.3  # They shrink a row's probability of the pile toward the column's, so it is never 0 or 1.
# A wild number is taken to fall evenly in this many bins, which span some fifty standard deviations each way.
_WILD_BINS = 60
_HINT_REACH = 6.0  # scales from its prediction, within which the number in a cell's text is suggested


@dataclass(frozen=True)
class NumberModel:
    """A model of the location and scale of a z-score, and the probability of the pile.

    Attributes
    ----------
    start : LinearStart
    forests : list of Forest or None
        One for each fold, or none.
    gain : float
    pile : float
        It is NaN if there is none.
    pile_share : float
    pile_models : list of CategoryModel
    n_rows : int
    counts, expected : arrays of shape (bins,)
        How many right cells each bin has outside the pile, less one, and how many the t distributions give it.
    """

    start: LinearStart
    forests: list[Forest | None]
    gain: float
    pile: float
    pile_share: float
    pile_models: list[CategoryModel]
    n_rows: int
    counts: Array
    expected: Array

    @classmethod
    def learnt(cls, training: TrainingCells, generator: np.random.Generator) -> "NumberModel | None":
        """Fit it, unless too few cells are outside the pile."""
        pile = pile_of(training.values)
        is_piled = training.values == pile
        outside_pile = training.where(~is_piled)
        if len(outside_pile.values) < MIN_ROWS:
            return None
        start = LinearStart.likeliest(outside_pile, training.values)
        forests, gain = _boosted(start, outside_pile)
        empty = np.zeros(N_BINS)
        model = cls(start, forests, gain, pile, float(is_piled.mean()), [], len(is_piled), empty, empty)
        if is_piled.any():
            members = start.against(pile, training.context, training.rows)
            task = CategoryTask(members, np.column_stack([~is_piled, is_piled]))
            fit = Trial(task, training.trees).fit()
            model = replace(model, pile_models=fit.models, gain=max(gain, fit.gain))
        return _with_histograms(model, outside_pile, generator)

    def is_stray(self, values: Array) -> Array:
        """Mark the codes whose bins hold no right cell."""
        is_empty = self.counts[bins_of(self.start.axis.z_scores(slips.CODES))] < _PSEUDO_COUNT
        return np.isin(values, slips.CODES[is_empty & (self.pile != slips.CODES)])

    def predict(self, context: Context, rows: Array) -> Array:
        """Give each row's location, scale and probability of the pile."""
        in_pile = np.zeros(len(rows))
        if self.pile_models:
            members = self.start.against(self.pile, context, rows)
            in_pile = predict_by_fold(self.pile_models, context.folds[rows], members, context.table[rows])[:, 1]
            in_pile += (self.pile_share - in_pile) * _PSEUDO_ROWS / self.n_rows
        return np.column_stack([*self._locations_and_scales(context, rows), in_pile])

    def log_ratios(self, predictions: Array, values: Array) -> Array:
        """Give the log of each value's probability in its row, over that in any row."""
        return self._log_masses(predictions, values) - np.log(self._marginal_masses(values))

    def slip_ratios(self, predictions: Array, values: Array) -> Array:
        """Give each value's probability after each slip, over that in any row."""
        originals = slips.originals(values)
        is_changed = np.abs(originals - values[:, None]) > self.start.axis.step / 2
        converted = np.exp(self._log_masses(predictions[:, None], originals)) / np.abs(slips.FACTORS)
        bin_shares = self._shares_of_bin(values)
        code_masses = (values[:, None] == slips.CODES) * bin_shares[:, None]
        masses = np.column_stack([np.minimum(converted, 1) * is_changed, code_masses, bin_shares / _WILD_BINS])
        return masses * ((values != self.pile) / self._marginal_masses(values))[:, None]

    def suggestions(self, predictions: Array, values: Array, slip_of_cell: Array, hints: Array) -> Array:
        """Undo a conversion, or take a plausible hint, or else give the likeliest value."""
        axis = self.start.axis
        locations, scales, in_pile = predictions.T
        likeliest = axis.values(locations).clip(axis.low, axis.high)
        if axis.step >= 10.0**-axis.decimals:
            likeliest = axis.on_grid(likeliest)
        likeliest = np.where((in_pile > 0.5) & (values != self.pile), self.pile, likeliest)
        converted = np.flatnonzero((slip_of_cell >= 0) & (slip_of_cell < len(slips.FACTORS)))
        likeliest[converted] = slips.originals(values)[converted, slip_of_cell[converted]]
        is_near = np.abs(axis.z_scores(hints) - locations) < _HINT_REACH * (scales + axis.spacings(hints))
        suggestions = np.where(is_near | (hints == self.pile), hints, likeliest.round(axis.decimals))
        return suggestions + 0.0  # It turns −0 into 0.

    def _locations_and_scales(self, context: Context, rows: Array) -> tuple[Array, Array]:
        """Give the linear model's, as corrected by the trees that never saw each row's fold."""
        locations, scales = self.start.predict(context, rows)
        scores = np.zeros((len(rows), 2))
        for fold, forest in enumerate(self.forests):
            is_in_fold = context.folds[rows] % len(self.forests) == fold
            if forest is not None:
                features = [context.table[rows[is_in_fold]], locations[is_in_fold], scales[is_in_fold]]
                scores[is_in_fold] = forest.predict(np.column_stack(features), 2)
        return student.corrected(locations, scales, scores)

    def _log_masses(self, predictions: Array, values: Array) -> Array:
        """Give the log of each value's probability in its row."""
        axis = self.start.axis
        locations, scales, in_pile = np.moveaxis(predictions, -1, 0)
        z_scores = axis.z_scores(values)
        # A value at a bound suits any prediction past it.
        is_past = ((values == axis.low) & (locations < z_scores)) | ((values == axis.high) & (locations > z_scores))
        locations = np.where(is_past, z_scores, locations)
        log_weights = np.log((self.counts + _PSEUDO_COUNT) / (self.expected + _PSEUDO_COUNT))[bins_of(z_scores)]
        # A bin may be thin only because its cells are suspected, which shouldn't count against them, codes aside.
        log_weights = np.where(np.isin(values, slips.CODES), log_weights, log_weights.clip(0))
        # On a logarithmic scale a vast range rounds to zero, and only its nearer end counts.
        spacings = axis.spacings(values)
        nearer_ends = np.minimum(spacings, axis.widest_spacing)
        distances = np.maximum(np.abs(z_scores - locations) - (spacings - nearer_ends) / 2, 0)
        log_masses = student.log_mass(distances, scales, nearer_ends)
        log_masses += log_weights + np.log1p(-in_pile)
        if not self.pile_models:
            return log_masses
        return np.where(np.isclose(values, self.pile, rtol=1e-9, atol=0), np.log(in_pile), log_masses)

    def _marginal_masses(self, values: Array) -> Array:
        """Give each value's probability in any row, from the histogram."""
        counts = self.counts[bins_of(self.start.axis.z_scores(values))] + _PSEUDO_COUNT
        return np.where(values == self.pile, self.pile_share, counts / self.n_rows * self._shares_of_bin(values))

    def _shares_of_bin(self, values: Array) -> Array:
        """Give the share of its bin that rounds to each value."""
        axis = self.start.axis
        return np.minimum(axis.spacings(values) / bin_widths(axis.z_scores(values)), 1)


def _with_histograms(model: NumberModel, training: TrainingCells, generator: np.random.Generator) -> NumberModel:
    """Count the cells outside the pile, and draws from their predictions."""
    axis = model.start.axis
    counts = np.bincount(bins_of(axis.z_scores(training.values)), training.weights, N_BINS)
    locations, scales, _ = model.predict(training.context, training.rows).T
    rows = np.arange(max(_DRAWS, len(locations))) % len(locations)
    draws = locations[rows] + scales[rows] * generator.standard_t(student.DEGREES_OF_FREEDOM, len(rows))
    draws = axis.on_grid(axis.values(draws))
    is_piled = np.abs(draws - model.pile) < axis.step / 2
    expected = np.bincount(bins_of(axis.z_scores(draws)), training.weights[rows] * ~is_piled, N_BINS)
    return replace(model, counts=np.maximum(counts - 1, 0), expected=expected * len(locations) / len(rows))


def _boosted(start: LinearStart, training: TrainingCells) -> tuple[list[Forest | None], float]:
    """Fit trees without each fold, if held-out cells gain by them. Give that gain too."""
    trees = training.trees
    if trees is None or len(training.rows) < MIN_BOOSTED_ROWS:
        return [], 0.0
    locations, scales = start.predict(training.context, training.rows)
    targets = start.axis.z_scores(training.values)
    spacings = start.axis.spacings(training.values)
    loss = student.StudentLoss(locations, scales, targets, spacings)
    features = np.column_stack([trees.table, locations, scales])
    chosen = np.append(trees.chosen, trees.table.shape[1] + np.arange(2))
    is_categorical = np.append(trees.is_categorical, [False, False])
    boosting = Boosting(features, is_categorical, chosen, loss, trees.seed)
    pilot = boosting.pilot([trees.folds == fold for fold in range(trees.n_scored)])
    if not pilot.rounds:
        return [], 0.0
    no_corrections = np.zeros_like(pilot.scores[pilot.rows])
    loss_without_trees = loss.values(no_corrections, pilot.rows).mean()
    if pilot.gain * loss_without_trees < _MIN_TREE_GAIN:
        return [], 0.0
    forests = [boosting.forest(pilot, trees.folds != fold) for fold in range(trees.n_cross_fitted)]
    return forests, pilot.gain
