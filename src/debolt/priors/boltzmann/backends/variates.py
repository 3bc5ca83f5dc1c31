"""Random variates for the PyTorch sampler, for a run of sweeps at a time.

Each shape begins with the sweeps, and goes on with the chains in order.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from debolt.runtime.arrays import Array
from debolt.runtime.randomness import RowStream, Stream

# The constants of the hash that `simd` uses for the compiled sampler.
_STRIDE = 0x9E3779B9
_FIRST_FACTOR = 0x21F0AAAD
_SECOND_FACTOR = 0x735A2D97


class Variates(Protocol):
    """A source of float32 variates. `purpose` and `sweeps` tell apart the calls that are made of one source."""

    def uniform(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        """Return variates that are uniform between 0 and 1."""

    def normal(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        """Return standard normal variates."""

    def exponential(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        """Return exponential variates with a mean of 1."""


def variates_for(stream: Stream, chains: int, device: torch.device) -> Variates:
    """Return PyTorch's own generator, which is the faster, unless the stream is keyed by rows."""
    if isinstance(stream, RowStream):
        return _Keyed(stream, chains, device)
    return _Sequential(stream, device)


class _Sequential:
    """What a chain gets depends on how many chains there are, and on its place among them."""

    def __init__(self, stream: Stream, device: torch.device) -> None:
        self._generator = torch.Generator(device).manual_seed(stream.seed % 2**63)
        self._device = device

    def uniform(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        return self._empty(shape).uniform_(generator=self._generator)

    def normal(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        return self._empty(shape).normal_(generator=self._generator)

    def exponential(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        return self._empty(shape).exponential_(generator=self._generator)

    def _empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self._device)


class _Keyed:
    """Each variate is a hash of its chain's key, its sweep and its unit."""

    def __init__(self, stream: RowStream, chains: int, device: torch.device) -> None:
        self._stream = stream
        self._chains = chains
        self._device = device

    def uniform(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        width = int(np.prod(shape[1:])) // self._chains
        counters = np.arange(sweeps.start * width, sweeps.stop * width).astype(np.uint32) * np.uint32(_STRIDE)
        key_halves = self._on_device(self._stream[purpose].keys(self._chains)).reshape(-1, 2)
        bits = self._on_device(counters).reshape(-1, 1, width) + key_halves[:, :1]
        _fold(bits, 16).mul_(_FIRST_FACTOR).bitwise_xor_(key_halves[:, 1:])
        _fold(bits, 15).mul_(_SECOND_FACTOR)
        # The top 23 bits are the best mixed, and float32 holds the middles of that many steps exactly.
        steps = bits.bitwise_right_shift_(9).float()
        return steps.add_(2**22 + 0.5).mul_(2.0**-23).reshape(shape)

    def normal(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        return torch.special.ndtri(self.uniform(purpose, sweeps, shape))

    def exponential(self, purpose: str, sweeps: slice, shape: tuple[int, ...]) -> Tensor:
        return self.uniform(purpose, sweeps, shape).log_().neg_()

    def _on_device(self, words: Array) -> Tensor:
        """PyTorch has little arithmetic on unsigned integers, so their bits go as int32."""
        return torch.tensor(words.view(np.int32), device=self._device)


def _fold(bits: Tensor, shift: int) -> Tensor:
    """Apply `bits ^= bits >> shift` in place, as for unsigned integers."""
    shifted = (bits >> shift).bitwise_and_(2 ** (32 - shift) - 1)
    return bits.bitwise_xor_(shifted)
