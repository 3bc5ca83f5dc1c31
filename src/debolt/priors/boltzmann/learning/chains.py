"""The chains that training keeps: tempered ones for the model, and one for each row."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.arrays import Array
from debolt.priors.boltzmann.backends.compiled import Run, Sampler, word_count
from debolt.priors.boltzmann.centroids import Centroids
from debolt.priors.boltzmann.machine import Machine
from debolt.priors.boltzmann.network import Network, Phase
from debolt.priors.boltzmann.sampling import exact
from debolt.randomness import Stream

SCOUT_SWEEPS = 8
WARM_UP = np.append(0, np.minimum(np.linspace(0, 1.5, 13), 1))

_LISTING_COST = 3e4
_DRAWING_COST = 1.2e7
_DRAWS = 512
_SCOUTS = 48
_EXACT_ROW_COST = 2e3
_LEAST_ACCEPTANCE = 0.25
_MOST_REPLICAS = 4
_LEAST_REACH = 0.12
_CACHE_BYTES = 2**27


@dataclass
class FreeChains:
    """Persistent ladders of chains, from the model down toward its centroids.

    The gaps between replicas adapt until all pairs swap equally often. A ladder with too few replicas to reach
    them stops short, since one that never swaps would be no better than plain chains.
    It grows if a few more replicas would get there.
    """

    state: Array
    gaps: Array

    @classmethod
    def new(cls, machine: Machine, ladders: int, replicas: int, stream: Stream) -> "FreeChains":
        if machine.starts is None:
            state = Sampler(machine.network).start(ladders * replicas, stream)
        else:
            state = machine.stored_states(ladders * replicas, stream)
        # Chains that stand in wells which annealing can't find mustn't be boiled out of them.
        reach = 1 if machine.starts is None else 0.01
        return cls(state, np.full(replicas - 1, reach / max(replicas - 1, 1)))

    @property
    def ladder(self) -> Array:
        return np.maximum(1 - np.concatenate([[0], self.gaps.cumsum()]), 0)

    @property
    def gets_nowhere(self) -> bool:
        """Whether the hottest replica is so near the coldest that it mixes no better."""
        return bool(self.gaps.sum() < _LEAST_REACH)

    def phase(self, network: Network, sweeps: int, tempered: bool, stream: Stream) -> Phase:
        """Unless `tempered`, only the coldest chains move."""
        replicas = len(self.gaps) + 1
        sampler, cost = Sampler(network), exact.costs(network)[0]
        if replicas > 1 and (cost <= _LISTING_COST or cost < 2**7 * sum(network.sizes)):
            return exact.phase(network)
        if replicas > 1 and cost <= _DRAWING_COST and network.lateral is None:
            state = sampler.pack(exact.stratified_draw(network, _DRAWS, stream.generator()))
            return _phase(sampler, state, sampler.sweep(state, 0, stream, averaged=1))
        if tempered:
            run = sampler.sweep(self.state, sweeps, stream, self.ladder, averaged=1)
            self.adapt(run.acceptance)
        else:
            coldest = self.state[::replicas].copy()
            run = sampler.sweep(coldest, sweeps, stream, averaged=1)
            self.state[::replicas] = coldest
        return _phase(sampler, self.state[::replicas], run)

    def adapt(self, acceptance: Array) -> None:
        if len(self.gaps):
            gaps = self.gaps * np.exp(0.1 * (acceptance - max(_LEAST_ACCEPTANCE, acceptance.mean() - 0.05)))
            gaps = np.maximum(gaps, 1e-4)
            self.gaps = gaps / max(gaps.sum(), 1)

    def resize(self, least: int) -> None:
        replicas, reach = len(self.gaps) + 1, self.gaps.sum()
        if replicas == 1 or reach > 0.999 or least >= _MOST_REPLICAS:
            return
        needed = int(np.ceil(len(self.gaps) / reach)) + 1
        wanted = needed if needed <= _MOST_REPLICAS else least
        ladders = self.state.reshape(-1, replicas, self.state.shape[1])
        self.state = ladders.take(np.arange(wanted), axis=1, mode="clip").reshape(-1, self.state.shape[1])
        gaps = self.gaps.take(np.arange(wanted - 1), mode="clip")
        self.gaps = gaps / max(gaps.sum(), 1)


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

    def phase(self, network: Network, rows: Array, sweeps: int, stream: Stream) -> Phase:
        sampler = Sampler(network)
        words = word_count(network.sizes)  # A clamped network lacks the first layer.
        if not network.couplings:
            state, sweeps = np.zeros((len(rows), words), np.int64), 1
        elif network.lateral is not None and exact.costs(network)[1] <= _EXACT_ROW_COST:
            state, sweeps = sampler.pack(exact.draw(network, 1, stream["exact"].generator())), 0
        else:
            warm = self.warm[rows] if len(self.warm) else np.zeros(len(rows), bool)
            state = np.zeros((len(rows), words), np.int64)
            if not warm.all():
                Sampler(replace(network, centroids=None)).advance(state, WARM_UP, stream["warm up"])
            state[warm] = self.state[rows[warm], -words:]
        run = sampler.sweep(state, sweeps, stream, averaged=1)
        if len(self.warm) and network.couplings:
            self.state[rows, -words:], self.warm[rows] = state, True
        return _phase(sampler, state, run)


def scout_starts(centroids: Centroids, stream: Stream) -> Array:
    """(scouts, units) bits in unlikely places, from which chains fall into any false mode.

    False modes are mostly blends of true ones and their opposites, so each scout starts at such a blend.
    """
    generator = stream["blend"].generator()
    centre = centroids.shares.astype(np.float32) @ centroids.means
    amounts = generator.standard_normal((_SCOUTS, len(centroids.shares)), np.float32)
    amounts *= generator.random(amounts.shape) < generator.uniform(0, 0.25, (_SCOUTS, 1))
    return centre + amounts @ (centroids.means - centre) > generator.random((_SCOUTS, len(centre)), np.float32)


def _phase(sampler: Sampler, state: Array, run: Run) -> Phase:
    return Phase(sampler.unpack(state), run.probabilities, np.full(len(state), 1 / len(state)))
