"""The chains that training keeps: tempered ones for the model, and one for each row."""

from dataclasses import dataclass, replace

import numpy as np

from debolt.arrays import Array
from debolt.priors.boltzmann import exact
from debolt.priors.boltzmann.landmarks import Landmarks
from debolt.priors.boltzmann.network import Network, Phase
from debolt.priors.boltzmann.sampler import Run, Sampler, word_count
from debolt.randomness import Stream

_LISTING_COST = 3e4
_DRAWING_COST = 1.2e7
_DRAWS = 512
_SCOUTS = 48
_SCOUT_SWEEPS = 8
_EXACT_ROW_COST = 2e3
_LEAST_ACCEPTANCE = 0.25
_MOST_RUNGS = 4
_CACHE_BYTES = 2**27
_WARM_UP = np.minimum(np.linspace(0, 1.5, 13), 1)


@dataclass
class FreeChains:
    """Persistent ladders of chains, from the model down toward its landmarks.

    The gaps between rungs adapt until all pairs swap equally often. A ladder with too few rungs to reach
    them stops short, since one that never swaps would be no better than plain chains.
    It grows if a few more rungs would get there.
    """

    state: Array
    gaps: Array

    @classmethod
    def new(cls, network: Network, ladders: int, rungs: int, stream: Stream) -> "FreeChains":
        return cls(Sampler(network).start(ladders * rungs, stream), np.full(rungs - 1, 1 / max(rungs - 1, 1)))

    def phase(self, network: Network, sweeps: int, stream: Stream) -> Phase:
        rungs = len(self.gaps) + 1
        sampler, cost = Sampler(network), exact.costs(network)[0]
        if rungs > 1 and (cost <= _LISTING_COST or cost < 2**7 * sum(network.sizes)):
            return exact.phase(network)
        if rungs > 1 and cost <= _DRAWING_COST and network.lateral is None:
            state = sampler.pack(exact.stratified_draw(network, _DRAWS, stream.generator()))
            return _phase(sampler, state, sampler.sweep(state, 0, stream, averaged=1))
        ladder = np.maximum(1 - np.concatenate([[0], self.gaps.cumsum()]), 0)
        run = sampler.sweep(self.state, sweeps, stream, ladder, averaged=1)
        if rungs > 1:
            gaps = self.gaps * np.exp(0.1 * (run.acceptance - max(_LEAST_ACCEPTANCE, run.acceptance.mean() - 0.05)))
            gaps = np.maximum(gaps, 1e-4)
            self.gaps = gaps / max(gaps.sum(), 1)
        return _phase(sampler, self.state[::rungs], run)

    def resize(self, least: int) -> None:
        rungs, reach = len(self.gaps) + 1, self.gaps.sum()
        if rungs == 1 or reach > 0.999 or least >= _MOST_RUNGS:
            return
        needed = int(np.ceil(len(self.gaps) / reach)) + 1
        wanted = needed if needed <= _MOST_RUNGS else least
        ladders = self.state.reshape(-1, rungs, self.state.shape[1])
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
                Sampler(replace(network, landmarks=None)).advance(state, np.append(0, _WARM_UP), stream["warm up"])
            state[warm] = self.state[rows[warm], -words:]
        run = sampler.sweep(state, sweeps, stream, averaged=1)
        if len(self.warm) and network.couplings:
            self.state[rows, -words:], self.warm[rows] = state, True
        return _phase(sampler, state, run)


def scouted(network: Network, landmarks: Landmarks, stream: Stream) -> Array:
    """(scouts, units) probabilities of chains dropped in unlikely places, from which they fall into any false mode.

    False modes are mostly blends of true ones and their opposites, so each scout starts at such a blend.
    """
    generator = stream["blend"].generator()
    centre = landmarks.shares.astype(np.float32) @ landmarks.means
    amounts = generator.standard_normal((_SCOUTS, len(landmarks.shares)), np.float32)
    amounts *= generator.random(amounts.shape) < generator.uniform(0, 0.25, (_SCOUTS, 1))
    bits = centre + amounts @ (landmarks.means - centre) > generator.random((_SCOUTS, len(centre)), np.float32)
    sampler = Sampler(network)
    state = sampler.pack(network.split(bits))
    return np.hstack(sampler.sweep(state, _SCOUT_SWEEPS, stream, averaged=1).probabilities)


def _phase(sampler: Sampler, state: Array, run: Run) -> Phase:
    return Phase(sampler.unpack(state), run.probabilities, np.full(len(state), 1 / len(state)))
