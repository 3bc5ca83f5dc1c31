"""A quick mixture of a teacher's samples. It shows how wide they are in each place, and stands in for a slow model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from debolt.channels import Channel, Exact, observe
from debolt.core.kinds import ColumnKinds
from debolt.io.encoding import observe_codes
from debolt.priors.learning.folds import Folds
from debolt.priors.mixture import growth, sizes
from debolt.priors.mixture.base import FiniteMixture
from debolt.priors.mixture.initialisation import gaussian_start
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks, choose
from debolt.runtime.parallel import matmul
from debolt.runtime.randomness import Stream
from debolt.tasks.model_denoising.teacher import Teacher

_MAX_MIXED_COLUMNS = 64  # With more continuous ones, components are slow, and most narrow directions are common to all.
_MAX_MEASURED_COLUMNS = 4096  # A covariance of more continuous ones takes gigabytes, and longer than most fits.
_MAX_FITTED_ROWS = 10_000  # They place the components. Their widths are then measured on all the samples.
_ROWS_A_BLOCK = 4096  # It bounds the memory of the tilts.
_MIN_CLUSTER_ROWS = 10  # Fewer show next to nothing of a width.
# Narrow places show only in a mixture that is near its best, but it needn't be polished.
_EFFORT = replace(growth.THOROUGH, sizes=(1, 2, 4, 8, 12, 16, 24, 32), patience=2, max_epochs=30, max_refit_epochs=30)


@dataclass(frozen=True)
class NoiseAxes:
    """The axes on which a cluster's continuous columns have unit covariance, and a noise's covariance is diagonal.

    Attributes
    ----------
    noise_shares : array of shape (columns,)
        The noise's share of the cluster's variance on each axis. Above 1, the cluster is narrower than the noise.
    projection, loading : arrays of shape (columns, columns)
        `centred @ projection` takes rows to the axes, and `coordinates @ loading` takes them back.
    """

    noise_shares: Array
    projection: Array
    loading: Array


@dataclass(frozen=True)
class Cluster:
    """The samples of one component.

    Attributes
    ----------
    members : array
        Their row numbers.
    weight : float
        Their share of all the samples.
    mean, covariance : arrays
        Of the continuous columns.
    """

    members: Array
    weight: float
    mean: Array
    covariance: Array

    def noise_axes(self, noise: Array) -> NoiseAxes:
        """Diagonalise its covariance together with a noise's."""
        noise_shares, projection = eigh(noise, self.covariance)
        return NoiseAxes(noise_shares.clip(0), projection, matmul(self.covariance, projection).T)


class Sketch:
    """A teacher's samples, as the clusters of a mixture. Each part is worked out when it is first asked for.

    The mixture is fitted through `noise`, if there is one.
    """

    def __init__(self, teacher: Teacher, stream: Stream, noise: Channel | None = None) -> None:
        self.samples = teacher.samples
        self.kinds = teacher.schema.kinds
        self.stream = stream
        self._teacher = teacher
        self._noise = noise or Exact()

    def under(self, noise: Channel) -> "Sketch":
        """Give a sketch for measuring the teacher's error, under this noise.

        From few samples, or from categories, a free mixture lays narrow components on wide ones by chance, which would
        pass for that error. One that is fitted through the noise is narrower than it only where the samples insist.
        """
        has_enough_samples = len(self.samples) >= _MAX_FITTED_ROWS and self.kinds.is_continuous.any()
        if self._teacher_mixture is not None or self._is_wide or has_enough_samples:
            return self
        return Sketch(self._teacher, self.stream, noise)

    @property
    def is_affordable(self) -> bool:
        """Whether the continuous columns are few enough for a whole covariance."""
        return bool(np.sum(self.kinds.is_continuous) <= _MAX_MEASURED_COLUMNS)

    @cached_property
    def mixture(self) -> FiniteMixture:
        """The teacher's own if it is one, and otherwise one whose size held-out samples choose."""
        if self._teacher_mixture is not None:
            return self._teacher_mixture
        rows = self.samples[:_MAX_FITTED_ROWS]
        data = observe_codes(rows, self._teacher.schema, self._noise)
        with progress.hidden():
            if self._is_wide:
                return growth.of_size(data, 1, False, self.stream, _EFFORT)
            folds = Folds.of(data, self.stream["folds"])
            first = sizes.first_trial(folds, False, self.stream, _EFFORT)
            best = sizes.best(sizes.search(folds, first, self.stream, _EFFORT))
            return growth.finished(best.priors[0], data, best.size, self.stream, _EFFORT)

    @cached_property
    def components(self) -> Array:
        """Each sample's component."""
        return self.components_of(self.samples)

    @cached_property
    def clusters(self) -> list[Cluster]:
        """The components that have samples enough to measure, or else all the samples as one."""
        groups = [np.flatnonzero(self.components == component) for component in np.unique(self.components)]
        groups = [members for members in groups if len(members) >= _MIN_CLUSTER_ROWS]
        if not groups:
            groups = [np.arange(len(self.samples))]
        return [self._cluster(members) for members in groups]

    def components_of(self, rows: Array) -> Array:
        """Draw each row's component from its posterior. The likeliest one would cut off the components' tails."""
        if self._is_wide:
            return np.zeros(len(rows), int)
        data = observe_codes(rows, self._teacher.schema, self._noise)
        generator = self.stream["components"].generator()
        drawn = []
        for block in blocks(len(rows), _ROWS_A_BLOCK):
            responsibilities = self.mixture.responsibilities(data.tilt(block))
            drawn.append(choose(responsibilities.T, 1, generator).ravel())
        return np.concatenate(drawn)

    @property
    def _teacher_mixture(self) -> FiniteMixture | None:
        model = self._teacher.model
        if model is not None and isinstance(model.prior_, FiniteMixture):
            return model.prior_
        return None

    @property
    def _is_wide(self) -> bool:
        return bool(np.sum(self.kinds.is_continuous) > _MAX_MIXED_COLUMNS)

    def _cluster(self, members: Array) -> Cluster:
        weight = len(members) / len(self.samples)
        if self.kinds.is_discrete.all():
            return Cluster(members, weight, np.empty(0), np.empty((0, 0)))
        rows = self.samples[np.ix_(members, self.kinds.is_continuous)]
        return Cluster(members, weight, rows.mean(axis=0, dtype=np.float64), shrunk_covariance(rows, self.stream))


def shrunk_covariance(rows: Array, stream: Stream) -> Array:
    """Estimate the covariance that new rows would have, which from few rows isn't the sample covariance."""
    data = observe(rows, None, ColumnKinds.all_continuous(rows.shape[1]))
    whitening = gaussian_start(data, True, stream).whitening
    loading = whitening.scales[:, None] * whitening.axes * whitening.units
    return matmul(loading.T, loading)
