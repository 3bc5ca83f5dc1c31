"""Judging a stage of training, by its scores beside those of the start and of the best stage so far.

The thresholds trade a false alarm, which throws away a stage's work, against going on with a damaged prior.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from debolt.runtime.arrays import Array

Verdict = Literal["start", "seen", "best", "level", "overfitted", "unstable", "diverged"]

_PROBABLY = 1.5  # standard errors
_SURELY = 2.5  # standard errors
_OVERFITTED_SHARE = 0.1  # of the held-out gain so far. A smaller loss isn't worth more regularisation.
_UNSTABLE_SHARE = 0.3  # of the training gain so far. A high rate alone costs less, which comes back as it falls.
_GAP_GROWTH = 2  # A score is about quadratic in the weights, so the gap grows twice as fast as they do.
_RIVAL_SHARE = 0.75  # of a stage's training gain, which its held-out loss must pass if nothing has been gained yet.


@dataclass(frozen=True)
class Score:
    """How well a learner's prior suits some rows, in the learner's own measure. Higher is better.

    Attributes
    ----------
    rows : array of shape (rows,)
    standard_error : float
        The Monte Carlo error of their mean, which all the rows share.
    divergence_margin : float
        How far below this the mean may fall in ordinary training. A greater fall is divergence.
    penalty : float
        The learner's regularisation, in nats a row at a factor of 1. With zero, `regularisation_factor` isn't used.
    """

    rows: Array
    standard_error: float
    divergence_margin: float
    penalty: float = 0.0


@dataclass(frozen=True)
class Stage:
    """Where a stage of training ended.

    Attributes
    ----------
    state : dict of arrays
        The learner's snapshot. It is empty if the stage blew up.
    score : Score
        Of held-out rows, and then of as many training rows.
    """

    state: dict[str, Array]
    score: Score

    @property
    def held_out(self) -> Array:
        """The scores of the held-out rows."""
        return np.split(self.score.rows, 2)[0]

    @property
    def training(self) -> Array:
        """The scores of the training rows."""
        return np.split(self.score.rows, 2)[1]

    @property
    def error(self) -> float:
        """The Monte Carlo error that the scores share."""
        return self.score.standard_error


@dataclass(frozen=True)
class _Gap:
    """The mean by which the same rows' scores are higher at one stage than at another, and its sampling error."""

    mean: float
    error: float

    @classmethod
    def between(cls, higher: Array, lower: Array) -> "_Gap":
        gaps = higher - lower
        return cls(gaps.mean(), gaps.std() / np.sqrt(len(gaps)))


def judge(stage: Stage, first: Stage, best: Stage, is_last: bool) -> Verdict:
    """Say how a stage went, given the start of training and its best stage so far."""
    if _has_diverged(stage, first):
        return "diverged"
    held_out_loss = _Gap.between(best.held_out, stage.held_out)
    training_loss = _Gap.between(best.training, stage.training)
    if _has_overfitted(held_out_loss, training_loss, held_out_gain=np.mean(best.held_out - first.held_out)):
        return "overfitted"

    # An error that has leapt is a sign of a false mode, and mustn't excuse the loss.
    if held_out_loss.mean > 0 and stage.error > 10 * best.error + 1:
        return "unstable"

    # The best stage was picked partly for its sampling error on these few rows, so a loss within that is none.
    total_loss = held_out_loss.mean + training_loss.mean
    sampling_error = np.hypot(held_out_loss.error, training_loss.error)
    is_surely_worse = training_loss.mean > 0 and total_loss > _SURELY * sampling_error
    monte_carlo_error = np.hypot(stage.error, best.error)
    if is_last and is_surely_worse and held_out_loss.mean > monte_carlo_error:
        return "unstable"

    if held_out_loss.mean <= _PROBABLY * np.hypot(held_out_loss.error, monte_carlo_error):
        # Each stage is marked down by half its error, so that one isn't preferred for being hard to score.
        is_best = held_out_loss.mean + (stage.error - best.error) / 2 < 0
        return "best" if is_best else "level"
    training_gain = np.mean(best.training - first.training)
    if is_surely_worse and training_loss.mean > _UNSTABLE_SHARE * training_gain:
        return "unstable"
    return "level"


def regularisation_factor(stage: Stage, first: Stage, factor: float) -> float:
    """Give the next stage's factor on the penalty, after a stage that was trained under `factor`.

    If all the weights grew a little, training rows would gain just what the L1 penalty grows by. Held-out rows would
    gain that, less the growth in the gap between the two. The factor moves toward making that zero.
    """
    held_out_gain = _Gap.between(stage.held_out, first.held_out)
    training_gain = _Gap.between(stage.training, first.training)
    gap = training_gain.mean - held_out_gain.mean - np.hypot(training_gain.error, held_out_gain.error)
    balancing_factor = _GAP_GROWTH * max(gap, 0) / stage.score.penalty
    # The gap falls steeply as the factor rises, so a whole step would overshoot.
    return float(max(np.sqrt(factor * balancing_factor), factor / 2, 1))


def _has_diverged(stage: Stage, first: Stage) -> bool:
    """Tell whether the training rows score far worse than at the start, or not at all."""
    # Wild parameters inflate a score along with its error. A warm start may have a large error of its own, though.
    excess_error = max(stage.error - 3 * first.error, 0)
    cautious_score = stage.training.mean() - excess_error
    floor = first.training.mean() - first.error - first.score.divergence_margin
    return not cautious_score > floor


def _has_overfitted(held_out_loss: _Gap, training_loss: _Gap, held_out_gain: float) -> bool:
    """Tell whether the training rows gained while the held-out rows lost."""
    if training_loss.mean >= 0:
        return False
    if held_out_gain > held_out_loss.error:
        tolerated_loss = _OVERFITTED_SHARE * held_out_gain
    else:  # Until something has been gained, the loss may be that of a high rate.
        tolerated_loss = -_RIVAL_SHARE * training_loss.mean
    if held_out_loss.mean <= max(_PROBABLY * held_out_loss.error, tolerated_loss):
        return False
    sampling_error = np.hypot(held_out_loss.error, training_loss.error)
    return bool(held_out_loss.mean - training_loss.mean > _SURELY * sampling_error)
