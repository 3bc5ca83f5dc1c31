"""How much error is left after denoising, estimated from the noisy data and not from the model's confidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Channel, Flip, Gaussian
from debolt.tilt import GaussianTilt

_MOST_CELLS = 2_000_000
_FOLDS = 5
_FEW_CELLS = 50_000  # Up to this many, every fifth takes its turn.


@dataclass(frozen=True)
class RemainingError:
    """The mean squared error a cell, or the share of wrong bits, over the cells that weren't blank.

    before: the noise's own. low, high: two standard errors either side, and any doubt about the noise level.
    """

    value: float
    standard_error: float
    before: float
    binary: bool
    level_doubt: float = 0.0

    @property
    def low(self) -> float:
        return max(self.value - 2 * self.standard_error - self.level_doubt, 0.0)

    @property
    def high(self) -> float:
        return max(self.value, 0.0) + 2 * self.standard_error + self.level_doubt

    @classmethod
    def of(cls, losses: Array, cells: float, before: float, binary: bool) -> "RemainingError":
        """From the summed losses of rows or blocks that are about independent, which have `cells` cells in all."""
        spread = losses.std(ddof=1) * np.sqrt(len(losses)) if len(losses) > 1 else np.inf
        return cls(float(losses.sum() / cells), float(spread / cells), before, binary)


def squared_losses(observed: Array, mean: Array, sensitivity: Array, variance: Array | float) -> Array:
    """Stein's unbiased estimate of each cell's squared error. `sensitivity` is variance · ∂mean/∂observed."""
    return np.square(observed - mean) - variance + 2 * sensitivity


def bit_losses(observed: Array, cavity: Array, noise: Flip) -> Array:
    """An unbiased estimate of whether each bit is decided wrongly, as in Weissman and others' DUDE.

    cavity: the clean bit's log-odds given all but its own observed value.
    """
    up, down = noise.rates(observed.shape[-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        given_0, given_1 = cavity + np.log(down / (1 - up)) > 0, cavity + np.log((1 - down) / up) > 0
    is_one = (observed - up) / (1 - up - down)
    return is_one * (down * ~given_0 + (1 - down) * ~given_1) + (1 - is_one) * ((1 - up) * given_0 + up * given_1)


def remaining_error(model: Any, observed: Array, noise: Channel, rows: Array | None = None) -> RemainingError | None:
    """Of `model.denoise` on (rows, columns). `rows` picks those that the model didn't learn from.

    None if there is no noise to measure by. For a posterior mean, ∂mean/∂observed is the posterior variance
    over the noise's whether the model is right or not, so no probe is needed.
    """
    if not isinstance(noise, Flip | Gaussian) or (isinstance(noise, Gaussian) and np.ndim(noise.sigma) > 2):
        return None
    rows = np.arange(len(observed)) if rows is None else rows
    rows = rows[:: -(-len(rows) * observed.shape[1] // _MOST_CELLS)] if len(rows) else rows
    if len(rows) < 2:
        return None
    values = np.asarray(observed[rows], np.float64)
    tilt = noise.tilt(values, rows)
    picked = _for_rows(noise, rows)
    batches = [moments for _, moments in model.posterior_batches(values, picked, spread=not noise.binary)]
    mean = np.concatenate([moments.mean for moments in batches])
    if isinstance(tilt, GaussianTilt):
        seen, variance = tilt.seen, tilt.cell_variance
        losses = squared_losses(values, mean, np.concatenate([moments.variance for moments in batches]), variance)
        before = variance[seen].mean() if seen.any() else 0.0
    else:
        assert isinstance(noise, Flip)
        seen, (up, down) = ~np.isnan(values), noise.rates(values.shape[1])
        if ((up == 0) != (down == 0)).any():  # What a bit seen for certain would have been taken for is unknown.
            return None
        losses = np.where(tilt.exact, 0, bit_losses(values, logit(mean.clip(1e-12, 1 - 1e-12)) - tilt.field, noise))
        before = bit_losses(values, np.zeros_like(values), noise)[seen].mean() if seen.any() else 0.0
    return (
        RemainingError.of(np.where(seen, losses, 0).sum(axis=1), seen.sum(), float(before), noise.binary)
        if before > 0
        else None
    )


def self_taught_error(model: Any, observed: Array, noise: Channel) -> RemainingError | None:
    """For a model fitted to these very rows, which would flatter it: judge it on rows that it didn't see.

    A Boltzmann machine held some out. The other priors are quick, so they are fitted again without a fifth.
    """
    if hasattr(model, "held_out_"):
        return remaining_error(model, observed, noise, model.held_out_)
    if len(observed) < 10 or not isinstance(noise, Flip | Gaussian):
        return None
    student = clone(model)
    if "n_components" in student.get_params():
        student.set_params(n_components=min(len(model.weights_), len(observed) // 2))
    folds, parts = np.random.default_rng(0).permutation(len(observed)) % _FOLDS, []
    for fold in range(_FOLDS if observed.size <= _FEW_CELLS else 1):
        others = np.flatnonzero(folds != fold)
        with progress.hidden():
            student.set_params(noise=_for_rows(noise, others)).fit(observed[others])
        parts.append(remaining_error(student, observed, noise, np.flatnonzero(folds == fold)))
    known = [(part.value, part.standard_error**2 / len(parts), part.before) for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    value, variance, before = np.mean(known, axis=0)
    return RemainingError(value, np.sqrt(variance), before, noise.binary)


def _for_rows(noise: Channel, rows: Array) -> Channel:
    return Gaussian(np.asarray(noise.sigma)[rows]) if isinstance(noise, Gaussian) and noise.belongs_to_rows else noise
