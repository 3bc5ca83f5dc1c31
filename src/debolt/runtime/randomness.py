"""Random streams addressed by name, so that no result depends on the order of the work."""

import numbers
import secrets
import zlib
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError

RandomState = int | np.random.Generator | np.random.RandomState | None

Bits = TypeVar("Bits", int, Array)

_MASK = 2**64 - 1  # It makes Python's integers wrap round as uint64 does.
_GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's increment: 2⁶⁴ over the golden ratio.


def _scramble(value: Bits) -> Bits:
    """Apply SplitMix64's finaliser to an integer, or to an array of uint64."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


@dataclass(frozen=True)
class Stream:
    """A seed that splits by labels: `stream["free"][step]` is independent of every other path.

    Attributes
    ----------
    seed : int

    Examples
    --------
    >>> stream = Stream(0)
    >>> stream["folds"][2] == stream["folds"][2], stream["folds"][2] == stream["folds"][3]
    (True, False)
    """

    seed: int

    def __getitem__(self, label: int | str) -> "Stream":
        # Text goes in the upper half of the bits, apart from any small number.
        number = zlib.crc32(label.encode()) << 32 if isinstance(label, str) else int(label)
        state = _scramble(self.seed & _MASK) + (number + 1) * _GOLDEN
        return Stream(_scramble(state & _MASK))

    def keys(self, count: int) -> Array:
        """Give one 64-bit key for each of `count` chains."""
        counters = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_GOLDEN)
        return _scramble(counters + np.uint64(self["keys"].seed))

    def generator(self) -> np.random.Generator:
        """Make a NumPy generator. Each call starts the same sequence again."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True, eq=False)
class RowStream(Stream):
    """A stream whose keys follow each row's contents, so that a row gets the same ones in any batch.

    Identical rows get identical keys. That suits an estimate, but not draws, which must be independent.

    Attributes
    ----------
    fingerprints : array of shape (rows,)
        A 64-bit hash of each row.
    """

    fingerprints: Array

    @classmethod
    def of(cls, stream: Stream, contents: Array) -> "RowStream":
        """Key `stream` by these (rows, numbers). They are read as float32, so rounding errors don't change a key."""
        with np.errstate(over="ignore"):
            rounded = contents.astype(np.float32)
        rounded += 0  # This turns −0 into 0.
        multipliers = Stream(0).keys(rounded.shape[1])
        sums = np.einsum("ri,i->r", rounded.view(np.uint32), multipliers)
        return cls(stream.seed, _scramble(sums))

    def __getitem__(self, label: int | str) -> "RowStream":
        return RowStream(super().__getitem__(label).seed, self.fingerprints)

    def take(self, rows: Index) -> "RowStream":
        """Give the stream of these rows alone."""
        return RowStream(self.seed, self.fingerprints[rows])

    def keys(self, count: int) -> Array:
        """Give one key for each of `count` chains, which are shared out evenly, in order, among the rows."""
        chain_keys = Stream(self.seed).keys(count // len(self.fingerprints))
        return _scramble(self.fingerprints[:, None] + chain_keys).reshape(-1)

    def generator(self) -> np.random.Generator:
        """Refuse, since what a generator gives a row depends on the rows before it."""
        raise TypeError("a stream that is keyed by rows has no generator")


def row_hashes(values: Array) -> Array:
    """Give a 64-bit hash of each row of (rows, columns), which is the same for any type of number and any NaN."""
    numbers = np.asarray(values, np.float64)
    words = np.where(np.isnan(numbers), np.inf, numbers).view(np.uint64)
    multipliers = Stream(0).keys(words.shape[1]) | np.uint64(1)
    return (words ^ (words >> np.uint64(32))) @ multipliers


def seed_from(random_state: RandomState) -> int:
    """Turn a user's `random_state` into a seed. None gives a fresh one, and a generator is advanced."""
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    raise InputError(f"random_state must be an integer, a NumPy generator or None, not {random_state!r}")
