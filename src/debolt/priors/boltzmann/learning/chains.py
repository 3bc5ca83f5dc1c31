"""The Markov chains that training keeps: tempered ones for the model, and one for each row's posterior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.priors.boltzmann.backends.base import Run, Sampler
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Network, Phase, word_count
from debolt.priors.boltzmann.sampling import exact
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

# The inverse temperatures of a row's first visit: a draw at zero, a short anneal, and a few sweeps at one.
_FIRST_ANNEAL = np.append(0, np.minimum(np.linspace(0, 1.5, 13), 1))
# Up to these costs, in exponentials, an exact answer is about as cheap as chains, and has no bias.
_MAX_EXACT_MODEL_COST = 3e4
_MAX_EXACT_ROW_COST = 2e3
_FEW_STATES = 2**7  # Listing fewer states than this is no more work than sweeping the chains.
_MAX_ROW_CHAIN_BYTES = 2**27  # Past this, data that is too large for memory would need it for its chains.

_MIN_ACCEPTANCE = 0.25  # A gap whose swaps are accepted less often than this narrows, even if the ladder stops short.
_ACCEPTANCE_SLACK = 0.05  # Gaps aim this far below their mean acceptance, so that the ladder keeps reaching further.
_GAP_RATE = 0.1  # Gaps adapt slowly, since one step's acceptance is noisy.
_MIN_GAP = 1e-4  # Gaps change by a factor, so one at zero could never grow.
# Swaps carry a state along the ladder fastest for their cost if about half are refused (Syed and others, 2022). A
# replica is dropped if no more than the first share would then be, and one is added past the second.
_REJECTION_RANGE = (0.45, 0.6)
_REACH_FROM_STARTS = 0.01  # Chains that stand in modes which annealing can't find mustn't be heated out of them.


@dataclass
class PersistentChains:
    """The model's chains, in ladders for parallel tempering that lead from the model toward its centroids.

    The gaps between replicas adapt until all pairs swap equally often, and a ladder keeps only the replicas that it
    needs. One with too few to reach the centroids stops short, since one that never swaps would be of no use.

    Attributes
    ----------
    state : array of shape (ladders × replicas, words)
    gaps : array of shape (replicas − 1,)
        Between the inverse temperatures of neighbouring replicas.
    max_replicas : int
    """

    state: Array
    gaps: Array
    max_replicas: int

    @classmethod
    def new(cls, machine: Machine, n_ladders: int, n_replicas: int, stream: Stream) -> Self:
        """Start the chains at infinite temperature, or at the machine's stored starts if it has any."""
        if machine.starts is None:
            state = machine.sampler.start(n_ladders * n_replicas, stream)
            reach = 1.0
        else:
            state = machine.stored_states(n_ladders * n_replicas, stream)
            reach = _REACH_FROM_STARTS
        n_gaps = n_replicas - 1
        return cls(state, np.full(n_gaps, reach / max(n_gaps, 1)), n_replicas)

    @property
    def ladder(self) -> Array:
        """The replicas' inverse temperatures, from the model's own down."""
        return np.maximum(1 - np.concatenate([[0], self.gaps.cumsum()]), 0)

    def phase(self, sampler: Sampler, sweeps: int, stream: Stream) -> Phase:
        """Advance the chains, and give the negative phase: the coldest ones, or all the states of a tiny machine."""
        n_replicas = len(self.gaps) + 1
        is_tempered = n_replicas > 1
        if is_tempered and _is_cheap_to_list(sampler.network):
            return exact.phase(sampler.network.on_host())
        run = sampler.sweep(self.state, sweeps, stream, self.ladder, averaged=1)
        phase = _phase(sampler, self.state[::n_replicas], run)
        if is_tempered:
            self._adapt_gaps(run.acceptance)
            self._adapt_count(run.acceptance)
        return phase

    def _adapt_gaps(self, acceptance: Array) -> None:
        target = max(_MIN_ACCEPTANCE, acceptance.mean() - _ACCEPTANCE_SLACK)
        gaps = self.gaps * np.exp(_GAP_RATE * (acceptance - target))
        gaps = np.maximum(gaps, _MIN_GAP)
        self.gaps = gaps / max(gaps.sum(), 1)

    def _adapt_count(self, acceptance: Array) -> None:
        """Drop or add a replica, by how many swaps a state must expect to have refused along the whole ladder."""
        n_gaps = len(self.gaps)
        n_rejections = np.sum(1 - acceptance)
        fewest, most = _REJECTION_RANGE
        reaches_centroids = self.gaps.sum() > 1 - _MIN_GAP
        if reaches_centroids and n_rejections < fewest * (n_gaps - 1):
            self._respace(n_gaps)
        elif n_rejections > most * n_gaps and n_gaps + 1 < self.max_replicas:
            self._respace(n_gaps + 2)

    def _respace(self, n_replicas: int) -> None:
        """Spread this many replicas along the same ladders. Each takes the state of the nearest old one."""
        n_before = len(self.gaps) + 1
        places = np.linspace(0, n_before - 1, n_replicas)
        self.gaps = -np.diff(np.interp(places, np.arange(n_before), self.ladder)).clip(max=-_MIN_GAP)
        n_words = self.state.shape[1]
        ladders = self.state.reshape(-1, n_before, n_words)
        self.state = ladders[:, places.round().astype(int)].reshape(-1, n_words).copy()


