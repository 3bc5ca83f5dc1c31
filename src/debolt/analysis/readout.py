"""The corrected distribution behind counts of noisy bit strings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from debolt import progress
from debolt.arrays import Array
from debolt.channels import Flip
from debolt.estimators.mixture import Mixture
from debolt.estimators.rows import repeats
from debolt.estimators.table import ProbabilityTable
from debolt.priors.table import MOST_LISTED_BITS, all_strings, distinct_rows

_MOST_SHOTS_COMPARED = 50_000
_CHECKED_STRINGS = 10


@dataclass(frozen=True)
class Distribution:
    """strings: (count, bits). probabilities: never negative, and summing to one."""

    strings: Array
    probabilities: Array


def better_prior(strings: Array, shots: Array, noise: Any, seed: int) -> Any:
    """An unfitted table, unless a mixture is clearly better on held-out shots and explains what the shots show.

    A smooth prior can win on likelihood while it misses the very thing being measured, such as a parity.
    """
    table, mixture = (kind(noise=noise, random_state=seed) for kind in (ProbabilityTable, Mixture))
    rows = strings[np.random.default_rng(seed % 2**64).permutation(repeats(shots, len(shots)))[:_MOST_SHOTS_COMPARED]]
    held_out, training = np.split(rows, [len(rows) // 5])
    if len(held_out) < 20 or len(strings) > 100_000:
        return table if len(strings) <= 100_000 else mixture
    with progress.hidden():
        gains = mixture.fit(training).score_samples(held_out) - table.fit(training).score_samples(held_out)
        better = gains.mean() > 3 * gains.std() / np.sqrt(len(gains)) and _explains(mixture, rows, noise)
    return mixture if better else table


def corrected_distribution(model: Any, strings: Array, shots: Array, noise: Any, own: bool) -> Distribution:
    """`own` says that the model was fitted to these very shots. If it wasn't, it is their prior."""
    if own and isinstance(model, ProbabilityTable):
        return _tidied(model.prior_.strings, model.prior_.shares[:-1], shots.sum())
    if own:
        listed = all_strings(strings.shape[1]) if strings.shape[1] <= MOST_LISTED_BITS else None
        if listed is None:
            candidates = np.vstack([strings, model.sample(50_000)])
            listed = candidates[distinct_rows(candidates)[0]]
        probabilities = np.exp(model.score_samples(listed, noise=None))
        if probabilities.sum() > 0.995:
            return _tidied(listed, probabilities, shots.sum())
    rows = strings[repeats(shots, len(shots))]
    draws = model.sample_posterior(rows, max(1, 100_000 // len(rows)), noise=noise).reshape(-1, rows.shape[1])
    first, counts = distinct_rows(draws)
    return _tidied(draws[first], counts / len(draws), shots.sum())


def _explains(model: Any, rows: Array, noise: Any) -> bool:
    """Whether it predicts the commonest strings' frequencies, and the overall parity, as they were observed."""
    first, counts = distinct_rows(rows)
    common = np.argsort(-counts)[:_CHECKED_STRINGS]
    expected = len(rows) * np.exp(model.score_samples(rows[first[common]]))
    simulated = (noise or Flip(0)).corrupt(model.sample(4 * len(rows)), 0)
    odd = [(shots.sum(axis=1) % 2).mean() for shots in (rows, simulated)]
    frequencies_agree = (np.abs(counts[common] - expected) < 3 * np.sqrt(expected) + 4).all()
    return bool(frequencies_agree and abs(odd[0] - odd[1]) < 3 * np.sqrt(0.25 * 1.25 / len(rows)))


def _tidied(strings: Array, probabilities: Array, shots: int) -> Distribution:
    kept = probabilities >= min(1e-3 / shots, probabilities.max())
    return Distribution(strings[kept], probabilities[kept] / probabilities[kept].sum())
