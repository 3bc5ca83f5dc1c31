"""What the stack's models predict for the observed cells of a discrete column, without having seen them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from debolt.priors.stacking.categories import observed_probabilities, softened
from debolt.priors.stacking.training import Training
from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class Predictions:
    """What the other columns say of one column's observed cells, out of fold.

    Attributes
    ----------
    codes : array of shape (rows,)
    linear : array of shape (members, categories, rows)
        Log-likelihood ratios, which grow without limit as a row gets clearer.
    trees : array of shape (categories, rows) or None
        Probabilities of the observed categories. They level off at the noise's floor.
    """

    codes: Array
    linear: Array
    trees: Array | None = None

    @property
    def n_categories(self) -> int:
        """How many categories the column has."""
        return int(self.linear.shape[1])

    @cached_property
    def indicators(self) -> Array:
        """The codes, as (rows, categories)."""
        return np.eye(self.n_categories)[self.codes]

    @cached_property
    def shares(self) -> Array:
        """The frequencies of the observed categories, with half a row added to each count."""
        counts = self.indicators.sum(axis=0) + 0.5
        return counts / counts.sum()


def held_out_predictions(training: Training, columns: list[int], max_rows: int) -> dict[int, Predictions]:
    """Predict the cells of these noisy columns in the first examples. A column with no model is left out."""
    examples = training.linear.examples
    modelled = [column for column in columns if column in training.columns]
    values = examples.values[:max_rows]
    members = training.linear.members(values, modelled)
    by_column = {}
    for column in modelled:
        trained = training.columns[column]
        assert trained.categories is not None
        is_used = trained.rows < max_rows
        rows = trained.rows[is_used]
        if not len(rows):
            continue
        linear = np.ascontiguousarray(softened(members.of_categories(column, rows)).mT)
        trees = None
        if trained.categories.gain > 0:
            scores = trained.categories.scores[is_used]
            trees = np.ascontiguousarray(observed_probabilities(examples.log_shares[column], scores).T)
        by_column[column] = Predictions(values[rows, column].astype(int), linear, trees)
    return by_column