@dataclass
class RowChains:
    """One posterior chain for each row, at a bit a unit. Data too large for that is annealed afresh at each visit.

    Attributes
    ----------
    state : array of shape (rows, words)
    visited : array of bool
        Whether each row's chain has been started.
    """

    state: Array
    visited: Array

    @classmethod
    def new(cls, network: Network, n_rows: int) -> Self:
        """Make room for this many rows' chains, or for none if they would take too much memory."""
        n_words = word_count(network.sizes)
        if n_rows * n_words * 8 > _MAX_ROW_CHAIN_BYTES:
            n_rows = 0
        return cls(np.zeros((n_rows, n_words), np.int64), np.zeros(n_rows, bool))

    def phase(self, sampler: Sampler, rows: Array, sweeps: int, stream: Stream) -> Phase:
        """Advance these rows' chains under their tilted network, and give the positive phase."""
        network = sampler.network
        n_words = word_count(network.sizes)  # A clamped network lacks the first layer.
        if not network.couplings:  # The units are independent, so one sweep from anywhere is exact.
            state = np.zeros((len(rows), n_words), np.int64)
            sweeps = 1
        elif network.lateral is not None and exact.costs(network)[1] <= _MAX_EXACT_ROW_COST:
            state = sampler.pack(exact.draw(network.on_host(), 1, stream["exact"].generator()))
            sweeps = 0
        else:
            state = self._kept_or_annealed(sampler, rows, stream["warm up"])
        run = sampler.sweep(state, sweeps, stream, averaged=1)
        if len(self.visited) and network.couplings:
            self.state[rows, -n_words:] = state
            self.visited[rows] = True
        return _phase(sampler, state, run)

    def _kept_or_annealed(self, sampler: Sampler, rows: Array, stream: Stream) -> Array:
        """Give each row's chain as it was left, or else after a short anneal."""
        n_words = word_count(sampler.network.sizes)
        state = np.zeros((len(rows), n_words), np.int64)
        is_kept = np.zeros(len(rows), bool)
        if len(self.visited):
            is_kept = self.visited[rows]
        if not is_kept.all():
            sampler.of(replace(sampler.network, centroids=None)).advance(state, _FIRST_ANNEAL, stream)
        state[is_kept] = self.state[rows[is_kept], -n_words:]
        return state


def _is_cheap_to_list(network: Network) -> bool:
    cost = exact.costs(network)[0]
    return cost <= _MAX_EXACT_MODEL_COST or cost < _FEW_STATES * sum(network.sizes)


def _phase(sampler: Sampler, state: Array, run: Run) -> Phase:
    """Give these chains as an equally weighted sample."""
    return Phase(sampler.unpack(state), run.probabilities, np.full(len(state), 1 / len(state)))
