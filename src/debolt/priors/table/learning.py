"""Exact Blahut-Arimoto on strings of bits."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy import sparse

from debolt.core.kinds import Kind
from debolt.core.observations import Observations
from debolt.priors.learning import em
from debolt.priors.mixture.base import weights_beyond
from debolt.priors.table.strings import Strings, StringTable, all_strings, string_log_weights
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array, blocks, distinct_rows
from debolt.runtime.errors import InputError

MOST_LISTED_BITS = 16
MOST_STRINGS = 100_000
_MOST_PAIRS = 10**8
_MOST_STEPS = 2000
_STEPS_A_CHECK = 25

# Takes P(y). Gives the mean log Z′, and the factor by which a step multiplies each P(y).
Evaluate = Callable[[Array], tuple[float, Array]]


def fitted_table(data: Observations) -> StringTable:
    """It lists every string up to 16 bits, and past that the ones observed."""
    counts = np.ones(len(data)) if data.counts is None else data.counts
    log_odds = np.asarray(data.tilt().binary.log_odds(), np.float64)[counts > 0]
    first, which = distinct_rows(log_odds)
    log_odds, counts, shots = log_odds[first], np.bincount(which, counts[counts > 0]), counts.sum()
    background = (counts @ (log_odds > 0) + 1) / (counts @ (log_odds != 0) + 2)
    if log_odds.shape[1] <= MOST_LISTED_BITS:
        strings, evaluate = all_strings(log_odds.shape[1]), _every_string(log_odds, counts / shots)
    else:
        likeliest = np.where(log_odds == 0, background > 0.5, log_odds > 0)
        strings = likeliest[distinct_rows(likeliest)[0]].astype(np.uint8)
        evaluate = _listed_strings(log_odds, counts / shots, strings)
    weights = _converged(evaluate, len(strings), 0.01 / shots)
    kept, other = weights > 1e-9 / shots, 0.5 / (shots + 1)
    if strings.shape[1] > MOST_LISTED_BITS:  # Good and Turing's share for strings not yet seen, held small.
        other = max(other, min(float(weights[weights < 1.5 / shots].sum()), 1e-3))
    listed = weights[kept] / weights[kept].sum() * (1 - other)
    return StringTable(np.append(listed, other), {Kind.BINARY: Strings(strings[kept], background)}, data.kinds)


def _converged(evaluate: Evaluate, count: int, tolerance: float) -> Array:
    def step(weights: Array) -> tuple[float, Array]:
        score, factors = evaluate(weights)
        return score, np.maximum(weights * factors, 1e-35)

    steps, before = em.iterate(step, np.full(count, 1 / count), weights_beyond), -np.inf
    with progress.bar("Training", _MOST_STEPS // _STEPS_A_CHECK) as report:
        for done, (weights, score, improved) in enumerate(islice(steps, 0, _MOST_STEPS, _STEPS_A_CHECK)):
            # The largest factor bounds what is left to gain.
            if min(np.log((improved / weights).max()), score - before) < tolerance:
                break
            before = score
            report(done)
    return improved


def _every_string(log_odds: Array, shares: Array) -> Evaluate:
    """A tilt factorises over bits, so with the table as high bits by low bits, a step is two matrix products."""
    columns = log_odds.shape[1]
    half = columns // 2
    low = np.exp(np.maximum(string_log_weights(log_odds[:, :half], all_strings(half)), -100))
    high = np.exp(np.maximum(string_log_weights(log_odds[:, half:], all_strings(columns - half)), -100))

    def evaluate(output: Array) -> tuple[float, Array]:
        totals = np.einsum("rl,rl->r", parallel.matmul(high, output.reshape(high.shape[1], -1)), low)
        return float(shares @ np.log(totals)), parallel.matmul(high.T, low * (shares / totals)[:, None]).reshape(-1)

    return evaluate


def _listed_strings(log_odds: Array, shares: Array, strings: Array) -> Evaluate:
    """Pairs of a row and a string too unlikely to matter, whatever the table, are dropped."""
    too_many = InputError(
        f"a table prior is limited to {MOST_STRINGS:,} distinct rows and {_MOST_PAIRS:,} likely pairs of them, "
        "and this data has more: use a mixture or a Boltzmann machine"
    )
    if len(log_odds) > MOST_STRINGS:
        raise too_many
    pieces, pairs, least = [], 0, np.log(1e-4 * shares.min())
    for part in blocks(len(log_odds), 2**22 // len(strings)):
        logs = string_log_weights(log_odds[part], strings)
        pieces.append(sparse.csr_array(np.exp(logs, where=logs > least, out=np.zeros_like(logs))))
        if (pairs := pairs + pieces[-1].nnz) > _MOST_PAIRS:
            raise too_many
    weights = sparse.vstack(pieces, format="csr")

    def evaluate(output: Array) -> tuple[float, Array]:
        totals = weights @ output
        return float(shares @ np.log(totals)), (shares / totals) @ weights

    return evaluate
