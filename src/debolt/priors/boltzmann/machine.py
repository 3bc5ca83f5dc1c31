"""A Boltzmann machine as a prior: visible units of any kinds, under layers of binary hidden units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import ContinuousTilt, Moments, Tilt, moments_by_group
from debolt.priors.boltzmann.backends import sampler_for
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.centroids import COUNT, Centroids
from debolt.priors.boltzmann.layer import Layer
from debolt.priors.boltzmann.network import Network, Phase
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.boltzmann.units.discrete import DiscreteUnits
from debolt.priors.gaussian import propagation
from debolt.priors.gaussian.solvers import cells_a_row
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.runtime.arrays import Array, blocks, like, to_numpy, under
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import RowStream, Stream

_SWEEPS_FROM_A_START = 100
_LEAST_MEAN = 1e-4  # The hot end of a ladder must be able to visit every state.


@dataclass(frozen=True)
class Tilted:
    """A machine given each row of a tilt. reals: the Gaussian units' law, given the hidden ones too.

    clamped: the discrete units' values, where all are exact. The network is then the hidden layers alone.
    """

    network: Network
    tilt: Tilt
    reals: Conditioned | None = None
    clamped: Array | None = None

    def whole(self, phase: Phase) -> Phase:
        """A phase of the network as one of all the machine's layers."""
        if self.clamped is None:
            return phase
        return Phase([self.clamped, *phase.states], [self.clamped, *phase.probabilities], phase.weights)


