"""The noise that a model's samples have and clean rows lack, which is the distortion to denoise the model under."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from debolt.channels import ByColumn, Channel, Flip, Gaussian, observe
from debolt.core.kinds import ColumnKinds
from debolt.priors.mixture.initialisation import gaussian_start
from debolt.runtime.arrays import Array
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream

_LEAST_SHARE = 0.005  # of the samples' variance on an axis, so that the noise has a density
_GROUPS = 8  # of rows, whose spread gives standard errors
_MOST_LINKS = 1500  # The columns, or states, against which each column's covariances are compared.
_ASYMMETRY = 0.15  # About how far unequal flips can mislead an estimate from a bit's share alone.


@dataclass(frozen=True)
class Covariances:
    """Of the noise, and of what is left of the samples without it. largest_share: the noise's, on any axis."""

    noise: Array
    clean: Array
    largest_share: float


def excess_covariance(samples: Array, rows: Array, stream: Stream) -> Covariances:
    """The two covariances are diagonalised together. On each axis the noise is the samples' excess, or nothing."""
    of_samples, of_rows = (_covariance(own, stream) for own in (samples, rows))
    shares, axes = eigh(of_rows, of_samples)
    loading, noise = matmul(of_samples, axes), np.clip(1 - shares, _LEAST_SHARE, 1 - 1e-9)
    excess = matmul(loading * noise, loading.T)
    return Covariances(excess, of_samples - excess, float(noise.max()))


def excess_by_column(samples: Array, rows: Array, kinds: ColumnKinds) -> Channel:
    """A level for each real, and flip rates for each other column."""
    channels: dict[tuple[int, ...], Channel] = {}
    if (reals := kinds.is_continuous).any():
        levels = np.sqrt(np.maximum(samples[:, reals].var(axis=0) - rows[:, reals].var(axis=0, ddof=1), 0))
        channels[tuple(np.flatnonzero(reals).tolist())] = Gaussian(levels)
    if kinds.is_discrete.any():
        rates = _flip_rates(samples[:, ~reals], rows[:, ~reals], kinds[~reals])
        channels[tuple(np.flatnonzero(~reals).tolist())] = Flip(*rates)
    return ByColumn(channels) if len(channels) > 1 else next(iter(channels.values()))


def _covariance(rows: Array, stream: Stream) -> Array:
    """That which new rows would have."""
    whitening = gaussian_start(observe(rows, None, ColumnKinds.all_continuous(rows.shape[1])), True, stream).whitening
    loading = whitening.scales[:, None] * whitening.axes * whitening.units
    return matmul(loading.T, loading)


def _flip_rates(samples: Array, rows: Array, kinds: ColumnKinds) -> tuple[Array, Array]:
    """Flips shrink a column's covariances with the others, and its shares' distance from even, by one factor."""
    owners = np.repeat(np.arange(len(kinds)), np.where(kinds.is_binary, 1, kinds.n_categories))
    values = np.concatenate([[1] if size == 2 else np.arange(size) for size in kinds.n_categories])
    seen, clean = (
        (own[:, owners] == values) - (1 / kinds.n_categories[owners]).astype(np.float32) for own in (samples, rows)
    )
    shares, links = seen.mean(axis=0, dtype=np.float64), slice(None, None, -(-len(owners) // _MOST_LINKS))
    seen -= shares
    others = owners[:, None] != owners[links]
    covariance = matmul(seen.T, seen[:, links]) / len(seen)
    centred, groups = clean - clean.mean(axis=0), np.array_split(np.arange(len(clean)), min(_GROUPS, len(clean)))
    covariances = np.array([centred[own].T @ centred[own, links] * others / len(own) for own in groups])
    means, count = np.array([clean[own].mean(axis=0) for own in groups]), len(groups)

    def slopes(wanted: Array, given: Array, rough: Array) -> tuple[Array, Array]:
        """Each column's, of the samples' moments on the rows', with its variance.

        Squares are taken between groups, since the luck of a few rows would add to them within one.
        """
        rest = (given.sum(axis=0) - given) / (count - 1)
        products, squares = (
            np.array([np.bincount(owners, own) for own in (given * b).sum(axis=2)]) for b in (wanted, rest)
        )
        size = squares.mean(axis=0).clip(1e-12)
        luck = (products - 2 * rough * squares).var(axis=0, ddof=1) / count + 1 / len(clean) ** 3
        return products.mean(axis=0) / size, luck / size**2 + 1 / len(seen) / size / 16

    # A column's covariances rest on its rarer values. Where those are few, the groups can't show their own luck.
    kept, few = np.ones(len(kinds)), 0.25 / (np.bincount(owners, np.square(centred).sum(axis=0)) + 1e-9)
    for _ in range(8):
        by_shares, doubt = slopes(shares[:, None], means[:, :, None], kept)
        doubt += _ASYMMETRY**2 * kinds.is_binary
        by_links, own = slopes(covariance, covariances * kept[owners[links]].astype(np.float32), kept)
        own += few
        both = _pooled((by_links / own + by_shares / doubt) / (1 / own + 1 / doubt), 1 / (1 / own + 1 / doubt))
        kept = np.sqrt(kept * both.clip(0.1, 1))
    total, bits = 1 - kept, kinds.is_binary
    up, ones = total * (kinds.n_categories - 1) / kinds.n_categories, bits[owners]
    if bits.any():
        kept, share = kept[bits], means.mean(axis=0)[ones] + 0.5
        error = kept**2 * (share * (1 - share) + 1 / len(clean)) / len(clean) + 0.25 / len(seen)
        up[bits] = _pooled(shares[ones] + 0.5 - kept * share, error).clip(0, 0.9)
    return up, np.where(bits, (total - up).clip(0), up)


def _pooled(values: Array, variances: Array) -> Array:
    """Each drawn toward their mean, as far as luck explains how they differ (DerSimonian and Laird)."""
    weights = 1 / variances
    excess = weights @ np.square(values - np.average(values, weights=weights)) - (len(values) - 1)
    spread = max(excess, 0) / (weights.sum() - weights @ weights / weights.sum() + 1e-300)
    mean = np.average(values, weights=1 / (variances + spread))
    return mean + (values - mean) * spread / (spread + variances)
