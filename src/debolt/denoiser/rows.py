"""Denoising rows so that the result can be trusted.

A row is denoised by a prior that never saw it. That keeps its own noise out, and makes the estimate of the error
that remains, and the check of the noise, honest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from debolt import batches, progress
from debolt.analysis.remaining_error import RemainingError
from debolt.arrays import Array, blocks
from debolt.channels.base import Losses
from debolt.columns import Kind, woven
from debolt.denoiser.choice import name_of
from debolt.denoiser.pooling import Pooling
from debolt.observations import Observations
from debolt.priors.pooled import Pooled
from debolt.priors.tails import HeavyTailed, outlier_share, residual_squares
from debolt.randomness import Stream
from debolt.tilt import Moments
from debolt.training import mixtures
from debolt.training.folds import Folds

_MOST_CELLS = 1_000_000
_ROWS_A_PARAMETER = 100  # With more rows than this for each of a column's parameters, one row's noise moves nothing.
_FEW_CELLS = 20
_USUAL_OUTLIERS = 1e-4
_RESOLVED = 0.02  # A sampled probability that is nearer than this to 0 or 1 is mostly luck.


@dataclass(frozen=True)
class Assessment:
    """contradiction: why the noise can't be right, if it can't. unhelped: the columns that the model would make worse.

    blanks: the mean posterior variance of the blanks, or their probability of being wrong.
    """

    error: RemainingError | None
    contradiction: str | None
    unhelped: Array
    blanks: float | None = None


class RowDenoiser:
    """A fitted estimator, with the priors that were fitted without each fold of its rows."""

    def __init__(self, model: Any) -> None:
        self.model, self._outliers = model, _USUAL_OUTLIERS
        self._priors: list[Any] = []
        self._keys, self._folds = np.zeros(0, np.uint64), np.zeros(0, int)

    def cross_fit(
        self, folds: Folds, priors: list[Any], pooling: Pooling | None, unmeasured: Array | None
    ) -> Assessment:
        """Of the training rows. `priors` are those of the first folds, if they are at hand."""
        data, model = folds.data, self.model
        if hasattr(model, "held_out_"):  # A machine is too slow to fit again, and has kept some rows aside.
            return self._learn_tails([(model.running_prior, model.held_out_)], data, unmeasured)
        if folds.count < 3:
            return self._learn_tails([], data, unmeasured)
        parameters = len(model.prior_.weights) * (10 + np.sum(data.states == 0))
        few = len(folds.rows) == len(data) and folds.originals.sum() < _ROWS_A_PARAMETER * parameters
        # A column's mean and variance are all that its own value can move, and it should: that is Bayes' rule.
        few &= data.states.any() or name_of(model) != "independent"
        student = clone(model)
        if "n_components" in student.get_params():
            student.set_params(n_components=min(len(model.weights_), len(folds.rows) // 2))
        fitted = []
        with progress.hidden():
            for fold in range(folds.count if few else folds.scored):
                training = folds.training(fold).loaded()
                if fold < len(priors):
                    prior: Any = mixtures.finished(priors[fold], training, len(model.weights_), model.stream["folds"])
                else:
                    prior = student.learn(training, model.stream["folds"], None)
                prior = Pooled(prior, pool) if pooling and (pool := pooling.without(fold)) else prior
                fitted.append(prior if model.fences_ is None else HeavyTailed(prior, training.fences()))
        if few:
            self._keys, first = np.unique(_keys(data.values), return_index=True)
            self._priors, self._folds = fitted, folds.of_row[first]
        return self._learn_tails([(prior, folds.held_out(at)) for at, prior in enumerate(fitted)], data, unmeasured)

    def assess(self, data: Observations, unmeasured: Array | None) -> Assessment:
        """Of other rows."""
        rows = np.arange(0, len(data), -(-len(data) * data.shape[1] // _MOST_CELLS))
        sample = data.loaded(rows)
        with progress.hidden():
            posterior = Moments.joined([moments for _, moments in self.posteriors(sample, True, None, None)])
        return self._assessment(sample, posterior, None if unmeasured is None else unmeasured[rows])

    def posteriors(
        self, data: Observations, spread: bool, unhelped: Array | None, unmeasured: Array | None
    ) -> Iterator[tuple[slice, Moments]]:
        """Cells of `unhelped` columns, and `unmeasured` cells, stay as they were seen."""
        tail = _far_tail(data)
        for part, moments in self._by_fold(data, spread):
            kept = tail[part] | (False if unhelped is None else unhelped)
            kept |= False if unmeasured is None else unmeasured[part]
            yield part, _as_seen(moments, data.loaded(part), kept) if kept.any() else moments

    def _by_fold(self, data: Observations, spread: bool) -> Iterator[tuple[slice, Moments]]:
        stream, whole = self.model.stream["denoise"], self._with_outliers(self.model.running_prior)
        if not self._priors:
            yield from batches.posteriors(whole, data, stream, spread)
            return
        for part in blocks(len(data), _MOST_CELLS // data.shape[1]):
            block = data.loaded(part)
            keys = _keys(block.values)
            nearest = np.searchsorted(self._keys[:-1], keys)
            folds = np.where(self._keys[nearest] == keys, self._folds[nearest], -1)
            priors = [*map(self._with_outliers, self._priors), whole]
            with progress.hidden():
                parts = [
                    batches.posterior(priors[at], block.take(folds == at), stream[at + 1], spread)
                    for at in np.unique(folds)
                ]
            yield part, Moments.joined(parts).take(folds.argsort(kind="stable").argsort())

    def _with_outliers(self, prior: Any) -> Any:
        if prior.states.all():
            return prior
        tailed = prior if isinstance(prior, HeavyTailed) else HeavyTailed(prior, None)
        return replace(tailed, outliers=self._outliers)

    def _learn_tails(self, unseen: list[tuple[Any, Array]], data: Observations, unmeasured: Array | None) -> Assessment:
        """From priors, each with rows that it never saw."""
        unseen = [
            (prior, rows[: _MOST_CELLS // data.shape[1] // len(unseen) + 1]) for prior, rows in unseen if len(rows)
        ]
        if not unseen:
            return Assessment(
                None, data.channel.contradiction(data.loaded().values, data.states, None), data.states < 0
            )
        rows, stream = np.concatenate([own for _, own in unseen]), self.model.stream["assess"]
        sample = data.loaded(rows)

        def posterior(change: Any) -> Moments:
            with progress.hidden():
                return Moments.joined(
                    [batches.posterior(change(prior), data.take(own), stream) for prior, own in unseen]
                )

        if not data.states.all() and (noisy := (reals := sample.tilt().reals).seen & ~reals.exact).any():
            plain = posterior(lambda prior: prior).of_columns(data.states == 0, data.states)
            self._outliers = outlier_share(residual_squares(reals, plain)[noisy])
        return self._assessment(
            sample, posterior(self._with_outliers), None if unmeasured is None else unmeasured[rows]
        )

    def _assessment(self, data: Observations, posterior: Moments, unmeasured: Array | None) -> Assessment:
        values, states = data.values.astype(np.float64), data.states
        blank = np.isnan(values)
        if unmeasured is not None:
            values[unmeasured] = np.nan
        if (tail := _far_tail(data)).any():
            posterior = _as_seen(posterior, data, tail)
        losses = data.channel.losses(values, states, posterior)
        unhelped = _unhelped(losses)
        kept = (
            data.channel.losses(values, states, _as_seen(posterior, data, unhelped & ~blank))
            if unhelped.any()
            else losses
        )
        error = RemainingError.of_rows(kept, states)
        doubts = np.where(states == 2, 0.5 - np.abs(posterior.mean - 0.5), np.asarray(posterior.variance))
        filled = blank & ((states == 0) == (error is not None and error.kind is Kind.REALS))
        if self.model.prior_.name == "boltzmann":
            bits = posterior.mean.clip(_RESOLVED, 1 - _RESOLVED)
            posterior = replace(posterior, mean=np.where(states == 2, bits, posterior.mean))
        contradiction = data.channel.contradiction(values, states, posterior)
        return Assessment(error, contradiction, unhelped, float(doubts[filled].mean()) if filled.any() else None)


def _far_tail(data: Observations) -> Array:
    """Cells with the largest error bars that are still far from the rest, as a catalogue's brightest sources are.

    They are too few to learn from, and hold so much of the noise that shrinking them wrongly undoes all other gains.
    """
    if (data.channel.axes < 2 and not data.channel.is_approximated) or data.states.all():
        return np.broadcast_to(False, data.shape)
    tail = np.zeros(data.shape, bool)
    for part in blocks(len(data), _MOST_CELLS // data.shape[1]):
        reals = data.tilt(part).reals
        variances = np.ma.masked_where(~reals.seen, np.broadcast_to(reals.cell_variance, reals.seen.shape))
        gaps = reals.observed - np.ma.median(np.ma.masked_where(~reals.seen, reals.observed), axis=0)
        least = np.maximum(np.sort(variances.filled(0), axis=0)[-_FEW_CELLS:][0], 10 * np.ma.median(variances, axis=0))
        tail[part, data.states == 0] = ((variances > least) & (gaps**2 > 20 * variances)).filled(False)
    return tail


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


def _as_seen(moments: Moments, data: Observations, kept: Array) -> Moments:
    """With the posterior of a flat prior in these cells."""
    tilt, mean, states = data.tilt(), moments.mean.astype(np.float64), data.states
    kept = kept & (data.values == data.values)
    flat = woven({kind: np.stack(factor.alone) for kind, factor in tilt.factors.items()}, states)
    mean[kept] = flat[0][kept]
    variance = None if moments.variance is None else np.where(kept, flat[1], moments.variance)
    if moments.probabilities is None:
        return Moments(mean, variance)
    weights = tilt.factors[Kind.CATEGORIES].weights
    alone = weights / weights.sum(axis=2, keepdims=True)
    return Moments(mean, variance, np.where(kept[:, states > 2, None], alone, moments.probabilities))


def _keys(values: Array) -> Array:
    """A 64-bit hash of each row, the same for any type of number and any NaN."""
    words = (np.nan_to_num(np.asarray(values, np.float64), nan=-1e300) + 0.0).view(np.uint64)
    return ((words ^ (words >> np.uint64(32))) * (Stream(0).keys(words.shape[1]) | np.uint64(1))).sum(
        axis=1, dtype=np.uint64
    )
