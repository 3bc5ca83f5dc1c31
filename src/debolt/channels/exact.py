"""No noise."""

import numpy as np

from debolt.channels.lookup import looked_up
from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import BinaryTilt, ContinuousTilt, Tilt
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.errors import InputError


class Exact(Channel):
    """Rows that are clean, but for their blanks. With `probabilities`, a bit between 0 and 1 is P(1)."""

    kinds = (Kind.CONTINUOUS, Kind.BINARY, Kind.CATEGORICAL)

    def __init__(self, probabilities: bool = False) -> None:
        self.probabilities = probabilities

    @property
    def is_noise(self) -> bool:
        return False

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        if kinds.max_categories == 2 and (place := first_non_binary(observed, self.probabilities)):
            allowed = "between 0 and 1" if self.probabilities else "that are 0 or 1"
            raise InputError(f"a binary model needs values {allowed}, but {place}")

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        if kinds.max_categories == 0:
            return Tilt.of(ContinuousTilt.of(observed, np.zeros(())), np.zeros(len(observed)))
        if kinds.max_categories > 2:
            return looked_up(
                np.tile(np.where(np.eye(kinds.max_categories), 0, -np.inf), (len(kinds), 1, 1)), observed, kinds
            )
        seen = observed == observed
        values = observed if seen.all() else np.where(seen, observed, 0)
        values = values.view(np.uint8) if values.dtype == bool else values
        return Tilt.of(BinaryTilt(np.broadcast_to(0.0, values.shape), seen, values), np.zeros(len(values)))

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        return clean

    def unbiased(self, observed: Array) -> Array:
        return observed.astype(np.float64)

    def indicators(self, kinds: ColumnKinds) -> Array:
        return np.tile(np.eye(kinds.max_categories), (len(kinds), 1, 1))

    def describe(self) -> str:
        return "none"
