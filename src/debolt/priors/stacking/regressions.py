"""A model of each column given the others: ridge models, corrected by boosted trees."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.stacking import readings
from debolt.priors.stacking.categories import CategoryModel
from debolt.priors.stacking.column_fit import predict_by_fold
from debolt.priors.stacking.linear import Conditionals, JointGaussian
from debolt.priors.stacking.numbers import NumberModel
from debolt.runtime import parallel
from debolt.runtime.arrays import TINY, Array
from debolt.runtime.randomness import Stream, row_hashes

_NEWTON_STEPS = 20  # for the tilt that moves an ordered column's mean. Most settle in five.
_MAX_NEWTON_STEP = 4.0  # nats across the column's range. Longer ones overshoot.


@dataclass(frozen=True)
class Members:
    """The linear models' predictions for some rows, in the form that the columns' models take.

    Attributes
    ----------
    conditionals : list of Conditionals
    log_shares : dict
        Of each discrete column's observed categories.
    levels : dict
        The value of each code of each ordered column.
    """

    conditionals: list[Conditionals]
    log_shares: dict[int, Array]
    levels: dict[int, Array]

    def of_number(self, column: int, rows: Array) -> Array:
        """Give (members, rows, 2) means and variances. An ordered column has those of its categories too."""
        members = []
        for conditionals in self.conditionals:
            if conditionals.encoding.is_number[column]:
                members.append(conditionals.moments(column, rows))
        if column in self.levels:
            probabilities = softmax(self.log_shares[column] + self.of_categories(column, rows), axis=2)
            means = probabilities @ self.levels[column]
            members.append(np.stack([means, probabilities @ self.levels[column] ** 2 - means**2], axis=2))
        return np.concatenate(members)

    def z_scores(self, column: int) -> Array:
        """Give the mean and variance of a number's z-score under the first encoding, as (ridges, 2, rows)."""
        first = self.conditionals[0]
        return first.outputs[..., first.encoding.edges[column]]

    def of_categories(self, column: int, rows: Array) -> Array:
        """Give (members, rows, categories) log-likelihood ratios."""
        members = []
        for conditionals in self.conditionals:
            if column in conditionals.encoding.common:
                members.append(conditionals.evidence(column, rows, self.log_shares[column]))
        return np.concatenate(members)


