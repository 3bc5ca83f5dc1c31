"""Fitting an autoregressive model of complete rows, and telling any model's samples from real rows."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.core.kinds import ColumnKinds
from debolt.core.privacy import MIN_ROWS, run_means
from debolt.priors.scales import Scales
from debolt.priors.sequential import sampler
from debolt.priors.sequential.sampler import CategoryStep, NumberStep, Proposal, SequentialSampler
from debolt.priors.stacking.categories import CategoryModel, CategoryTask
from debolt.priors.stacking.column_fit import TreeInputs, Trial
from debolt.priors.stacking.encoding import Encoding
from debolt.priors.stacking.numbers import NumberTask
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_FOLDS = 5  # One is held out, for the pilots of trees.
_MAX_KNOTS = 2000  # of a table of quantiles. A value that one row in a thousand has is then kept exactly.
_RIDGE = 1.0  # in rows


def learn_sampler(values: Array, is_observed: Array, kinds: ColumnKinds, stream: Stream) -> SequentialSampler:
    """Fit to complete rows in a random order. A cell that wasn't observed serves only as a predictor.

    Columns with few values go first, since it is they that tend to sort rows into kinds.
    """
    scales = Scales.learnt(np.where(kinds.is_continuous, values, np.nan))
    encoding = Encoding.learnt(values, kinds, {}, scales)
    order = np.argsort([len(np.unique(column)) for column in values.T], kind="stable")

    def step_at(position: int) -> NumberStep | CategoryStep:
        column = order[position]
        rows = is_observed[:, column] | ~is_observed[:, column].any()
        table = np.where(np.isin(np.arange(len(kinds)), order[:position]), values[rows], np.nan)
        earlier = _Earlier(encoding, kinds, table, order[:position], stream[position])
        if kinds.is_discrete[column]:
            return earlier.category_step(values[rows, column], kinds.n_categories[column])
        return earlier.number_step(values[rows, column], column)

    with progress.bar("Learning to sample", 1):
        steps = dict(zip(order.tolist(), parallel.run(step_at, range(len(order))), strict=True))
    numbers = {column: step for column, step in steps.items() if isinstance(step, NumberStep)}
    categories = {column: step for column, step in steps.items() if isinstance(step, CategoryStep)}
    return SequentialSampler(kinds, encoding, order, numbers, categories)


def two_sample_trial(
    real: Array, fake: Array, is_categorical: Array, chosen: Array, stream: Stream
) -> Trial[CategoryModel]:
    """Try trees that tell as many real rows from fake ones. Rows at the same position are held out together."""
    is_real = np.repeat([False, True], len(real))
    task = CategoryTask(sampler.no_evidence(len(is_real)), np.column_stack([~is_real, is_real]))
    folds = np.tile(np.arange(len(real)) % _FOLDS, 2)
    return Trial(task, TreeInputs(np.vstack([fake, real]), is_categorical, chosen, folds, 1, 0, stream.seed))


@dataclass(frozen=True)
class _Earlier:
    """The columns that are drawn before some column, in a table that lacks the rest."""

    encoding: Encoding
    kinds: ColumnKinds
    table: Array
    columns: Array
    stream: Stream

    def category_step(self, codes: Array, n_categories: int) -> CategoryStep:
        indicators = codes[:, None] == np.arange(n_categories)
        design = sampler.design_of(self.encoding, self.table)
        is_common = indicators.sum(axis=0) >= MIN_ROWS
        slopes = _ridge(design, np.where(is_common, indicators, 1) / np.where(is_common, indicators.mean(axis=0), 1))
        task = CategoryTask(CategoryStep.members(design, slopes), indicators)
        return CategoryStep(slopes, Trial(task, self._inputs()).fit().models[0])

    def number_step(self, values: Array, column: int) -> NumberStep:
        generator = self.stream.generator()
        z_scores = self.encoding.z_score(column, values)
        design = sampler.design_of(self.encoding, self.table)
        slopes = _ridge(design, z_scores)
        task = NumberTask(Proposal.members(design, slopes), z_scores, np.zeros(len(values)))
        model = Trial(task, self._inputs()).fit().models[0]
        proposal = Proposal(slopes, model, np.zeros(0), np.zeros(0), _quantiles(values))
        means = proposal.means(design, self.table)
        residuals = _quantiles(z_scores - means)
        proposed = means + sampler.from_quantiles(residuals, len(means), generator)
        proposal = replace(proposal, residuals=residuals, proposed=_quantiles(proposed))
        if not len(self.columns):
            return NumberStep(proposal)

        real = sampler.with_value(self.encoding, self.table, column, values, means)
        fake = sampler.with_value(self.encoding, self.table, column, proposal.draw(means, generator), means)
        chosen = np.append(self.columns, [column, len(self.kinds), len(self.kinds) + 1])
        is_categorical = np.append(self.kinds.is_categorical, [False, False])
        classifier = two_sample_trial(real, fake, is_categorical, chosen, self.stream["classifier"]).fit().models[0]
        return NumberStep(proposal, None if classifier.forest is None else classifier)

    def _inputs(self) -> TreeInputs | None:
        if not len(self.columns):
            return None
        folds = np.arange(len(self.table)) % _FOLDS
        return TreeInputs(self.table, self.kinds.is_categorical, self.columns, folds, 1, 0, self.stream.seed)


def _ridge(design: Array, targets: Array) -> Array:
    penalties = np.append(np.full(design.shape[1] - 1, _RIDGE), 0)
    return np.linalg.solve(design.T @ design + np.diag(penalties), design.T @ targets)


def _quantiles(values: Array) -> Array:
    return run_means(np.sort(values), _MAX_KNOTS)
