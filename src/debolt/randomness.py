"""Random streams addressed by name, so that no result depends on the order of the work."""

import numbers
import secrets
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.errors import InputError

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def _scramble(value: Any) -> Any:
    """SplitMix64's finaliser, of an integer or an array of uint64."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


@dataclass(frozen=True)
class Stream:
    """A seed that splits: `stream["free"][step]` is independent of every other path."""

    seed: int

    def __getitem__(self, label: int | str) -> "Stream":
        number = zlib.crc32(label.encode()) << 32 if isinstance(label, str) else int(label)
        return Stream(_scramble((_scramble(self.seed & _MASK) + (number + 1) * _GOLDEN) & _MASK))

    def keys(self, count: int) -> Array:
        """One 64-bit key for each of `count` chains."""
        counters = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_GOLDEN)
        return _scramble(counters + np.uint64(self["keys"].seed))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    raise InputError(f"random_state must be an integer, a NumPy generator or None, not {random_state!r}")
