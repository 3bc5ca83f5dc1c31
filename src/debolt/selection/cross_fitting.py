"""Denoising rows so that the result can be trusted.

A row is denoised by a prior that never saw it. That keeps its own noise out, and makes the estimate of the error
that remains, and the check of the noise, honest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from debolt.core import queries
from debolt.core.channel import Losses
from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.core.tilt import Moments
from debolt.priors.codes.recoded import inner_and_code
from debolt.priors.learning import screening
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth
from debolt.priors.safeguards import FarTail, Safeguards, as_observed
from debolt.priors.stacking.stack import Pooled
from debolt.priors.tails import HeavyTailed, outlier_share, residual_squares
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import Stream
from debolt.selection.choice import name_of
from debolt.selection.remaining_error import RemainingError
from debolt.selection.stacking import Pooling

_MOST_CELLS = 1_000_000
_ROWS_A_PARAMETER = 100  # With more rows than this for each of a column's parameters, one row's noise moves nothing.
_RESOLVED = 0.02  # A sampled probability that is nearer than this to 0 or 1 is mostly luck.


@dataclass(frozen=True)
class Assessment:
    """contradiction: why the noise can't be right, if it can't. safeguards: the model's, with what these rows add.

    blanks: the mean posterior variance of the blanks, or their probability of being wrong.
    """

    error: RemainingError | None
    contradiction: str | None
    safeguards: Safeguards | None = None
    blanks: float | None = None


class RowDenoiser:
    """A fitted estimator, with the priors that were fitted without each fold of its rows."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._priors: list[Any] = []
        self._keys, self._folds = np.zeros(0, np.uint64), np.zeros(0, int)

    @property
    def safeguards(self) -> Safeguards:
        return self.model.safeguards_ or Safeguards(np.zeros(len(self.model.schema_), bool))

    def cross_fit(
        self, folds: Folds, priors: list[Any], pooling: Pooling | None, unmeasured: Array | None
    ) -> Assessment:
        """Assess the training rows, and give the model its safeguards. `priors` are the first folds', if at hand."""
        self.model.safeguards_ = replace(self.safeguards, far_tail=FarTail.of(folds.data))
        assessment = self._cross_fit(folds, priors, pooling, unmeasured)
        self.model.safeguards_ = assessment.safeguards or self.safeguards
        return assessment

    def _cross_fit(
        self, folds: Folds, priors: list[Any], pooling: Pooling | None, unmeasured: Array | None
    ) -> Assessment:
        data, model = folds.data, self.model
        if hasattr(model, "held_out_"):  # A machine is too slow to fit again, and has kept some rows aside.
            return self._learn_tails([(model.running_prior, model.held_out_)], data, unmeasured)
        if folds.count < 3:
            return self._learn_tails([], data, unmeasured)
        parameters = len(inner_and_code(model.prior_)[0].weights) * (10 + np.sum(data.kinds.is_continuous))
        few = len(folds.rows) == len(data) and folds.originals.sum() < _ROWS_A_PARAMETER * parameters
        # A column's mean and variance are all that its own value can move, and it should: that is Bayes' rule.
        few &= data.kinds.is_discrete.any() or name_of(model) != "independent"
        student = clone(model)
        if "n_components" in student.get_params():
            student.set_params(n_components=min(len(model.weights_), len(folds.rows) // 2))
        fitted = []
        with progress.hidden():
            for fold in range(folds.count if few else folds.scored):
                training = folds.training(fold).loaded()
                if fold < len(priors):
                    prior: Any = growth.finished(priors[fold], training, len(model.weights_), model.stream["folds"])
                else:
                    prior = student.learn(training, model.stream["folds"], None)
                prior = Pooled(prior, pool) if pooling and (pool := pooling.without(fold)) else prior
                fitted.append(prior if model.fences_ is None else HeavyTailed(prior, screening.fences_of(training)))
        if few:
            self._keys, first = np.unique(_keys(data.values), return_index=True)
            self._priors, self._folds = fitted, folds.of_row[first]
        return self._learn_tails([(prior, folds.held_out(at)) for at, prior in enumerate(fitted)], data, unmeasured)

    def assess(self, data: Observations, unmeasured: Array | None) -> Assessment:
        """Of other rows."""
        rows = np.arange(0, len(data), -(-len(data) * data.shape[1] // _MOST_CELLS))
        sample = data.loaded(rows)
        with progress.hidden():
            posterior = Moments.joined([moments for _, moments in self._by_fold(sample, True)])
        safeguards = replace(self.safeguards, far_tail=self.safeguards.far_tail or FarTail.of(data))
        return self._assessment(sample, posterior, None if unmeasured is None else unmeasured[rows], safeguards)

    def posteriors(
        self, data: Observations, with_variance: bool, assessment: Assessment | None, unmeasured: Array | None
    ) -> Iterator[tuple[slice, Moments]]:
        """With no `assessment` of these rows, each is denoised by the stored model alone, whatever the others are."""
        safeguards = self.safeguards
        if assessment is None:
            parts = self._by_model(data, with_variance)
        else:
            safeguards = assessment.safeguards or safeguards
            parts = self._by_fold(data, with_variance)
        for rows, posterior in parts:
            batch = data.loaded(rows)
            posterior = safeguards.applied(posterior, batch)
            if unmeasured is not None:
                posterior = as_observed(posterior, batch, unmeasured[rows])
            yield rows, posterior

    def _by_model(self, data: Observations, with_variance: bool) -> Iterator[tuple[slice, Moments]]:
        prior = self.safeguards.with_outliers(self.model.running_prior)
        return queries.posteriors(prior, data, self.model.stream["denoise"], with_variance)

    def _by_fold(self, data: Observations, with_variance: bool) -> Iterator[tuple[slice, Moments]]:
        if not self._priors:
            yield from self._by_model(data, with_variance)
            return
        stream = self.model.stream["denoise"]
        priors = [*map(self.safeguards.with_outliers, [*self._priors, self.model.running_prior])]
        for part in blocks(len(data), _MOST_CELLS // data.shape[1]):
            block = data.loaded(part)
            keys = _keys(block.values)
            nearest = np.searchsorted(self._keys[:-1], keys)
            folds = np.where(self._keys[nearest] == keys, self._folds[nearest], -1)
            with progress.hidden():
                parts = [
                    queries.posterior(priors[at], block.take(folds == at), stream, with_variance)
                    for at in np.unique(folds)
                ]
            yield part, Moments.joined(parts).take(folds.argsort(kind="stable").argsort())

    def _learn_tails(self, unseen: list[tuple[Any, Array]], data: Observations, unmeasured: Array | None) -> Assessment:
        """From priors, each with rows that it never saw."""
        unseen = [
            (prior, rows[: _MOST_CELLS // data.shape[1] // len(unseen) + 1]) for prior, rows in unseen if len(rows)
        ]
        if not unseen:
            return Assessment(None, data.channel.contradiction(data.loaded().values, data.kinds, None))
        rows, stream = np.concatenate([own for _, own in unseen]), self.model.stream["assess"]
        sample = data.loaded(rows)

        def posterior(change: Any) -> Moments:
            with progress.hidden():
                return Moments.joined(
                    [queries.posterior(change(prior), data.take(own), stream) for prior, own in unseen]
                )

        if (
            not data.kinds.is_discrete.all()
            and (noisy := (reals := sample.tilt().continuous).seen & ~reals.exact).any()
        ):
            plain = posterior(lambda prior: prior).of_columns(data.kinds.is_continuous, data.kinds)
            share = outlier_share(residual_squares(reals, plain)[noisy])
            self.model.safeguards_ = replace(self.safeguards, outlier_share=float(share))
        return self._assessment(
            sample,
            posterior(self.safeguards.with_outliers),
            None if unmeasured is None else unmeasured[rows],
            self.safeguards,
        )

    def _assessment(
        self, data: Observations, posterior: Moments, unmeasured: Array | None, safeguards: Safeguards
    ) -> Assessment:
        values, kinds = data.values.astype(np.float64), data.kinds
        blank = np.isnan(values)
        if unmeasured is not None:
            values[unmeasured] = np.nan
        posterior = safeguards.applied(posterior, data)
        losses = data.channel.losses(values, kinds, posterior)
        unhelped = _unhelped(losses) | safeguards.harmed
        kept = (
            data.channel.losses(values, kinds, as_observed(posterior, data, unhelped & ~blank))
            if unhelped.any()
            else losses
        )
        error = RemainingError.of_rows(kept, kinds)
        doubts = np.where(kinds.is_binary, 0.5 - np.abs(posterior.mean - 0.5), np.asarray(posterior.variance))
        filled = blank & (kinds.is_continuous == (error is not None and error.kind is Kind.CONTINUOUS))
        if not self.model.prior_.has_exact_posterior:
            bits = posterior.mean.clip(_RESOLVED, 1 - _RESOLVED)
            posterior = replace(posterior, mean=np.where(kinds.is_binary, bits, posterior.mean))
        contradiction = data.channel.contradiction(values, kinds, posterior)
        return Assessment(
            error,
            contradiction,
            replace(safeguards, harmed=unhelped),
            float(doubts[filled].mean()) if filled.any() else None,
        )


def _unhelped(losses: Losses) -> Array:
    """Columns that are plainly made worse and, if the table as a whole still is, all that aren't plainly helped.

    Picking columns that only seem to be helped would pick their luck, and flatter the estimate of the error.
    """
    harm = np.nan_to_num(losses.after - losses.before)
    columns = _standard_scores(harm)
    plainly = (columns > 3) & (len(harm) > 5)
    return plainly | ((columns > -2.5) & harm.any(axis=0) & (_standard_scores(harm[:, ~plainly].sum(axis=1)) > 1.5))


def _standard_scores(values: Array) -> Array:
    """Of each column's sum."""
    values = values / (np.abs(values).max(axis=0) + 1e-300)
    return values.sum(axis=0) / (np.linalg.norm(values - values.mean(axis=0), axis=0) + 1e-9)


def _keys(values: Array) -> Array:
    """A 64-bit hash of each row, the same for any type of number and any NaN."""
    words = (np.nan_to_num(np.asarray(values, np.float64), nan=-1e300) + 0.0).view(np.uint64)
    return ((words ^ (words >> np.uint64(32))) * (Stream(0).keys(words.shape[1]) | np.uint64(1))).sum(
        axis=1, dtype=np.uint64
    )
