"""A mixture whose continuous columns are on their own scales.

Each component's posterior is taken back to the data's units before they are mixed. The moments of the whole posterior
wouldn't do: two clusters on a logarithmic scale would look like one wide lognormal, whose mean is far above both.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from debolt.core import storage
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import Kind
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition
from debolt.core.tilt import Tilt, moments_by_group
from debolt.priors.codes.rescaling import Rescaling
from debolt.priors.gaussian import propagation
from debolt.priors.mixture.base import Assignment, BaseMixture
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_NEGLIGIBLE = 1e-4  # A component with less responsibility than this for a row is skipped.
_MAX_WIDENING = 2.0  # A wide site is nearly an exponential, which would run away along a lognormal's tail.
_PROPOSALS = 8  # for each draw of a row that has noisy cells. A site's upper tail is too long, and these trim it.


@dataclass(frozen=True)
class Rescaled(Wrapper):
    """A prior of the data's columns, made of a mixture and a `Rescaling`.

    Attributes
    ----------
    prior : BaseMixture
        The posteriors of its continuous family have `pair_moments`.
    code : Rescaling
    """

    prior: BaseMixture[Any]
    code: Rescaling

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw rows on the scales, and put them in the data's units."""
        return self.code.draw(self.prior.sample(count, stream), None, stream["code"].generator())

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw under the sites, and resample by the true likelihood."""
        tilt = self._with_gaussian_noise(tilt)
        inner = self.code.tilt(tilt)
        generator = stream["code"].generator()
        draws = self.prior.sample_posterior(inner, stream, count)
        if not self.code.is_corrected(tilt.continuous).any():
            return self.code.draw(draws, tilt, generator)

        highest = np.full(draws.shape[:2], -np.inf)
        for number in range(_PROPOSALS):
            proposals = self.prior.sample_posterior(inner, stream["proposals"][number], count)
            log_weights = self.code.log_importance(proposals, tilt.continuous, inner.continuous)
            keys = log_weights + generator.gumbel(size=highest.shape)  # The Gumbel-max trick picks by weight.
            draws[keys > highest] = proposals[keys > highest]
            highest = np.maximum(highest, keys)
        return self.code.draw(draws, tilt, generator)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each row's moments in the data's units."""

        def of_group(group: Tilt) -> Moments:
            moments, _ = self._corrected(self._with_gaussian_noise(group), with_variance)
            return moments

        return moments_by_group(tilt, of_group)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give each row's log-likelihood. The sites alone would overstate that of narrow components."""
        tilt = self._with_gaussian_noise(tilt)
        if self.code.is_corrected(tilt.continuous).any():
            _, log_likelihoods = self._corrected(tilt, with_variance=False)
            return LogPartition.exactly(log_likelihoods)
        return self.prior.log_tilted_partition(self.code.tilt(tilt), stream, effort)

    def describe(self) -> dict[str, object]:
        """Give the inner prior's facts and the code's."""
        return self.prior.describe() | self.code.describe()

    def to_arrays(self) -> dict[str, Array]:
        """Give the inner prior's arrays, and the code's under its name."""
        return self.prior.to_arrays() | storage.to_arrays(self.code, self.code.name)

    def _corrected(self, outer: Tilt, with_variance: bool) -> tuple[Moments, Array]:
        """Give the moments and log-likelihoods under a Gaussian tilt in the data's units."""
        inner = self.code.tilt(outer)

        def of_block(block: Tilt, rows: slice) -> tuple[Moments, Array]:
            return self._of_block(outer.continuous.take(rows), block, with_variance)

        moments, log_likelihoods = zip(*self.prior.map_blocks(inner, of_block), strict=True)
        return Moments.joined(moments), np.concatenate(log_likelihoods)

    def _of_block(self, outer: ContinuousTilt, inner: Tilt, with_variance: bool) -> tuple[Moments, Array]:
        posteriors = {kind: family.given(inner) for kind, family in self.prior.families.items()}
        assignment = Assignment.of(self.prior.weights, posteriors.values(), inner)
        # A row whose continuous cells are all exact has nothing to take back to the data's units.
        is_uncertain = ~outer.exact.all(axis=1)
        responsibilities = assignment.responsibilities
        components, rows = np.nonzero((responsibilities > _NEGLIGIBLE) & is_uncertain)
        mean, variance = posteriors.pop(Kind.CONTINUOUS).pair_moments(components, rows)
        sites = inner.continuous.take(rows)
        means, variances, gains = self.code.outer_moments(mean, variance, outer.take(rows), sites)

        log_joint = np.log(responsibilities[components, rows]) + gains
        log_totals = np.where(is_uncertain, -np.inf, 0)
        np.logaddexp.at(log_totals, rows, log_joint)
        shares = np.exp(log_joint - log_totals[rows])
        responsibilities = np.where(is_uncertain, 0, responsibilities)
        responsibilities[components, rows] = shares
        mixing = sparse.csr_array((shares, (rows, np.arange(len(rows)))), (len(outer), len(rows)))
        mean = np.where(outer.exact, outer.observed, mixing @ means)
        variance = np.where(outer.exact, 0, mixing @ (variances + np.square(means - mean[rows])))

        moments = {kind: part.moments(responsibilities, with_variance) for kind, part in posteriors.items()}
        moments[Kind.CONTINUOUS] = Moments(mean, variance if with_variance else None)
        return Moments.interleaved(moments, self.kinds), assignment.log_evidence + log_totals

    def _with_gaussian_noise(self, tilt: Tilt) -> Tilt:
        """Replace any other likelihoods by Gaussians in the data's units, by expectation propagation."""

        def posterior(sites: ContinuousTilt, rows: Array) -> tuple[Array, Array]:
            moments, _ = self._corrected(tilt.take(rows).replaced(sites), with_variance=True)
            moments = moments.of_columns(self.kinds.is_continuous, self.kinds)
            return moments.mean, np.asarray(moments.variance)

        sites, log_constant = propagation.refined_by_row(tilt.continuous, posterior, max_widening=_MAX_WIDENING)
        return replace(tilt.replaced(sites), log_constant=tilt.log_constant + log_constant)
