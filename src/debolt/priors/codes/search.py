"""Finding the code under which a prior has the least to learn."""

import numpy as np
from scipy.special import xlogy

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.observations import Observations
from debolt.priors.codes.recoded import Levels, OneHot
from debolt.priors.mixture.initialisation import some_rows
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_MOST_BITS = 4096
_MOST_CELLS = 5e7
_STRONG = 20.0  # Nats of evidence, beyond those that picking a pair of columns takes.
_FEWEST_COVERED = 0.4  # of the rows. Rare bits, such as pixels on opposite edges, avoid each other for many reasons.
_FEWEST_COVERED_APART = 0.75  # by bits that aren't side by side. A digit's top and bottom pixels cover half.
_MOST_LEVELS = 8
_LEVEL_STEPS = 60
_LEVEL_COST = 1e-3  # The nats a cell that one more level must gain, since each slows the sampler.


def exclusive_bits(data: Observations, stream: Stream) -> OneHot | None:
    """Groups of exact bits that are never on together, where luck can't explain that."""
    if data.channel.is_noise or data.code or not data.kinds.is_binary.all() or not 2 < data.shape[1] <= _MOST_BITS:
        return None
    rows = some_rows(data.repeated(10**6, stream), _MOST_CELLS, stream).loaded().values.astype(np.float32)
    if (rows % 1 > 0).any():
        return None
    ones, seen = np.nan_to_num(rows), (rows == rows).astype(np.float32)
    shares, apart = (ones.sum(axis=0) / seen.sum(axis=0).clip(1)).astype(np.float64), ones.T @ ones == 0
    bar, groups, left = _STRONG + 2 * np.log(len(shares)), [], shares < 1

    def is_whole(group: list[int]) -> bool:
        return bool((rows[:, group].sum(axis=1) != 0).all())

    def evidence(group: list[int]) -> float:
        """What one category gains over independent bits."""
        own, none = shares[group], max(1 - shares[group].sum(), 0)
        return float(seen[:, group].min(axis=1).sum() * (xlogy(none, none) - xlogy(1 - own, 1 - own).sum()))

    def take(group: list[int], covered: float) -> None:
        if 1 < len(group) < MAX_CATEGORIES and shares[group].sum() > covered and evidence(group) > bar:
            groups.append(group)
            left[group] = False

    # Bits of different categories may exclude each other too. Those that were written side by side belong together.
    start = 0
    while start < len(shares):
        run = [start]
        while (later := run[-1] + 1) < len(shares) and apart[later, run].all():
            run.append(later)
        if is_whole(run) or len(run) > 2:
            take(run, _FEWEST_COVERED)
        start = start + 1 if left[start] or shares[start] == 1 else run[-1] + 1
    for first in np.argsort(-shares, kind="stable").tolist():
        group = [first]
        for other in sorted(np.flatnonzero(apart[first] & left & left[first]), key=lambda at: -shares[at]):
            # A rare bit joins on its own evidence: the rows in which it would have met the others.
            if (
                apart[other, group].all()
                and len(rows) * shares[other] * -np.log1p(-min(shares[group].sum(), 0.999)) > bar
            ):
                group.append(other)
        take(group, _FEWEST_COVERED_APART)
    if not groups:
        return None
    groups.sort(key=lambda group: len(group) + (not is_whole(group)) > 2)
    member = np.full(len(shares), -1)
    for number, group in enumerate(groups):
        member[group] = number
    optional = np.array([not is_whole(group) for group in groups], np.uint8)
    return OneHot(member, optional, np.array([1 / (len(rows) + 2) / len(groups)]))


def levels(data: Observations, stream: Stream) -> Levels | None:
    """Levels that all the columns share, if the noise is wide enough for a few to do. They are evenly spaced.

    Points that are about a noise's standard deviation apart can't be told from a continuum.
    """
    if data.kinds.is_discrete.any() or data.channel.is_approximated:
        return None
    tilt = some_rows(data.repeated(10**6, stream), 4e5, stream).tilt().continuous
    values, noise = tilt.observed[tilt.seen], tilt.cell_variance[tilt.seen]
    if tilt.variance.ndim == 3 or not len(noise) or not 0 < noise.max() < 4 * noise.min():
        return None
    spread, (low, high) = np.sqrt(noise.mean()), np.quantile(values, [0.001, 0.999])
    if high - low > 1.3 * _MOST_LEVELS * spread + 5 * spread:
        return None
    counts, edges = np.histogram(values, 200, (low - spread, high + spread))
    centres = (edges[1:] + edges[:-1]) / 2
    best = max((_fit(centres, counts, ends, spread) for ends in _ends(low, high, spread)), key=lambda own: own[0])
    means = best[1]
    return Levels(np.tile(means, (data.shape[1], 1)), np.full((data.shape[1], len(means)), (spread / 20) ** 2))


def _ends(low: float, high: float, spread: float) -> list[tuple[float, float]]:
    margins = spread * np.arange(0, 3.3, 0.1)
    return [(low + below, max(high - above, low + below + spread)) for below in margins for above in margins[::2]]


def _points(ends: tuple[float, float], spread: float) -> Array:
    return np.linspace(*ends, int(np.clip(np.ceil((ends[1] - ends[0]) / (1.3 * spread)) + 1, 3, _MOST_LEVELS + 1)))


def _fit(centres: Array, counts: Array, ends: tuple[float, float], spread: float) -> tuple[float, Array]:
    """A histogram's log-likelihood under the best shares for levels with these ends, and the levels."""
    points = _points(ends, spread)
    weights = np.exp(-np.square((centres[:, None] - points) / spread) / 2) + 1e-30
    shares = np.full(weights.shape[1], 1 / weights.shape[1])
    for _ in range(_LEVEL_STEPS):
        shares *= (counts / (weights @ shares)) @ weights / counts.sum()
    return float(counts @ np.log(weights @ shares) / counts.sum() - _LEVEL_COST * len(points)), points
