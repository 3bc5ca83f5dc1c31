"""A mixture of Gaussians with full covariances.

Learning one through Gaussian noise is extreme deconvolution (Bovy, Hogg and Roweis, 2011).
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from debolt import parallel
from debolt.arrays import Array, blocks, choose
from debolt.priors.base import Estimate, Moments
from debolt.priors.gaussian.whitening import Conditioned, Whitening
from debolt.priors.mixture.rows import Filters, OwnNoise, SharedNoise
from debolt.randomness import Stream
from debolt.tilt import GaussianTilt

_FLOOR = 1e-6


@dataclass(frozen=True)
class GaussianMixture:
    """Its means (components, n) and covariances (components, n, n) are of (y − centre) / units."""

    kind: ClassVar[str] = "mixture"
    binary: ClassVar[bool] = False
    log_partition_offset: ClassVar[float] = 0.0

    centre: Array
    units: Array
    shares: Array
    means: Array
    covariances: Array
    _filters: dict[bytes, Filters] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, whitening: Whitening) -> Self:
        loading = whitening.unwhiten(np.eye(len(whitening.centre))) / whitening.units
        return cls(
            whitening.centre, whitening.units, np.ones(1), np.zeros((1, len(loading))), (loading.T @ loading)[None]
        )

    @property
    def columns(self) -> int:
        return len(self.centre)

    def rows_a_batch(self, tilt: GaussianTilt) -> int:
        return 4096

    def log_partition(self, stream: Stream, effort: float = 1.0) -> Estimate:
        return Estimate.exactly(0.0)

    def log_tilted_partition(self, tilt: GaussianTilt, stream: Stream, effort: float = 1.0) -> Estimate:
        return Estimate.exactly(np.concatenate(self._each_block(tilt, lambda block: block.log_evidence)))

    def posterior(self, tilt: GaussianTilt, stream: Stream, spread: bool = False) -> Moments:
        parts = self._each_block(tilt, lambda block: block.moments(spread))
        mean = np.where(tilt.exact, tilt.observed, self.centre + self.units * np.concatenate([p[0] for p in parts]))
        if not spread:
            return Moments(mean)
        return Moments(mean, np.where(tilt.exact, 0, np.concatenate([p[1] for p in parts]).clip(0) * self.units**2))

    def sample_posterior(self, tilt: GaussianTilt, stream: Stream, count: int) -> Array:
        generator = stream.generator()
        picks = choose(np.concatenate(self._each_block(tilt, lambda block: block.chances.T)), count, generator).T
        draws = np.empty((count, *tilt.observed.shape))
        for component in np.unique(picks):
            samples, rows = np.nonzero(picks == component)
            whitening = self._whitening(component)
            for part in blocks(len(rows), 2**22 // self.columns**2 + 1):
                given = Conditioned(whitening, tilt.take(rows[part]), np.dtype(np.float64))
                draws[samples[part], rows[part]] = given.draw(np.zeros(self.columns), generator)
        return draws

    def sample(self, count: int, stream: Stream) -> Array:
        generator = stream.generator()
        picks = generator.choice(len(self.shares), count, p=self.shares)
        rows = generator.standard_normal((count, self.columns))
        for component in np.unique(picks):
            whitening = self._whitening(component)
            rows[picks == component] = whitening.centre + whitening.unwhiten(rows[picks == component])
        return rows

    def statistics(self, tilt: GaussianTilt) -> list[Array]:
        """Summed over the rows: log Z′, and each component's rows and first and second moments about its mean."""
        parts = self._each_block(tilt, lambda block: [block.log_evidence.sum(), *block.statistics()])
        return [np.asarray(np.sum(sums, axis=0, dtype=np.float64)) for sums in zip(*parts, strict=True)]

    def improved(self, statistics: list[Array]) -> Self:
        """The closed-form step.

        Where all rows shared one noise the moments are the observed rows', and the noise comes off in one
        step. EM on the clean rows' moments would creep there over hundreds.
        """
        _, counts, first, second, noise = statistics
        counts = counts + 1e-6
        shift = first / counts[:, None]
        scatter = second / counts[:, None, None] - shift[:, :, None] * shift[:, None]
        scatter = (scatter + scatter.mT) / 2  # Each step would multiply any asymmetry that rounding left.
        level = noise / counts.sum()
        if level.min() > 0:
            scale = np.sqrt(np.outer(level, level))
            values, vectors = np.linalg.eigh(scatter / scale)
            values = _shrunk(values, self.columns / counts[:, None])
            covariances = (vectors * values[:, None]) @ vectors.mT * scale
        else:  # A few rows' worth of pull toward a round shape stops a component collapsing onto its rows.
            round_shape = np.diag(counts @ np.diagonal(scatter, axis1=1, axis2=2) / counts.sum())
            doubt = (0.2 * self.columns / (counts + 0.2 * self.columns))[:, None, None]
            covariances = (1 - doubt) * scatter + doubt * 0.1 * round_shape
        covariances += _FLOOR * np.eye(self.columns)
        return replace(self, shares=counts / counts.sum(), means=self.means + shift, covariances=covariances)

    def split(self, parents: Array, generator: np.random.Generator) -> Self:
        """With a twin for each of these components: apart along a random direction, and one wider than the other."""
        standard = generator.standard_normal((len(parents), self.columns, 1))
        covariances = self.covariances[parents]
        pulled = covariances @ standard
        nudge = 0.6 * (pulled / np.sqrt(standard.mT @ pulled))[:, :, 0]
        narrowed = covariances - nudge[:, :, None] * nudge[:, None]
        shares, means, kept = self.shares.copy(), self.means.copy(), self.covariances.copy()
        shares[parents] /= 2
        means[parents] -= nudge
        kept[parents] = 0.8 * narrowed
        grown = (shares, shares[parents]), (means, self.means[parents] + nudge), (kept, 1.2 * narrowed)
        return type(self)(self.centre, self.units, *map(np.concatenate, grown))

    @property
    def looseness(self) -> Array:
        """How much each component stands to gain from a split."""
        return self.shares**1.5 * np.trace(self.covariances, axis1=1, axis2=2)

    def describe(self) -> dict[str, Any]:
        return {"visible": "gaussian", "components": len(self.shares)}

    def to_arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("centre", "units", "shares", "means", "covariances")}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        mixture = cls(**arrays)
        count, size = mixture.means.shape
        shapes = [array.shape for array in mixture.to_arrays().values()]
        if shapes != [(size,), (size,), (count,), (count, size), (count, size, size)]:
            raise ValueError("its components don't match")
        np.linalg.cholesky(mixture.covariances)
        return mixture

    def filters(self, variance: Array) -> Filters:
        """For rows that share this noise, in the data's units."""
        key = variance.tobytes()
        filters = self._filters.get(key) or Filters(self, variance / self.units**2)
        if len(self._filters) < 4:
            self._filters[key] = filters
        return filters

    def _whitening(self, component: int) -> Whitening:
        root = np.linalg.cholesky(self.covariances[component]).T
        centre = self.centre + self.units * self.means[component]
        return Whitening(centre, self.units, np.ones(self.columns), root, orthonormal=False)

    def _each_block(self, tilt: GaussianTilt, answer: Any) -> list[Any]:
        if tilt.variance.ndim == 1 and tilt.seen.all():
            filters = self.filters(tilt.variance)
            parts = blocks(len(tilt), 2048)
            return parallel.run(lambda part: answer(SharedNoise(self, tilt.take(part), filters)), parts)
        parts = blocks(len(tilt), int(np.clip(2**20 // self.covariances.size, 8, 1024)))
        return parallel.run(lambda part: answer(OwnNoise(self, tilt.take(part))), parts)


def _shrunk(values: Array, ratio: Array) -> Array:
    """Clean variances from the eigenvalues of observed rows, in units of the noise. `ratio` is columns over rows.

    Noise alone spreads eigenvalues up to (1 + √ratio)², and inflates those above that. Undoing this is the
    spiked covariance model's estimate of the variance that new rows have along each observed axis.
    """
    edge = (1 + np.sqrt(ratio)) ** 2
    middle = np.maximum(values, edge) - 1 - ratio
    spike = (middle + np.sqrt(np.maximum(middle**2 - 4 * ratio, 0))) / 2
    unseen = np.sqrt(np.minimum(ratio, 1))  # about the most variance that these rows can't tell from none
    # Wide rows, such as patches, have next to nothing on most axes. A few columns seldom have an empty one.
    least = np.clip((6 / values.shape[-1]) ** 2 - 0.02, 0, 0.7) * unseen
    return np.maximum(spike * (1 - ratio / spike**2) / (1 + ratio / spike), least) + 0.02 * unseen
