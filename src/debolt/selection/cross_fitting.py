"""Denoising rows so that the result can be trusted.

A row is denoised by a prior that never saw it. That keeps its own noise out, and makes the estimate of the error
that remains, and the check of the noise, honest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import joblib
import numpy as np

from debolt.core import queries
from debolt.core.moments import Moments
from debolt.core.observations import Observations
from debolt.core.prior import Prior
from debolt.priors.estimator import PriorEstimator
from debolt.priors.learning import screening
from debolt.priors.safeguards import FarTail, Safeguards, as_observed
from debolt.priors.tails import outlier_evidence, outlier_share, residual_squares
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.randomness import row_hashes
from debolt.selection.assessment import Assessment, assess
from debolt.selection.fitting import RowFit
from debolt.selection.remaining_error import RemainingError

_MAX_CELLS = 1_000_000  # They measure an error to a fraction of a percent, and fit in memory at once.
_ROWS_A_PARAMETER = 100  # With more rows than this for each of a column's parameters, one row's noise moves nothing.
_FINGERPRINT_DIGITS = 15  # hexadecimal ones, which an int64 holds
_MIN_FOLDS = 3  # An error's range needs three rows.


@dataclass(frozen=True)
class FoldPriors:
    """The priors that were fitted without each fold, and the fold of each training row.

    Attributes
    ----------
    priors : list of Prior
    keys : array
        The training rows' hashes, rising. A row is then known again in any batch.
    folds : array
        The fold of each of those.
    """

    priors: list[Prior]
    keys: Array
    folds: Array

    def fold_of(self, values: Array) -> Array:
        """Give each row's fold, or −1 if it wasn't a training row."""
        keys = _keys(values)
        nearest = np.searchsorted(self.keys[:-1], keys)
        return np.where(self.keys[nearest] == keys, self.folds[nearest], -1)


def cross_fit(fit: RowFit, unmeasured: Array | None) -> tuple[Assessment, FoldPriors | None]:
    """Assess the training rows, and give the model its safeguards.

    Each fold's prior is kept too, if the rows are so few that one of them can move the model.
    """
    model = fit.model
    folds = fit.folds
    model.safeguards_ = replace(_safeguards_of(model), far_tail=FarTail.of(folds.data))
    if model.unseen_rows is not None:
        return _learn_safeguards(model, [(model.running_prior, model.unseen_rows)], folds.data, unmeasured), None
    if folds.count < _MIN_FOLDS:
        return _learn_safeguards(model, [], folds.data, unmeasured), None

    has_every_row = len(folds.rows) == len(folds.data)
    n_parameters = model.parameters_per_column if has_every_row else 0
    if fit.stacking is not None:  # It learnt from the folds' rows alone, however many others there are.
        n_parameters = max(n_parameters, fit.stacking.parameters_per_noisy_column)
    keeps_priors = folds.originals.sum() < _ROWS_A_PARAMETER * n_parameters
    with progress.hidden():
        priors = [fit.prior_without(fold) for fold in range(folds.count if keeps_priors else folds.scored)]
    held_out = [(prior, folds.held_out(fold)) for fold, prior in enumerate(priors)]
    assessment = _learn_safeguards(model, held_out, folds.data, unmeasured)
    if not keeps_priors:
        return assessment, None
    keys, first = np.unique(_keys(folds.data.loaded(folds.rows).values), return_index=True)
    return assessment, FoldPriors(priors, keys, folds.of_row[first])


@dataclass(frozen=True)
class RowDenoiser:
    """A fitted estimator, with any priors that were fitted without each fold of its rows."""

    model: PriorEstimator
    fold_priors: FoldPriors | None = None

    def assess(self, data: Observations, unmeasured: Array | None) -> Assessment:
        """Assess rows, or evenly spaced ones if they are many. Training rows keep the verdict of their folds."""
        if not data.channel.is_noise:
            return Assessment(None, None)
        rows = np.arange(0, len(data), -(-len(data) * data.shape[1] // _MAX_CELLS))
        sample = data.loaded(rows)
        with progress.hidden():
            posterior = Moments.joined([moments for _, moments in self._posteriors(sample, with_variance=True)])
        safeguards = _safeguards_of(self.model)
        safeguards = replace(safeguards, far_tail=safeguards.far_tail or FarTail.of(data))
        unmeasured = None if unmeasured is None else unmeasured[rows]
        assessment = assess(sample, posterior, unmeasured, safeguards, self.model.prior_.has_exact_posterior)
        stored = safeguards.training_error
        if stored is None or stored.fingerprint != _stored_fingerprint(data):
            return assessment
        return Assessment(RemainingError.from_stored(stored), None, safeguards, assessment.blanks)

    def posteriors(
        self, data: Observations, with_variance: bool, safeguards: Safeguards | None, unmeasured: Array | None
    ) -> Iterator[tuple[slice, Moments]]:
        """Yield each batch's rows and their moments, under these `safeguards` or else the model's own."""
        safeguards = safeguards or _safeguards_of(self.model)
        for rows, posterior in self._posteriors(data, with_variance):
            batch = data.loaded(rows)
            posterior = safeguards.applied(posterior, batch)
            if unmeasured is not None:
                posterior = as_observed(posterior, batch, unmeasured[rows])
            yield rows, posterior

    def _posteriors(self, data: Observations, with_variance: bool) -> Iterator[tuple[slice, Moments]]:
        with_outliers = _safeguards_of(self.model).with_outliers
        stream = self.model.stream["denoise"]
        if self.fold_priors is None:
            yield from queries.posteriors(with_outliers(self.model.running_prior), data, stream, with_variance)
            return
        # The model's own prior comes last, so that it is that of fold −1.
        priors = [with_outliers(prior) for prior in (*self.fold_priors.priors, self.model.running_prior)]
        for part in blocks(len(data), _MAX_CELLS // data.shape[1]):
            block = data.loaded(part)
            folds = self.fold_priors.fold_of(block.values)
            by_fold = []
            with progress.hidden():
                for fold in np.unique(folds):
                    by_fold.append(queries.posterior(priors[fold], block.take(folds == fold), stream, with_variance))
            yield part, Moments.joined(by_fold).take(folds.argsort(kind="stable").argsort())


def store_training_error(model: PriorEstimator, assessment: Assessment, data: Observations) -> None:
    """Let a model that is saved and loaded still give the error of its own training rows, if the noise fitted them."""
    if assessment.error is not None and assessment.contradiction is None:
        stored = assessment.error.stored(_stored_fingerprint(data))
        model.safeguards_ = replace(_safeguards_of(model), training_error=stored)


def fingerprint(data: Observations) -> int:
    """Give a hash of the rows and their noise."""
    stride = -(-data.values.size // _MAX_CELLS)
    sample = data.loaded(slice(0, None, stride))
    digest = joblib.hash((len(data), sample.counts, np.asarray(sample.tilt().contents(), float, order="C")))
    return int(digest[:_FINGERPRINT_DIGITS], 16)


def _stored_fingerprint(data: Observations) -> int:
    """Hash the rows as they are learnt from, so that a model file can't confirm a guess at an outlier."""
    return fingerprint(screening.winsorised(data))