@dataclass(frozen=True, eq=False)
class Regressions:
    """A dependency network (Heckerman and others, 2000). It is no joint distribution, and predicts single cells.

    Attributes
    ----------
    kinds : ColumnKinds
    gaussians : list of JointGaussian
        One takes each column on its own scale and ordered levels as numbers. Another may take numbers untransformed,
        and levels as categories.
    log_shares, levels : dict
        As for `Members`.
    numbers, categories : dict
        The columns' models. An ordered column has both: the first sets its mean, and the second its shape.
        A noisy column has several, of which a row's own values pick one that never saw it.
    """

    kinds: ColumnKinds
    gaussians: list[JointGaussian]
    log_shares: dict[int, Array]
    levels: dict[int, Array]
    numbers: dict[int, NumberModel]
    categories: dict[int, list[CategoryModel]]

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Predict each missing number, and each discrete cell that isn't exact, from the rest of its row."""
        kinds = self.kinds
        values = readings.observed_values(tilt, kinds)
        is_missing = np.isnan(values)
        is_asked = np.where(kinds.is_continuous, is_missing, ~readings.exact_cells(tilt, kinds))
        members = self.members(values, np.any(is_asked & ~is_missing, axis=0))
        weights = readings.category_weights(tilt, kinds)
        mean = np.nan_to_num(values)
        variance = np.zeros(values.shape)
        joint = {column: column_weights.astype(np.float64) for column, column_weights in weights.items()}

        def predict(column: int) -> None:
            rows = np.flatnonzero(is_asked[:, column])
            if kinds.is_continuous[column]:
                mean[rows, column], variance[rows, column] = self.number(column, members, values, rows).T
            else:
                joint[column][rows] *= self.probabilities(column, members, values, rows) + TINY

        asked_columns = np.flatnonzero(is_asked.any(axis=0)).tolist()
        parallel.run(predict, [column for column in asked_columns if column in self.numbers | self.categories])
        return _as_moments(mean, variance, joint, kinds)

    def members(self, values: Array, also_observed: Array) -> Members:
        """Run the linear models for the missing cells, and for the observed ones of some columns."""
        conditionals = [gaussian.conditionals(values, also_observed) for gaussian in self.gaussians]
        return Members(conditionals, self.log_shares, self.levels)

    def number(self, column: int, members: Members, values: Array, rows: Array) -> Array:
        """Give the mean and variance of a column's value in these rows, as (rows, 2)."""
        return self.numbers[column].predict(members.of_number(column, rows), values[rows])

    def probabilities(self, column: int, members: Members, values: Array, rows: Array) -> Array:
        """Give the (rows, categories) probabilities of a discrete column."""
        models = self.categories[column]
        folds = folds_by_content(values[rows], len(models))
        probabilities = predict_by_fold(models, folds, members.of_categories(column, rows), values[rows])
        if column not in self.numbers:
            return probabilities
        mean = self.number(column, members, values, rows)[:, 0]
        return with_mean(probabilities, self.levels[column], mean)

    def check_stored(self) -> None:
        """Raise an error unless it can predict a row in which everything is missing."""
        if not self.numbers and not self.categories:
            raise ValueError("a base model's arrays are missing")
        values = np.full((1, len(self.kinds)), np.nan)
        row = np.zeros(1, int)
        members = self.members(values, np.zeros(len(self.kinds), bool))
        for column in self.numbers:
            self.number(column, members, values, row)
        for column in self.categories:
            if self.probabilities(column, members, values, row).shape != (1, self.kinds.n_categories[column]):
                raise ValueError("its regressions don't match its categories")


def folds_by_content(values: Array, n_folds: int) -> Array:
    """Give each row a fold by its hash.

    Trees memorise their training rows' noise, however many rows there are. With a hash, a saved model can give a row
    to trees that never saw it, without storing anything about its training rows.
    """
    return (row_hashes(values + 0.0) % np.uint64(n_folds)).astype(int)  # Adding zero turns −0.0 into 0.0.


def with_mean(probabilities: Array, levels: Array, mean: Array) -> Array:
    """Tilt each row's distribution over levels exponentially, until it has this mean. No other is nearer in KL."""
    positions = (levels - levels.min()) / np.ptp(levels)
    wanted = (mean - levels.min()) / np.ptp(levels)
    logits = np.log(probabilities + 1e-9)
    for _ in range(_NEWTON_STEPS):
        probabilities = softmax(logits, axis=1)
        current = probabilities @ positions
        variance = probabilities @ positions**2 - current**2
        step = ((wanted - current) / (variance + 1e-9)).clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        logits += step[:, None] * positions
    return softmax(logits, axis=1)


def _as_moments(mean: Array, variance: Array, joint: dict[int, Array], kinds: ColumnKinds) -> Moments:
    """Put the continuous columns' moments beside those of the discrete ones, whose weights are yet to be normalised."""
    parts: dict[Kind, Moments] = {}
    for kind in kinds.groups:
        columns = kinds.columns(kind)
        if kind is Kind.CONTINUOUS:
            parts[kind] = Moments(mean[:, columns], variance[:, columns])
            continue
        probabilities = np.zeros((len(mean), len(columns), kinds.n_categories[columns].max()))
        for index, column in enumerate(columns):
            weights = joint[column]
            probabilities[:, index, : weights.shape[1]] = weights / weights.sum(axis=1, keepdims=True)
        if kind is Kind.BINARY:
            parts[kind] = Moments.of_binary(probabilities[:, :, 1], with_variance=True)
        else:
            parts[kind] = Moments.of_categories(probabilities)
    return Moments.interleaved(parts, kinds)