@dataclass(frozen=True, eq=False)
class Machine(Prior):
    """log P(y, h) = (the visible units' own terms) + y W⁰ h¹ + Σ hˡ Wˡ hˡ⁺¹ + Σ bˡ·hˡ − log Z.

    discrete, whitening: the visible units that have states, and the Gaussian ones. Either may be None.
    weights: from the visible layer up, each (lower layer, upper layer). The discrete units' rows come first.
    biases: one for each layer of the network: the discrete units if there are any, and then the hidden layers.
    means: those layers' typical values. They leave the law as it is: gradients are centred on them, and tempering
        ends at independent units with these means, or at `centroids` if there are any.
    starts: (count, bytes) packed states from which to sample, where annealing was found to be no good.
    device: the PyTorch device that its chains run on, or None for the compiled kernels.
    """

    kinds: ColumnKinds
    discrete: DiscreteUnits | None
    whitening: Whitening | None
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    means: tuple[Array, ...]
    centroids: Centroids | None = None
    starts: Array | None = field(default=None, kw_only=True)
    device: str | None = field(default=None, kw_only=True)

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(matrix.shape[1] for matrix in self.weights)

    @property
    def first_hidden(self) -> int:
        """Its place among the network's layers."""
        return len(self.biases) - len(self.weights)

    @property
    def real_weights(self) -> Array:
        return self.weights[0][self.discrete.rows if self.discrete else 0 :]

    @cached_property
    def network(self) -> Network:
        """Its layers' law, with no tilt."""
        weights, first, ties = self.weights[1:], Layer(self.hidden[0]), None
        if self.discrete:
            own, first, ties = self.weights[0][: self.discrete.rows], self.discrete.layer, self.discrete.ties
            weights = (own if ties else self.discrete.expanded(own), *weights)
        base = tuple(
            (Layer(len(mean)) if at else first).log_odds(mean.astype(np.float64), _LEAST_MEAN)
            for at, mean in enumerate(self.means)
        )
        network = Network(weights, self.biases, base, centroids=self.centroids, groups=first.groups, ties=ties)
        if self.whitening is None:
            return network
        return replace(network, lateral=matmul(self.real_weights.T, self.real_weights)[None], front=self.first_hidden)

    @cached_property
    def sampler(self) -> Sampler:
        return sampler_for(self.network, self.device)

    @cached_property
    def precise(self) -> Self:
        """In float64, for sums whose terms cancel."""
        return replace(self, weights=tuple(matrix.astype(np.float64) for matrix in self.weights))

    def on(self, device: str | None) -> Self:
        return self if device == self.device else replace(self, device=device)

    def mapped(self, change: Callable[[Array], Any]) -> Self:
        """With its large arrays changed, to move them to or from a device."""
        whitening = self.whitening and self.whitening.mapped(change)
        return replace(self, weights=tuple(map(change, self.weights)), whitening=whitening)

    def embedded(self, centre: Array, loading: Array, rest: Array) -> Self:
        """For a machine of reals y: that of centre + y loading + z rest, where z is standard and on its own."""
        assert self.whitening is not None
        own, first = self.whitening.unwhiten(np.eye(len(loading))) @ loading, self.weights[0]
        turn, scales, axes = np.linalg.svd(np.vstack([own, rest]))
        whitening = Whitening(centre + self.whitening.centre @ loading, np.ones(len(centre)), scales, axes)
        weights = (turn[: len(first)].T @ first).astype(first.dtype), *self.weights[1:]
        return replace(self, kinds=ColumnKinds.all_continuous(len(centre)), whitening=whitening, weights=weights)

    def tilted(self, tilt: Tilt, clamp: bool = True) -> Tilted:
        """Theorems 1 and 2. An exact bit between 0 and 1 counts as its mean, or by its odds beside inexact cells."""
        network, at, reals, lateral = self.network, self.first_hidden, None, None
        pull: Any = 0.0
        clamped = self.discrete.clamped(tilt) if self.discrete and clamp else None
        tilts = {0: self.discrete.log_odds(tilt)} if self.discrete and clamped is None else {}
        if self.whitening is None and clamped is None:
            return Tilted(replace(network, tilts=tilts), tilt)
        typical = to_numpy(self._pull(self.means[0][None]))[0] if self.discrete else 0.0
        # With no doubt in a row, annealing from here has little left to do.
        base = self.biases[at] + typical + (_times(self.weights[1], self.means[at + 1]) if self.hidden[1:] else 0)
        if self.whitening is not None:
            reals = Conditioned(self.whitening, tilt.continuous, self.real_weights)
            pull = matmul(reals.correction(), self.real_weights)
            if not reals.clamped:
                explained = reals.explained(self.real_weights)
                base, lateral = network.base[at] - _times(explained, self.means[at]), network.lateral - explained  # type: ignore[operator]
        bases = (*network.base[:at], base, *network.base[at + 1 :])
        if clamped is None:
            network = replace(network, base=bases, tilts=tilts | {at: pull}, lateral=lateral, centroids=None)
            return Tilted(network, tilt, reals)
        rows = like(self.weights[0], clamped)
        pull = pull + self._pull(rows) - like(rows, typical)
        hidden = Network(self.weights[1:], (self.biases[1] + typical, *self.biases[2:]), bases[1:], {0: pull}, lateral)
        return Tilted(hidden, tilt, reals, rows)

    def refined(self, tilt: Tilt, reals: Callable[[Tilt, Array], tuple[Array, Array]], *rounds: int) -> Tilt:
        """Return the tilt with Gaussians for any other likelihoods.

        `reals` takes the tilt of some rows and their row numbers, and gives the real columns' means and variances.
        """
        if self.whitening is None or not tilt.continuous.likelihoods:
            return tilt

        def posterior(sites: ContinuousTilt, rows: Array) -> tuple[Array, Array]:
            return reals(tilt.take(rows).replaced(sites), rows)

        sites, constant = propagation.refined_by_row(tilt.continuous, posterior, *rounds)
        return replace(tilt.replaced(sites), log_constant=tilt.log_constant + constant)

    def inputs(self, layers: list[Array]) -> Array:
        """What the network's layers make of the visible one, in the terms that the first weights act on."""
        parts = [self.discrete.features(like(self.weights[0], layers[0]))] if self.discrete else []
        if self.whitening is not None:
            parts.append(gaussian.standard_means(self.real_weights, layers[self.first_hidden]))
        return parts[0] if len(parts) == 1 else like(parts[0], np.hstack([to_numpy(part) for part in parts]))

    def batch_size(self, tilt: Tilt) -> int:
        cells = 16 * sum(self.network.sizes) if self.discrete else 0
        if self.whitening is None:
            return max(64, 2**24 // cells)
        reals, cells = tilt.continuous, cells + 16 * len(self.real_weights)
        if not reals.alike:
            full = self.whitening.axes is not None or reals.variance.ndim == 3
            cells += 3 * self.hidden[0] ** 2 + full * cells_a_row(reals.variance, reals.seen)
        return int(np.clip(2**24 // cells, 2, 4096))

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Return each row's moments. Where they are sampled, its chains are keyed by its own tilt."""

        def of_group(group: Tilt) -> Moments:
            return self._moments(self._refined(group, stream), RowStream.of(stream, group.contents()), with_variance)

        return moments_by_group(tilt, of_group)

    def _moments(self, tilt: Tilt, stream: RowStream, with_variance: bool) -> Moments:
        """Return the posterior moments of one group of rows, whose likelihoods are all Gaussian."""
        machine = self.precise if self.whitening else self
        tilted, exact = machine.tilted(tilt), all(factor.exact.all() for factor in tilt.factors.values())
        sampler = machine.sampler.of(tilted.network)
        means = np.zeros((len(tilt), self.hidden[0])) if exact else inference.front_means(sampler, stream)
        parts = {}
        if self.discrete:
            units = means[:, : self.discrete.layer.size] if tilted.clamped is None else to_numpy(tilted.clamped)
            parts = self.discrete.moments(units, tilt, with_variance)
        if reals := tilted.reals:
            hidden = means[:, -self.hidden[0] :]
            mean = reals.clean_mean(gaussian.standard_means(machine.real_weights, hidden))
            variance = reals.clean_variance() if with_variance else None
            if variance is not None and not reals.clamped:
                for deviation in inference.deviations(sampler, hidden, stream["spread"]):
                    shifted = reals.clean_mean(gaussian.standard_means(machine.real_weights, hidden + deviation))
                    variance += np.square(shifted - mean)
            parts[Kind.CONTINUOUS] = Moments(mean, variance)
        return Moments.woven(parts, self.kinds)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        machine, generator = self.precise if self.whitening else self, stream["visible"].generator()
        tilted = machine.tilted(self._refined(tilt, stream), clamp=False)
        draws = inference.draw_front(machine.sampler.of(tilted.network), count, stream)
        if (reals := tilted.reals) is None:
            return self._rows(draws, None)
        return self._rows(draws, np.stack([reals.draw(self._standard(draw), generator) for draw in draws]))

    def sample(self, count: int, stream: Stream) -> Array:
        front = self._draw_front(count, stream)
        return self._rows(front, self._unwhitened(self._drawn_standard(front, stream)) if self.whitening else None)

    def sample_means(self, count: int, stream: Stream) -> Array:
        """E[y | h] of the Gaussian units for fresh draws of h: samples with their own noise left off."""
        return self._unwhitened(self._standard(self._draw_front(count, stream)))

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Each sweep draws the hidden layers, then the visible one."""
        layers = [self.discrete.encoded(rows, self.kinds)] if self.discrete else []
        sampler, at = self.sampler, self.first_hidden
        state = sampler.pack(layers + [np.zeros((len(rows), size), bool) for size in self.hidden])
        if self.whitening is None:
            sampler.sweep(state, sweeps, stream, odd_first=True)
            return self._rows(sampler.front(state), None)
        standard = self.whitening.whiten(rows[:, self.kinds.is_continuous] - self.whitening.centre)
        pull, size = matmul(like(self.real_weights, standard), self.real_weights), self.hidden[0]
        for sweep in range(sweeps):
            if sweep:  # The visible units act only through their pull, which is drawn in their place.
                noise = sampler.normal(len(rows), len(self._pull_root), stream[sweep]["visible"])
                pull = gaussian.drawn_pull(self._pull_root, sampler.front(state)[:, -size:], noise)
            given = sampler.of(replace(self.network, tilts={at: pull}, lateral=None))
            given.sweep(state, 1, stream[sweep], odd_first=bool(at))
        return self._rows(front := sampler.front(state), self._unwhitened(self._drawn_standard(front, stream)))

    @cached_property
    def _pull_root(self) -> Array:
        return np.asarray(np.linalg.qr(self.precise.real_weights, mode="r"), np.float32)

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition:
        scale = gaussian.log_scale(self.whitening) if self.whitening else 0.0
        return inference.log_partition(self.precise.sampler, stream, effort) + scale

    @property
    def log_partition_offset(self) -> float:
        """What the natural parameters add to log Z: the ½ μ Λ μ that completes their square."""
        return float(np.square(self.whitening.whiten(self.whitening.centre)).sum() / 2) if self.whitening else 0.0

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        tilt = self._refined(tilt, stream)
        tilted, constant = self.precise.tilted(tilt), tilt.log_constant
        if tilted.reals or tilted.clamped is not None:  # A network counts a tilt only where a unit goes against it.
            constant = constant + np.maximum(tilted.network.tilts[tilted.network.front], 0).sum(axis=1)
        if tilted.reals:
            constant = constant + tilted.reals.log_density() + gaussian.log_scale(tilted.reals.whitening)
        if tilted.clamped is not None:
            constant = constant + tilted.clamped @ self.biases[0]
        return inference.log_partition(self.precise.sampler.of(tilted.network), stream, effort) + constant

    def top_layer(self, tilt: Tilt) -> Array:
        """(rows, top layer) mean-field probabilities."""
        top = np.empty((len(tilt), self.hidden[-1]))
        for rows, group in tilt.groups():
            top[rows] = self.precise.tilted(group).network.mean_field()[-1]
        return top

    def stored_states(self, count: int, stream: Stream) -> Array:
        """Chains at `starts`, with as few repeats as can be."""
        assert self.starts is not None
        picks = np.resize(stream.generator().permutation(len(self.starts)), count)
        bits = np.unpackbits(self.starts[picks], axis=1, count=sum(self.network.sizes))
        return self.sampler.pack(self.network.split(bits))

    def describe(self) -> dict[str, Any]:
        facts = {"hidden": list(self.hidden), "sampling": "equilibrium" if self.starts is None else "stored starts"}
        if self.whitening is None:
            return facts
        return facts | {"covariance": "diagonal" if self.whitening.axes is None else "full"}

    def to_arrays(self) -> dict[str, Array]:
        groups = {"weights": self.weights, "biases": self.biases, "means": self.means}
        arrays = {f"{name}.{layer}": array for name, group in groups.items() for layer, array in enumerate(group)}
        if self.centroids is not None:
            arrays |= {"centroids.means": self.centroids.means, "centroids.weights": self.centroids.weights}
        if self.discrete and self.discrete.degrees.any():
            arrays["degrees"] = self.discrete.degrees
        arrays |= self.whitening.to_arrays() if self.whitening else {}
        return arrays if self.starts is None else arrays | {"starts": self.starts}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        discrete, depth = DiscreteUnits.of(kinds, arrays.get("degrees")), len(under("weights", arrays))
        whitening, reals = (
            None if kinds.is_discrete.all() else Whitening.from_arrays(arrays),
            int(np.sum(kinds.is_continuous)),
        )
        weights, biases, means = (
            tuple(arrays[f"{name}.{layer}"] for layer in range(depth + (name != "weights" and bool(discrete))))
            for name in ("weights", "biases", "means")
        )
        hidden = [len(bias) for bias in biases[-depth:]]
        sizes, rows = ([discrete.layer.size, *hidden], discrete.rows + reals) if discrete else (hidden, reals)
        shapes = [*pairwise([rows, *hidden]), *[(size,) for size in sizes] * 2]
        if [own.shape for own in (*weights, *biases, *means)] != shapes or (
            whitening and len(whitening.units) != reals
        ):
            raise ValueError("its layers' sizes don't match")
        if "starts" in arrays and arrays["starts"].shape[1:] != (-(-sum(sizes) // 8),):
            raise ValueError("its stored starts don't match its layers")
        centroids = Centroids(**own) if (own := under("centroids", arrays)) else None
        if centroids and (centroids.means.shape, centroids.weights.shape) != ((COUNT, sum(sizes)), (COUNT,)):
            raise ValueError("its centroids don't match its layers")
        return cls(kinds, discrete, whitening, weights, biases, means, centroids, starts=arrays.get("starts"))

    def _pull(self, values: Any) -> Any:
        """That of the discrete units on the first hidden layer."""
        assert self.discrete is not None
        return matmul(self.discrete.features(like(self.weights[0], values)), self.weights[0][: self.discrete.rows])

    def _refined(self, tilt: Tilt, stream: Stream) -> Tilt:
        """Every round reuses a row's keys, so that sampling error keeps it from settling as little as can be."""
        if self.whitening is None or not tilt.continuous.likelihoods:
            return tilt
        keyed = RowStream.of(stream["refine"], tilt.contents())

        def reals(sites: Tilt, rows: Array) -> tuple[Array, Array]:
            moments = self._moments(sites, keyed.take(rows), True).of_columns(self.kinds.is_continuous, self.kinds)
            return moments.mean, np.asarray(moments.variance)

        return self.refined(tilt, reals)

    def _draw_front(self, count: int, stream: Stream) -> Array:
        """With no tilt."""
        if self.starts is None:
            return inference.draw_front(self.sampler, count, stream)[:, 0]
        sampler, state = self.sampler, self.stored_states(count, stream["starts"])
        for part in blocks(count, 2048):
            sampler.sweep(state[part], _SWEEPS_FROM_A_START, stream[part.start])
        return sampler.front(state)

    def _standard(self, front: Array) -> Array:
        return gaussian.standard_means(self.real_weights, front[:, -self.hidden[0] :])

    def _drawn_standard(self, front: Array, stream: Stream) -> Array:
        standard = self._standard(front)
        return standard + stream["visible"].generator().standard_normal(standard.shape, np.float32)

    def _unwhitened(self, standard: Array) -> Array:
        assert self.whitening is not None
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def _rows(self, front: Array, reals: Array | None) -> Array:
        parts = self.discrete.decoded(front[..., : self.discrete.layer.size]) if self.discrete else {}
        return self.kinds.interleave(parts if reals is None else parts | {Kind.CONTINUOUS: reals})


def _times(matrix: Any, vector: Array) -> Array:
    """On the host, wherever the matrix is."""
    return to_numpy(matrix @ like(matrix, vector))
