"""The chains that training keeps: tempered ones for the model, and one for each row."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.priors.boltzmann.backends.base import Run, Sampler
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Network, Phase, word_count
from debolt.priors.boltzmann.sampling import exact
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_WARM_UP = np.append(0, np.minimum(np.linspace(0, 1.5, 13), 1))
_LISTING_COST = 3e4
_EXACT_ROW_COST = 2e3
_LEAST_ACCEPTANCE = 0.25
_CACHE_BYTES = 2**27


@dataclass
class PersistentChains:
    """Persistent ladders of chains, from the model down toward its centroids.

    The gaps between replicas adapt until all pairs swap equally often. A ladder with too few replicas to reach
    them stops short, since one that never swaps would be no better than plain chains.
    """

    state: Array
    gaps: Array

    @classmethod
    def new(cls, machine: Machine, ladders: int, replicas: int, stream: Stream) -> "PersistentChains":
        if machine.starts is None:
            state = machine.sampler.start(ladders * replicas, stream)
        else:
            state = machine.stored_states(ladders * replicas, stream)
        # Chains that stand in wells which annealing can't find mustn't be boiled out of them.
        reach = 1 if machine.starts is None else 0.01
        return cls(state, np.full(replicas - 1, reach / max(replicas - 1, 1)))

    @property
    def ladder(self) -> Array:
        return np.maximum(1 - np.concatenate([[0], self.gaps.cumsum()]), 0)

    def phase(self, sampler: Sampler, sweeps: int, stream: Stream) -> Phase:
        network, replicas, cost = sampler.network, len(self.gaps) + 1, exact.costs(sampler.network)[0]
        if replicas > 1 and (cost <= _LISTING_COST or cost < 2**7 * sum(network.sizes)):
            return exact.phase(network.on_host())
        run = sampler.sweep(self.state, sweeps, stream, self.ladder, averaged=1)
        if replicas > 1:
            gaps = self.gaps * np.exp(0.1 * (run.acceptance - max(_LEAST_ACCEPTANCE, run.acceptance.mean() - 0.05)))
            self.gaps = np.maximum(gaps, 1e-4) / max(np.maximum(gaps, 1e-4).sum(), 1)
        return _phase(sampler, self.state[::replicas], run)


@dataclass
class RowChains:
    """One posterior chain for each row: a bit a unit. Data too large for that anneals afresh at each visit."""

    state: Array
    warm: Array

    @classmethod
    def new(cls, network: Network, rows: int) -> "RowChains":
        words = word_count(network.sizes)
        kept = rows if rows * words * 8 <= _CACHE_BYTES else 0
        return cls(np.zeros((kept, words), np.int64), np.zeros(kept, bool))

    def phase(self, sampler: Sampler, rows: Array, sweeps: int, stream: Stream) -> Phase:
        network = sampler.network
        words = word_count(network.sizes)  # A clamped network lacks the first layer.
        if not network.couplings:
            state, sweeps = np.zeros((len(rows), words), np.int64), 1
        elif network.lateral is not None and exact.costs(network)[1] <= _EXACT_ROW_COST:
            state, sweeps = sampler.pack(exact.draw(network.on_host(), 1, stream["exact"].generator())), 0
        else:
            warm = self.warm[rows] if len(self.warm) else np.zeros(len(rows), bool)
            state = np.zeros((len(rows), words), np.int64)
            if not warm.all():
                sampler.of(replace(network, centroids=None)).advance(state, _WARM_UP, stream["warm up"])
            state[warm] = self.state[rows[warm], -words:]
        run = sampler.sweep(state, sweeps, stream, averaged=1)
        if len(self.warm) and network.couplings:
            self.state[rows, -words:], self.warm[rows] = state, True
        return _phase(sampler, state, run)


def _phase(sampler: Sampler, state: Array, run: Run) -> Phase:
    return Phase(sampler.unpack(state), run.probabilities, np.full(len(state), 1 / len(state)))
