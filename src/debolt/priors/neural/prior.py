"""The neural prior as it is stored, and its answers. PyTorch is loaded only when the network is first needed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from debolt.channels import observe
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.prior import LogPartition, Prior
from debolt.core.storage import NOT_STORED
from debolt.core.tilt import Tilt
from debolt.priors.neural.layout import Layout
from debolt.priors.neural.outcomes import Outcomes
from debolt.priors.neural.standardiser import Standardiser
from debolt.runtime import progress
from debolt.runtime.arrays import Array, blocks
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require
from debolt.runtime.randomness import Stream

if TYPE_CHECKING:
    import torch

    from debolt.priors.neural.process import Process

Module = Any  # A `torch.nn.Module`. PyTorch is optional, so its type can't be named.

_NUMBERS_A_BATCH = 2**21  # of evidence. Several arrays of that size are alive at once.
_DIFFUSION_NUMBERS = 8  # for each cell: its evidence, its features and its outputs
_MAX_ROWS_A_BATCH = 1024
_TWICE_SCORED_SHARE = 1 / 8  # of a batch's rows are scored again, to show the Monte Carlo error.


@dataclass(frozen=True, eq=False)
class NetworkPrior(Prior):
    """The distribution that a network's answers imply.

    Attributes
    ----------
    kinds : ColumnKinds
    layout : Layout
    encoding : Standardiser or Outcomes
        How values reach the network. With the first it is a diffusion model, and with the second it unmasks.
    width : int
    has_own_body : bool
        Whether it was fitted with a user's module.
    weights : tuple of arrays
    body : torch.nn.Module or None
        That module.
    device : str or None
    """

    kinds: ColumnKinds
    layout: Layout
    encoding: Standardiser | Outcomes
    width: int
    has_own_body: bool
    weights: tuple[Array, ...] = ()
    body: Module = field(default=None, metadata=NOT_STORED)
    device: str | None = field(default=None, metadata=NOT_STORED)

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw from the posterior of rows with nothing in them."""
        empty = observe(np.full((1, len(self.kinds)), np.nan), None, self.kinds).tilt()
        with progress.bar("Sampling", count) as report:
            samples = []
            for part in blocks(count, self.batch_size(empty)):
                samples.append(self.sample_posterior(empty, stream[part.start], part.stop - part.start)[:, 0])
                report(part.stop)
        return np.vstack(samples)

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Strengthen each row's tilt by the network's own answers, until the row is certain."""
        rows = np.tile(np.arange(len(tilt)), count)
        with self._answering(tilt, stream) as generator:
            parts = blocks(len(rows), self.batch_size(tilt))
            draws = [self._process.draws(tilt.take(rows[part]), self.kinds, generator) for part in parts]
        return np.vstack(draws).reshape(count, len(tilt), -1)

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Give each cell's posterior moments, as the network predicts them."""
        with self._answering(tilt, stream):
            return self._process.moments(tilt, self.kinds)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Give a Monte Carlo estimate of a lower bound."""
        again = slice(math.ceil(_TWICE_SCORED_SHARE * len(tilt)))
        with self._answering(tilt, stream) as generator:
            bounds = self._process.log_bounds(tilt, self.kinds, generator, effort)
            repeats = self._process.log_bounds(tilt.take(again), self.kinds, generator, effort)
        variance = np.full(len(tilt), np.mean(np.square(bounds[again] - repeats)) / 2)
        return LogPartition(bounds, bounds, bounds, variance, tolerance=np.inf, is_bound=True)

    def batch_size(self, tilt: Tilt) -> int:
        """Give how many rows to take at once, so that their evidence stays small."""
        n_numbers = _DIFFUSION_NUMBERS
        if isinstance(self.encoding, Outcomes):
            n_numbers = self.encoding.shares.shape[1]
        return int(np.clip(_NUMBERS_A_BATCH // (n_numbers * len(self.kinds)), 1, _MAX_ROWS_A_BATCH))

    def describe(self) -> dict[str, object]:
        """Give its size."""
        return {"weights": sum(array.size for array in self.weights)}

    def resized(self, height: int, width: int) -> Self:
        """Give the prior of images of another size, which is at least that of its window."""
        shape = (height, width, self.layout.n_columns)
        kinds = ColumnKinds(np.full(math.prod(shape), self.kinds.n_categories[0]))
        return replace(self, kinds=kinds, layout=replace(self.layout, shape=shape))

    def check_stored(self) -> None:
        """Raise an error unless its layout is that of its columns."""
        if math.prod(self.layout.shape) != len(self.kinds) or not self.weights:
            raise ValueError("its network doesn't match its columns")

    def check_network(self) -> None:
        """Raise an error unless its network can be made."""
        _ = self._process

    @cached_property
    def _process(self) -> "Process":
        require("torch", "a neural prior")
        from debolt.priors.neural.building import built

        if self.has_own_body and self.body is None:
            raise InputError(
                "this model was fitted with its user's own network, and a file holds no code. "
                "In Python, give the module again: debolt.load(path, network=module)"
            )
        return built(self, Stream(0))

    @contextmanager
    def _answering(self, tilt: Tilt, stream: Stream) -> Iterator["torch.Generator"]:
        """Yield a PyTorch generator, with no gradients being kept."""
        check_independent_noise(tilt)
        device = self._process.device
        import torch

        from debolt.priors.neural.devices import running

        with running(stream, device) as generator, torch.no_grad():
            yield generator


def check_independent_noise(tilt: Tilt) -> None:
    """Refuse errors that are correlated between cells."""
    if Kind.CONTINUOUS in tilt.factors and tilt.continuous.variance.ndim == 3:
        raise InputError(
            "a neural prior needs noise that falls on each cell apart. For correlated errors, use a mixture."
        )
