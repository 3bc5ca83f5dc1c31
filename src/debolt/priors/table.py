"""A probability for each string of bits, learnt by exact Blahut-Arimoto."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from debolt import parallel
from debolt.arrays import Array, blocks
from debolt.errors import InputError
from debolt.priors.base import Moments
from debolt.priors.mixture.discrete import IMPOSSIBLE, ListedBits, log_fit, tilted_means
from debolt.priors.tabular import Evaluate, Iteration
from debolt.randomness import Stream
from debolt.tilt import BinaryTilt, Tilt

MOST_LISTED_BITS = 16
MOST_STRINGS = 100_000
_MOST_PAIRS = 10**8
_ITERATIONS_A_STEP = 25


@dataclass(frozen=True)
class Table(ListedBits):
    """strings: (strings, columns) bits. shares: their probabilities, and last that of all other rows.

    The other rows are independent bits with these `background` means, so no row is impossible.
    """

    kind: ClassVar[str] = "table"

    strings: Array
    shares: Array
    background: Array

    @property
    def columns(self) -> int:
        return self.strings.shape[1]

    @property
    def part_shares(self) -> Array:
        return self.shares

    def rows_a_batch(self, tilt: BinaryTilt) -> int:
        return max(1, 2**22 // len(self.shares))

    def log_joint(self, tilt: BinaryTilt) -> Array:
        return np.column_stack([_log_weights(tilt, self.strings), log_fit(self.background, tilt)]) + np.log(self.shares)

    def part_means(self, parts: Array, tilt: BinaryTilt | None) -> Array:
        listed = self.strings.take(parts, axis=0, mode="clip")
        return np.where(parts[:, None] < len(self.strings), listed, tilted_means(self.background, tilt))

    def posterior(self, tilt: BinaryTilt, stream: Stream, spread: bool = False) -> Moments:
        chances = softmax(self.log_joint(tilt), axis=1)
        mean = (chances[:, :-1] @ self.strings + chances[:, -1:] * tilted_means(self.background, tilt)).clip(0, 1)
        return Moments(mean, mean * (1 - mean) if spread else None)

    def describe(self) -> dict[str, Any]:
        return {"visible": "binary", "strings": len(self.strings)}

    def to_arrays(self) -> dict[str, Array]:
        return {"strings": self.strings, "shares": self.shares, "background": self.background}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        strings, shares, background = arrays["strings"], arrays["shares"], arrays["background"]
        if strings.shape != (len(shares) - 1, len(background)):
            raise ValueError("its strings don't match their probabilities")
        return cls(strings, shares, background)


class TableLearner:
    """Takes all rows as one batch. It lists every string up to 16 bits, and past that the ones observed."""

    def __init__(self, tilt: BinaryTilt) -> None:
        log_odds = np.asarray(tilt.log_odds(IMPOSSIBLE), np.float64)
        first, counts = distinct_rows(log_odds)
        distinct, self._rows = tilt.take(first), len(tilt)
        self._background = ((log_odds > 0).sum(axis=0) + 1) / ((log_odds != 0).sum(axis=0) + 2)
        if log_odds.shape[1] <= MOST_LISTED_BITS:
            self._strings, evaluate = all_strings(log_odds.shape[1]), _every_string(distinct, counts / len(tilt))
        else:
            likeliest = (tilted_means(self._background, distinct) > 0.5) & (log_odds[first] == 0) | (
                log_odds[first] > 0
            )
            self._strings = likeliest[distinct_rows(likeliest)[0]].astype(np.uint8)
            evaluate = _listed_strings(distinct, counts / len(tilt), self._strings)
        self._iteration = Iteration(evaluate, np.full(len(self._strings), 1 / len(self._strings)))
        self._gain = np.inf

    @property
    def converged(self) -> bool:
        """To within a hundredth of a nat over all the rows, or gaining less than that a step."""
        return min(self._iteration.gap, self._gain) < 0.01 / self._rows

    @property
    def prior(self) -> Table:
        shares = self._iteration.shares
        kept, other = shares > 1e-9 / self._rows, 0.5 / (self._rows + 1)
        if self._strings.shape[1] > MOST_LISTED_BITS:  # Good and Turing's share for strings not yet seen, held small.
            other = max(other, min(float(shares[shares < 1.5 / self._rows].sum()), 1e-3))
        listed = shares[kept] / shares[kept].sum() * (1 - other)
        return Table(self._strings[kept], np.append(listed, other), self._background)

    def update(self, tilt: Tilt, rows: Array, stream: Stream, rate: float, decay: float) -> None:
        before = self._iteration.free_energy
        for _ in range(_ITERATIONS_A_STEP):
            self._iteration.step()
        self._gain = before - self._iteration.free_energy


def all_strings(bits: int) -> Array:
    """(2^bits, bits), where string i spells i with its lowest bit first."""
    return (np.arange(2**bits)[:, None] >> np.arange(bits) & 1).astype(np.uint8)


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """Where each distinct row first is, and how often it occurs."""
    rows = np.ascontiguousarray(values)
    _, first, counts = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_counts=True)
    return first, counts


def _log_weights(tilt: BinaryTilt, strings: Array, columns: slice = slice(None)) -> Array:
    """(rows, strings)."""
    log_odds = tilt.log_odds(IMPOSSIBLE)[:, columns]
    return parallel.matmul(log_odds, strings.T.astype(np.float64)) - np.maximum(log_odds, 0).sum(axis=1, keepdims=True)


def _every_string(tilt: BinaryTilt, shares: Array) -> Evaluate:
    """A tilt factorises over bits, so with the table as high bits by low bits, a step is two matrix products."""
    columns = tilt.observed.shape[1]
    half = columns // 2
    low = np.exp(np.maximum(_log_weights(tilt, all_strings(half), slice(0, half)), -100))
    high = np.exp(np.maximum(_log_weights(tilt, all_strings(columns - half), slice(half, None)), -100))

    def evaluate(output: Array) -> tuple[float, Array]:
        totals = np.einsum("rl,rl->r", parallel.matmul(high, output.reshape(high.shape[1], -1)), low)
        return float(-shares @ np.log(totals)), parallel.matmul(high.T, low * (shares / totals)[:, None]).reshape(-1)

    return evaluate


def _listed_strings(tilt: BinaryTilt, shares: Array, strings: Array) -> Evaluate:
    """Pairs of a row and a string too unlikely to matter, whatever the table, are dropped."""
    too_many = InputError(
        f"a table prior is limited to {MOST_STRINGS:,} distinct rows and {_MOST_PAIRS:,} likely pairs of them, "
        "and this data has more: use a mixture or a Boltzmann machine"
    )
    if len(tilt) > MOST_STRINGS:
        raise too_many
    pieces, pairs, least = [], 0, np.log(1e-4 * shares.min())
    for part in blocks(len(tilt), 2**22 // len(strings)):
        logs = _log_weights(tilt.take(part), strings)
        pieces.append(sparse.csr_array(np.exp(logs, where=logs > least, out=np.zeros_like(logs))))
        if (pairs := pairs + pieces[-1].nnz) > _MOST_PAIRS:
            raise too_many
    weights = sparse.vstack(pieces, format="csr")

    def evaluate(output: Array) -> tuple[float, Array]:
        totals = weights @ output
        return float(-shares @ np.log(totals)), (shares / totals) @ weights

    return evaluate
