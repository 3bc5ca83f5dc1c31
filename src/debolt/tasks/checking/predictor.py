"""A model of each column given the others, none of which has seen the row that it predicts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS
from debolt.priors.stacking.column_fit import TreeInputs
from debolt.priors.stacking.examples import Examples
from debolt.priors.stacking.linear import LinearFit
from debolt.priors.stacking.regressions import Members
from debolt.priors.stacking.training import LinearModels
from debolt.runtime import parallel
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream
from debolt.tasks.checking.column_model import ColumnModel, Context, TrainingCells
from debolt.tasks.checking.labels import LabelModel
from debolt.tasks.checking.numbers import NumberModel

N_FOLDS = 6  # of the linear models. Trees cost more, and take them two or three together.

_MANY_ROWS = 6000  # With this many, trees lose little by learning from half of the rows.
_FEW_ROWS = 1000  # With fewer, one fold is too small to say how far to boost.
_HIDDEN_A_ROW = 0.8  # Cells are hidden at random while models learn, so that they know how much less they can then say.
_MAX_HIDDEN_SHARE = 0.08  # A narrow table would otherwise lose too many of its inputs.
_MAX_FEATURES = 24  # of one column's trees
_COLUMNS_A_WAVE = 24  # If trees gain next to nothing in this many columns, the rest go without.
_MIN_WAVE_GAIN = 0.005  # of the loss
_REACH = 1e4  # standard deviations. Up to here a row is extrapolated to, since its cells may all be large.
_FAR = 4.0  # standard deviations, past which a row has leverage


@dataclass(frozen=True)
class Predictor:
    """The columns' models.

    Attributes
    ----------
    fits : list of LinearFit
    log_shares : dict
        Of each discrete column's categories.
    models : dict
        Each column's, if it can have one.
    """

    fits: list[LinearFit]
    log_shares: dict[int, Array]
    models: dict[int, ColumnModel]

    @classmethod
    def learnt(
        cls, targets: Array, weights: Array, folds: Array, kinds: ColumnKinds, with_trees: bool, stream: Stream
    ) -> Self:
        """Fit to (rows, columns) cells that are right with these probabilities. Suspect ones aren't used as inputs."""
        inputs = np.where(weights > 0.5, targets, np.nan)
        linear = _linear_models(inputs, folds, kinds)
        if linear is None:
            return cls([], {}, {})
        predictor = cls([_extrapolating(fit) for fit in linear.fits], linear.examples.log_shares, {})
        share = min(_HIDDEN_A_ROW / len(kinds), _MAX_HIDDEN_SHARE)
        is_hidden = stream["hidden"].generator().random(inputs.shape) < share
        inputs = np.where(is_hidden, np.nan, inputs)
        context = predictor.context(inputs, folds)

        def learn(column: int) -> ColumnModel | None:
            rows = np.flatnonzero(~np.isnan(targets[:, column]))
            trees = None
            if with_trees:
                trees = _tree_inputs(linear, column, inputs[rows], folds[rows], stream["trees"][column])
            training = TrainingCells(column, context, rows, targets[rows, column], weights[rows, column], trees)
            if kinds.is_discrete[column]:
                return LabelModel.learnt(training)
            return NumberModel.learnt(training, stream["draws"][column].generator())

        columns = stream["order"].generator().permutation(np.flatnonzero(linear.can_predict))
        models: dict[int, ColumnModel] = {}
        for part in blocks(len(columns), _COLUMNS_A_WAVE):
            wave = columns[part].tolist()
            total_gain = 0.0
            for column, model in zip(wave, parallel.run(learn, wave), strict=True):
                if model is not None:
                    models[column] = model
                    total_gain += model.gain
            if total_gain <= _MIN_WAVE_GAIN * len(wave):
                with_trees = False
        return replace(predictor, models=dict(sorted(models.items())))

    def context(self, table: Array, folds: Array) -> Context:
        """Run the linear models on rows, in which NaN hides a cell."""
        every_column = np.ones(table.shape[1], bool)
        conditionals = [fit.out_of_fold(table, folds, every_column) for fit in self.fits]
        encoding = self.fits[0].whole.encoding
        sizes = np.abs(np.nan_to_num(encoding.z_scores(table))) * encoding.is_number
        leverage = np.maximum(sizes.max(axis=1) / _FAR, 1)
        return Context(table, folds, Members(conditionals, self.log_shares, {}), leverage)


def is_mostly_predicted(values: Array, is_hidden: Array, folds: Array, kinds: ColumnKinds) -> Array:
    """Mark the numbers that a linear model gets over halfway to, from the other cells that aren't hidden."""
    is_predicted = np.zeros(values.shape, bool)
    linear = _linear_models(values, folds, kinds)
    if linear is not None:
        is_number = linear.encoding.is_number
        conditionals = linear.fits[0].out_of_fold(np.where(is_hidden, np.nan, values), folds, is_number)
        means = conditionals.outputs[0, 0][:, linear.encoding.number_units]
        z_scores = linear.z_scores[:, is_number]
        is_predicted[:, is_number] = np.abs(z_scores - means) < np.abs(z_scores) / 2
    return is_predicted


def _linear_models(values: Array, folds: Array, kinds: ColumnKinds) -> LinearModels | None:
    """Fit ridge models, taking every cell as exact."""
    no_column = np.zeros(len(kinds), bool)
    examples = Examples(
        kinds,
        values,
        is_noisy=no_column,
        is_censored=no_column,
        tilts={},
        noise=np.zeros(values.shape),
        folds=folds,
        n_scored=1,
        levels={},
    )
    return LinearModels.of(examples)


def _tree_inputs(linear: LinearModels, column: int, table: Array, folds: Array, stream: Stream) -> TreeInputs | None:
    chosen = linear.features_for(column, _MAX_FEATURES)
    n_rows = len(linear.examples)
    if not len(chosen) or n_rows < MIN_ROWS:
        return None
    n_folds = 2 if n_rows >= _MANY_ROWS else 3
    n_scored = 1 if n_rows >= _FEW_ROWS else n_folds
    return TreeInputs(table, linear.is_categorical, chosen, folds % n_folds, n_scored, n_folds, stream.seed)


def _extrapolating(fit: LinearFit) -> LinearFit:
    """Widen the range to which the models clip their inputs."""
    encoding = fit.whole.encoding
    reach = _REACH * encoding.stds
    encoding = replace(encoding, low=encoding.centres - reach, high=encoding.centres + reach)
    without = [replace(gaussian, encoding=encoding) for gaussian in fit.without]
    return LinearFit(replace(fit.whole, encoding=encoding), without)
