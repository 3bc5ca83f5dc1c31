"""Learning a table of probabilities for strings of bits, by the exact Blahut-Arimoto algorithm."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy import sparse

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.priors.learning.em import StoppingRule, iterate
from debolt.priors.mixture.base import MIN_WEIGHT, weights_beyond
from debolt.priors.table.strings import PAIRS_A_BLOCK, Strings, StringTable, all_strings, string_log_weights
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks, distinct_rows
from debolt.runtime.errors import InputError

# These three bound the time and memory of a step.
MAX_LISTED_BITS = 16
MAX_STRINGS = 100_000
_MAX_PAIRS = 10**8

_MAX_STEPS = 2000  # It bounds the time of a fit whose likelihood is nearly flat.
_STEPS_A_CHECK = 25  # With momentum, a single step may gain little long before the end.
_MAX_UNSEEN_SHARE = 1e-3  # The background is a poor model, so it gets little even if most strings were seen once.
_MIN_LOG_WEIGHT = -100  # A product of two such weights is still far from underflow.

# In shots, which are observations of one string.
_TOLERANCE = 0.01  # Nats, over all the shots.
_MIN_EXPECTED_SHOTS = 1e-9  # A string with fewer isn't listed.

# From the strings' probabilities, it gives the mean log evidence and the factor by which a step multiplies each.
Evaluate = Callable[[Array], tuple[float, Array]]


def fitted_table(data: Observations) -> StringTable:
    """Fit the likeliest table. Its strings are all that there are up to 16 bits, and past that the ones observed."""
    log_odds, counts = _distinct_tilts(data)
    n_shots = counts.sum()
    n_bits = log_odds.shape[1]
    background = (counts @ (log_odds > 0) + 1) / (counts @ (log_odds != 0) + 2)
    if n_bits <= MAX_LISTED_BITS:
        strings = all_strings(n_bits)
        evaluate = _over_every_string(log_odds, counts / n_shots)
    else:
        strings = _observed_strings(log_odds, background)
        evaluate = _over_listed_strings(log_odds, counts / n_shots, strings)
    weights = _converged(evaluate, len(strings), _TOLERANCE / n_shots)

    unseen_share = 0.5 / (n_shots + 1)
    if n_bits > MAX_LISTED_BITS:
        # By the Good-Turing estimate, new strings have the share of those that were seen once.
        singleton_share = float(weights[weights < 1.5 / n_shots].sum())
        unseen_share = max(unseen_share, min(singleton_share, _MAX_UNSEEN_SHARE))
    is_listed = weights > _MIN_EXPECTED_SHOTS / n_shots
    listed_weights = weights[is_listed] / weights[is_listed].sum() * (1 - unseen_share)
    family = Strings(strings[is_listed], background)
    return StringTable(np.append(listed_weights, unseen_share), {Kind.BINARY: family}, data.kinds)


def _distinct_tilts(data: Observations) -> tuple[Array, Array]:
    """Give the log-odds of each distinct row, and how many times it was observed."""
    counts = data.row_counts
    was_observed = counts > 0
    log_odds = np.asarray(data.tilt().binary.log_odds(), np.float64)[was_observed]
    first, which = distinct_rows(log_odds)
    return log_odds[first], np.bincount(which, counts[was_observed])


def _observed_strings(log_odds: Array, background: Array) -> Array:
    """List the rows' likeliest strings. A missing bit takes its column's commoner value."""
    likeliest = np.where(log_odds == 0, background > 0.5, log_odds > 0)
    first, _ = distinct_rows(likeliest)
    return likeliest[first].astype(np.uint8)


def _converged(evaluate: Evaluate, n_strings: int, tolerance: float) -> Array:
    """Give the strings' probabilities, by steps from the uniform distribution."""

    def step(weights: Array) -> tuple[float, Array]:
        score, factors = evaluate(weights)
        return score, np.maximum(weights * factors, MIN_WEIGHT)

    steps = iterate(step, np.full(n_strings, 1 / n_strings), weights_beyond)
    stopping = StoppingRule(tolerance, max_steps=_MAX_STEPS // _STEPS_A_CHECK)
    with progress.bar("Training", stopping.max_steps) as report:
        for n_checks, (weights, score, improved) in enumerate(islice(steps, 0, None, _STEPS_A_CHECK)):
            largest_factor = (improved / weights).max()
            if stopping.stops_after(score, max_remaining_gain=np.log(largest_factor)):
                break
            report(n_checks)
    return improved


def _over_every_string(log_odds: Array, row_shares: Array) -> Evaluate:
    """A tilt factorises over bits. So with the table as a matrix of high bits by low bits, a step is two products."""
    n_low_bits = log_odds.shape[1] // 2
    low = _weights_of_every_string(log_odds[:, :n_low_bits])
    high = _weights_of_every_string(log_odds[:, n_low_bits:])

    def evaluate(probabilities: Array) -> tuple[float, Array]:
        table = probabilities.reshape(high.shape[1], -1)
        evidence = np.einsum("rl,rl->r", parallel.matmul(high, table), low)
        factors = parallel.matmul(high.T, low * (row_shares / evidence)[:, None])
        return float(row_shares @ np.log(evidence)), factors.reshape(-1)

    return evaluate


def _weights_of_every_string(log_odds: Array) -> Array:
    log_weights = string_log_weights(log_odds, all_strings(log_odds.shape[1]))
    return np.exp(np.maximum(log_weights, _MIN_LOG_WEIGHT))


def _over_listed_strings(log_odds: Array, row_shares: Array, strings: Array) -> Evaluate:
    """A step is two products with the sparse matrix of each row's likely strings."""
    # A row's own string gets about the row's share or more, so these weights can't matter, whatever the table.
    weights = _sparse_weights(log_odds, strings, min_weight=1e-4 * row_shares.min())

    def evaluate(probabilities: Array) -> tuple[float, Array]:
        evidence = weights @ probabilities
        return float(row_shares @ np.log(evidence)), (row_shares / evidence) @ weights

    return evaluate


def _sparse_weights(log_odds: Array, strings: Array, min_weight: float) -> sparse.csr_array:
    """Give the (rows, strings) weights that are above `min_weight`, or raise InputError if they are too many."""
    too_many = InputError(
        f"a table prior is limited to {MAX_STRINGS:,} distinct rows and {_MAX_PAIRS:,} likely pairs of them, "
        "and this data has more: use a mixture or a Boltzmann machine"
    )
    if len(log_odds) > MAX_STRINGS:
        raise too_many
    pieces = []
    n_pairs = 0
    for part in blocks(len(log_odds), PAIRS_A_BLOCK // len(strings)):
        log_weights = string_log_weights(log_odds[part], strings)
        is_likely = log_weights > np.log(min_weight)
        pieces.append(sparse.csr_array(np.exp(log_weights, where=is_likely, out=np.zeros_like(log_weights))))
        n_pairs += pieces[-1].nnz
        if n_pairs > _MAX_PAIRS:
            raise too_many
    return sparse.vstack(pieces, format="csr")
