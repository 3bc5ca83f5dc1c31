"""A Boltzmann machine as a prior: visible units of any kinds, under layers of binary hidden units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from debolt.core import storage
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Tilt, moments_by_group
from debolt.priors.boltzmann.backends import sampler_for
from debolt.priors.boltzmann.backends.base import Sampler
from debolt.priors.boltzmann.energy import Energy
from debolt.priors.boltzmann.sampling import inference
from debolt.priors.boltzmann.stored import StoredLayers
from debolt.priors.boltzmann.units import gaussian
from debolt.priors.gaussian import propagation
from debolt.priors.gaussian.solvers import cells_a_row
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.runtime.arrays import Array, blocks, flattened, like, to_numpy
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import RowStream, Stream

_SWEEPS_FROM_A_START = 100  # More would part chains that share a start further, and take longer.
_CHAINS_A_CALL = 2048  # Kernels can't be interrupted, so each call is kept short.
_CELLS_A_BATCH = 2**24  # 128 MiB in float64
_CELLS_A_UNIT = 16  # A rough allowance for a row's chains and their working arrays.


@dataclass(frozen=True, eq=False)
class Machine(Energy, Prior):
    """A restricted or deep Boltzmann machine: P(y) = Σ over h of exp(−E(y, h)) / Z.

    `Energy` holds the parameters. This class answers a prior's questions, by exact sums or by Gibbs sampling.

    Attributes
    ----------
    starts : array of shape (count, bytes) or None
        Packed states from which to sample, in a machine whose modes annealing can't weigh.
    device : str or None
        The PyTorch device that its chains run on, or None for the compiled kernels.
    """

    starts: Array | None = field(default=None, kw_only=True)
    device: str | None = field(default=None, kw_only=True)

    @cached_property
    def sampler(self) -> Sampler:
        """The sampler of the untilted network."""
        return sampler_for(self.network, self.device)

    def on(self, device: str | None) -> Self:
        """Give the same machine, with its chains run on this device."""
        if device == self.device:
            return self
        return replace(self, device=device)

    # Samples of the prior

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw (count, columns) from P(y)."""
        return self._draw_rows(self._draw_front(count, stream), stream)

    def sample_means(self, count: int, stream: Stream) -> Array:
        """Give E[y | h] of the Gaussian units for fresh draws of h, which are samples less the units' own noise."""
        return self._unwhitened(self._standard_means(self._draw_front(count, stream)))

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Run block Gibbs sampling from these rows. Each sweep draws the hidden layers, and then the visible one."""
        layers = [np.zeros((len(rows), size), bool) for size in self.hidden]
        if self.discrete is not None:
            layers.insert(0, self.discrete.encoded(rows, self.kinds))
        state = self.sampler.pack(layers)
        if self.whitening is None:
            self.sampler.sweep(state, sweeps, stream, odd_first=True)
        else:
            standard = self.whitening.whiten(rows[:, self.kinds.is_continuous] - self.whitening.centre)
            self._sweep_with_gaussian_units(state, standard, sweeps, stream)
        return self._draw_rows(self.sampler.front(state), stream)

    def stored_states(self, count: int, stream: Stream) -> Array:
        """Give the state of `count` chains that stand at `starts`, with as few repeats as possible."""
        assert self.starts is not None
        picks = np.resize(stream.generator().permutation(len(self.starts)), count)
        units = np.unpackbits(self.starts[picks], axis=1, count=sum(self.network.sizes))
        return self.sampler.pack(self.network.split(units))

    def _draw_front(self, count: int, stream: Stream) -> Array:
        """Draw the layers that the visible units depend on, with no tilt."""
        if self.starts is None:
            return inference.draw_front(self.sampler, count, stream)[:, 0]
        state = self.stored_states(count, stream["starts"])
        for chains in blocks(count, _CHAINS_A_CALL):
            self.sampler.sweep(state[chains], _SWEEPS_FROM_A_START, stream[chains.start])
        return self.sampler.front(state)

    def _draw_rows(self, front: Array, stream: Stream) -> Array:
        """Complete values of the front layers into rows, by drawing the Gaussian units."""
        parts = self._discrete_columns(front)
        if self.whitening is not None:
            means = self._standard_means(front)
            noise = stream["visible"].generator().standard_normal(means.shape, np.float32)
            parts[Kind.CONTINUOUS] = self._unwhitened(means + noise)
        return self.kinds.interleave(parts)

    def _sweep_with_gaussian_units(self, state: Array, standard: Array, sweeps: int, stream: Stream) -> None:
        """Alternate in place between the binary layers and the Gaussian units, whose whitened start is `standard`.

        The Gaussian units act only through their field on the first hidden layer, so that is drawn in their place.
        """
        hidden_field = matmul(like(self.real_weights, standard), self.real_weights)
        for sweep in range(sweeps):
            if sweep > 0:
                hidden = self._first_hidden_of(self.sampler.front(state))
                noise = self.sampler.normal(len(state), len(self._field_root), stream[sweep]["visible"])
                hidden_field = gaussian.draw_field(self._field_root, hidden, noise)
            network = replace(self.network, tilts={self.first_hidden: hidden_field}, lateral=None)
            self.sampler.of(network).sweep(state, 1, stream[sweep], odd_first=self.discrete is not None)

    @cached_property
    def _field_root(self) -> Array:
        """The triangular R for which RᵀR = WᵀW, the covariance of the Gaussian units' field."""
        return np.asarray(np.linalg.qr(self.precise.real_weights, mode="r"), np.float32)

    # Posteriors

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw (count, rows, columns) from P(y) times each row's tilt."""
        machine = self._for_posteriors()
        tilted = machine.tilted(self._gaussian_tilt(tilt, stream), clamp=False)
        fronts = inference.draw_front(machine.sampler.of(tilted.network), count, stream)
        parts = self._discrete_columns(fronts)
        if tilted.reals is not None:
            generator = stream["visible"].generator()
            draws = [tilted.reals.draw(self._standard_means(front), generator) for front in fronts]
            parts[Kind.CONTINUOUS] = np.stack(draws)
        return self.kinds.interleave(parts)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each row's posterior moments. Where they are sampled, its chains are keyed by its own tilt."""

        def moments_of(group: Tilt) -> Moments:
            row_stream = RowStream.of(stream, group.contents())
            return self._moments(self._gaussian_tilt(group, stream), row_stream, with_variance)

        return moments_by_group(tilt, moments_of)

    def top_layer(self, tilt: Tilt) -> Array:
        """Give the (rows, units) mean-field posterior probabilities of the top hidden layer."""
        probabilities = np.empty((len(tilt), self.hidden[-1]))
        for rows, group in tilt.groups():
            probabilities[rows] = self.precise.tilted(group).network.mean_field()[-1]
        return probabilities

    def refined(self, tilt: Tilt, reals: Callable[[Tilt, Array], tuple[Array, Array]], *rounds: int) -> Tilt:
        """Replace a tilt's non-Gaussian likelihoods with Gaussian ones, by expectation propagation.

        `reals` takes the tilt of some rows and their row numbers, and gives the posterior means and variances of their
        continuous columns. `rounds`, if given, is the most rounds to run.
        """
        if self.whitening is None or not tilt.continuous.likelihoods:
            return tilt

        def posterior(sites: ContinuousTilt, rows: Array) -> tuple[Array, Array]:
            return reals(tilt.take(rows).replaced(sites), rows)

        sites, log_constant = propagation.refined_by_row(tilt.continuous, posterior, *rounds)
        return replace(tilt.replaced(sites), log_constant=tilt.log_constant + log_constant)

    def _gaussian_tilt(self, tilt: Tilt, stream: Stream) -> Tilt:
        """Refine a tilt against this machine's own posterior."""
        if self.whitening is None or not tilt.continuous.likelihoods:
            return tilt
        # Every round reuses a row's random numbers, so that sampling error doesn't keep it from converging.
        row_stream = RowStream.of(stream["refine"], tilt.contents())

        def mean_and_variance(sites: Tilt, rows: Array) -> tuple[Array, Array]:
            moments = self._moments(sites, row_stream.take(rows), with_variance=True)
            continuous = moments.of_columns(self.kinds.is_continuous, self.kinds)
            return continuous.mean, np.asarray(continuous.variance)

        return self.refined(tilt, mean_and_variance)

    def _moments(self, tilt: Tilt, stream: RowStream, with_variance: bool) -> Moments:
        """Give the posterior moments of one group of rows, whose likelihoods are all Gaussian."""
        machine = self._for_posteriors()
        tilted = machine.tilted(tilt)
        sampler = machine.sampler.of(tilted.network)
        if all(factor.exact.all() for factor in tilt.factors.values()):
            front_means = np.zeros((len(tilt), self.hidden[0]))  # Exact cells don't depend on these.
        else:
            front_means = inference.front_means(sampler, stream)

        parts = {}
        if self.discrete is not None:
            if tilted.clamped is None:
                unit_means = front_means[:, : self.discrete.layer.size]
            else:
                unit_means = to_numpy(tilted.clamped)
            parts = self.discrete.moments(unit_means, tilt, with_variance)
        if tilted.reals is not None:
            hidden_means = self._first_hidden_of(front_means)
            mean = tilted.reals.clean_mean(gaussian.standard_means(machine.real_weights, hidden_means))
            variance = None
            if with_variance:
                variance = _total_variance(tilted.reals, machine.real_weights, sampler, hidden_means, mean, stream)
            parts[Kind.CONTINUOUS] = Moments(mean, variance)
        return Moments.interleaved(parts, self.kinds)

    def _for_posteriors(self) -> Self:
        """Give the machine in float64 if it has Gaussian units, whose tilted couplings are a small difference."""
        if self.whitening is None:
            return self
        return self.precise

    # Likelihoods

    def log_partition(self, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give log Z, exactly in a small machine and otherwise by annealed importance sampling (AIS)."""
        log_partition = inference.log_partition(self.precise.sampler, stream, effort)
        if self.whitening is None:
            return log_partition
        return log_partition + gaussian.log_scale(self.whitening)

    @property
    def log_partition_offset(self) -> float:
        """What the natural parameters add to log Z: the ½ μ Λ μ that completes their square."""
        if self.whitening is None:
            return 0.0
        return float(np.square(self.whitening.whiten(self.whitening.centre)).sum() / 2)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give each row's log Σ P(y) tilt(y), plus `log_partition`."""
        tilt = self._gaussian_tilt(tilt, stream)
        tilted = self.precise.tilted(tilt)
        network = tilted.network
        constant = tilt.log_constant
        if tilted.reals is not None or tilted.clamped is not None:
            # The hidden layer's tilt is a field, but a network counts a tilt only where a unit goes against it.
            constant = constant + np.maximum(network.tilts[network.front], 0).sum(axis=1)
        if tilted.reals is not None:
            constant = constant + tilted.reals.log_density() + gaussian.log_scale(tilted.reals.whitening)
        if tilted.clamped is not None:
            constant = constant + tilted.clamped @ self.biases[0]
        return inference.log_partition(self.precise.sampler.of(network), stream, effort) + constant

    # Size and storage

    def batch_size(self, tilt: Tilt) -> int:
        """Say how many rows like these fit in the memory allowed for a batch."""
        cells = 0
        if self.discrete is not None:
            cells += _CELLS_A_UNIT * sum(self.network.sizes)
        if self.whitening is None:
            return max(64, _CELLS_A_BATCH // cells)
        cells += _CELLS_A_UNIT * len(self.real_weights)
        continuous = tilt.continuous
        if not continuous.alike:
            cells += 3 * self.hidden[0] ** 2  # Each row has its own lateral couplings.
            if self.whitening.axes is not None or continuous.variance.ndim == 3:
                cells += cells_a_row(continuous.variance, continuous.seen)
        return int(np.clip(_CELLS_A_BATCH // cells, 2, 4096))

    def describe(self) -> dict[str, object]:
        """Give its hidden layers' sizes, how it is sampled, and the form of any covariance."""
        facts: dict[str, object] = {"hidden": list(self.hidden), "sampling": "equilibrium"}
        if self.starts is not None:
            facts["sampling"] = "stored starts"
        if self.whitening is not None:
            facts["covariance"] = "diagonal" if self.whitening.axes is None else "full"
        return facts

    def to_arrays(self) -> dict[str, Array]:
        """Give its arrays under the names of `StoredLayers`. Any that are on a device stay there."""
        per_layer = {"weights": self.weights, "biases": self.biases, "means": self.means}
        arrays = flattened({name: dict(enumerate(layers)) for name, layers in per_layer.items()})
        arrays |= storage.to_arrays(self.centroids, "centroids")
        if self.discrete is not None and self.discrete.degrees.any():
            arrays["degrees"] = self.discrete.degrees
        if self.whitening is not None:
            arrays |= self.whitening.to_arrays()
        return arrays | storage.to_arrays(self.starts, "starts")

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], kinds: ColumnKinds) -> Self:
        """Read what `to_arrays` gave. It raises ValueError or KeyError if they don't make a machine."""
        stored = storage.from_arrays(StoredLayers, arrays, kinds)
        whitening = None
        if kinds.is_continuous.any():
            whitening = Whitening.from_arrays(arrays)
            if len(whitening.units) != kinds.is_continuous.sum():
                raise ValueError("its layers' sizes don't match")
        layers = (stored.weights, stored.biases, stored.means)
        return cls(kinds, stored.discrete, whitening, *layers, stored.centroids, starts=stored.starts)

    # From the front layers to columns

    def _first_hidden_of(self, front: Array) -> Array:
        return front[:, -self.hidden[0] :]

    def _standard_means(self, front: Array) -> Array:
        return gaussian.standard_means(self.real_weights, self._first_hidden_of(front))

    def _unwhitened(self, standard: Array) -> Array:
        assert self.whitening is not None
        return self.whitening.centre + self.whitening.unwhiten(standard)

    def _discrete_columns(self, front: Array) -> dict[Kind, Array]:
        if self.discrete is None:
            return {}
        return self.discrete.decoded(front[..., : self.discrete.layer.size])


def _total_variance(
    reals: Conditioned, weights: Array, sampler: Sampler, hidden_means: Array, mean: Array, stream: RowStream
) -> Array:
    """Give Var y of the Gaussian units as E Var[y | h] + Var E[y | h], where `mean` is E y."""
    variance = reals.clean_variance()
    if reals.clamped:
        return variance
    for deviation in inference.deviations(sampler, hidden_means, stream["spread"]):
        shifted_mean = reals.clean_mean(gaussian.standard_means(weights, hidden_means + deviation))
        variance += np.square(shifted_mean - mean)
    return variance