def _safeguards_of(model: PriorEstimator) -> Safeguards:
    return model.safeguards_ or Safeguards(np.zeros(len(model.schema_), bool))


def _learn_safeguards(
    model: PriorEstimator, held_out: list[tuple[Prior, Array]], data: Observations, unmeasured: Array | None
) -> Assessment:
    """Set the model's safeguards, from priors that each come with rows which it never saw."""
    max_rows = _MAX_CELLS // data.shape[1] // max(len(held_out), 1) + 1
    held_out = [(prior, rows[:max_rows]) for prior, rows in held_out if len(rows)]
    if not held_out:
        return Assessment(None, data.channel.contradiction(data.loaded().values, data.kinds, None))
    all_rows = np.concatenate([rows for _, rows in held_out])
    sample = data.loaded(all_rows)
    stream = model.stream["assess"]

    def posterior(change: Callable[[Prior], Prior]) -> Moments:
        with progress.hidden():
            return Moments.joined(
                [queries.posterior(change(prior), data.take(rows), stream) for prior, rows in held_out]
            )

    safeguards = _safeguards_of(model)
    if data.kinds.is_continuous.any():
        tilt = sample.tilt().continuous
        is_noisy = tilt.seen & ~tilt.exact
        if is_noisy.any():
            plain = posterior(lambda prior: prior).of_columns(data.kinds.is_continuous, data.kinds)
            evidence = outlier_evidence(residual_squares(tilt, plain), tilt, plain)
            safeguards = replace(safeguards, outlier_share=float(outlier_share(evidence[is_noisy])))
    unmeasured = None if unmeasured is None else unmeasured[all_rows]
    is_exact = model.prior_.has_exact_posterior
    assessment = assess(sample, posterior(safeguards.with_outliers), unmeasured, safeguards, is_exact)
    model.safeguards_ = assessment.safeguards
    return assessment


def _keys(values: Array) -> Array:
    """Give a key by which each row is known again."""
    return row_hashes(values + 0.0)  # Adding zero turns −0.0 into 0.0.
