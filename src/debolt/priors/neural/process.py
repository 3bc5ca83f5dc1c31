"""What the two ways of learning from a tilt have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.tilt import Tilt
from debolt.priors.neural.layout import Layout
from debolt.priors.neural.networks import Network
from debolt.runtime.arrays import Array


class Process(nn.Module, ABC):
    """A network from a tilt to the posterior, with a way to weaken a tilt and a way to strengthen one.

    Weakening a noisy row's tilt gives a problem whose answer that row shows, which trains the network without clean
    data. To sample, a tilt is strengthened by evidence drawn from the network's own answer, until the row is certain.

    A tilt reaches the network as *evidence*: a tensor of shape (rows, *shape, numbers for each cell).

    Attributes
    ----------
    passes_a_row : int
        How many passes through the network a row's loss takes.
    needs_true_noise : bool
        Whether a weakened tilt teaches it only if the rows really have that noise, which under a distortion they don't.
    has_clean_rows : bool
        Whether it is being trained on rows that have no noise.
    """

    passes_a_row: ClassVar[int]
    needs_true_noise: ClassVar[bool]
    has_clean_rows = False
    network: Network

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.network.head.weight.device

    @abstractmethod
    def evidence(self, tilt: Tilt, kinds: ColumnKinds) -> Tensor:
        """Turn a tilt on windows into evidence for training."""

    @abstractmethod
    def multiplications(self) -> float:
        """Estimate the work of one pass, in a measure that is the same on every machine."""

    def start(self, batches: Iterable[Tensor]) -> None:
        """Set whatever has a closed form, from the evidence of training rows in a random order."""

    @abstractmethod
    def losses(self, evidence: Tensor, draws: Tensor | None, generator: torch.Generator, mirrored: bool) -> Tensor:
        """Give each row's loss at a weaker tilt than its own or, for the last rows, which have `draws`, a stronger."""

    @abstractmethod
    def quick_draws(self, evidence: Tensor, generator: torch.Generator) -> Tensor:
        """Draw from each row's posterior in few passes, for `losses`."""

    @abstractmethod
    def moments(self, tilt: Tilt, kinds: ColumnKinds) -> Moments:
        """Give each cell's posterior moments."""

    @abstractmethod
    def draws(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator) -> Array:
        """Draw (rows, cells) from each row's posterior."""

    @abstractmethod
    def log_bounds(self, tilt: Tilt, kinds: ColumnKinds, generator: torch.Generator, effort: float) -> Array:
        """Give a number for each row whose expectation is a lower bound on its log Σ P(y) tilt(y)."""

    def shaped(self, array: Array, shape: tuple[int, ...]) -> Tensor:
        """Put (rows, cells, numbers) on the device, as (rows, *shape, numbers)."""
        return torch.as_tensor(array, dtype=torch.float32, device=self.device).reshape(len(array), *shape, -1)


def uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Draw from the uniform distribution on [0, 1)."""
    return torch.rand(shape, generator=generator, device=generator.device)


def normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Draw from the standard normal distribution."""
    return torch.randn(shape, generator=generator, device=generator.device)
