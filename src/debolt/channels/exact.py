"""No noise."""

import numpy as np

from debolt.channels.lookup import looked_up
from debolt.core.channel import Channel
from debolt.core.factors import BinaryTilt, ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, first_non_binary, is_seen
from debolt.runtime.errors import InputError


class Exact(Channel):
    """The channel of rows that are clean, but for their missing values.

    Parameters
    ----------
    probabilities : bool
        Whether a binary column may hold values between 0 and 1, which are then P(y = 1).
    """

    kinds = (Kind.CONTINUOUS, Kind.BINARY, Kind.CATEGORICAL)

    def __init__(self, probabilities: bool = False) -> None:
        self.probabilities = probabilities

    @property
    def is_noise(self) -> bool:
        """False, since it changes no value."""
        return False

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse values that a binary column can't hold."""
        if kinds.max_categories != 2:
            return
        place = first_non_binary(observed, self.probabilities)
        if place is not None:
            allowed = "between 0 and 1" if self.probabilities else "that are 0 or 1"
            raise InputError(f"a binary model needs values {allowed}, but {place}")

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Fix each cell at its observed value, and leave the missing ones free."""
        if kinds.max_categories > 2:
            log_weights = np.where(self.indicators(kinds), 0, -np.inf)
            return looked_up(log_weights, observed, kinds)
        log_constant = np.zeros(len(observed))
        if kinds.max_categories == 2:
            return Tilt.of(_exact_binary(observed), log_constant)
        return Tilt.of(ContinuousTilt.of(observed, variance=np.zeros(())), log_constant)

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Give the clean rows themselves."""
        return clean

    def unbiased(self, observed: Array) -> Array:
        """Give the observed values."""
        return observed.astype(np.float64)

    def indicators(self, kinds: ColumnKinds) -> Array:
        """Give an identity matrix for each column."""
        return np.tile(np.eye(kinds.max_categories), (len(kinds), 1, 1))

    def describe(self) -> str:
        """Say that there is no noise."""
        return "none"


def _exact_binary(observed: Array) -> BinaryTilt:
    seen = is_seen(observed)
    values = observed
    if not seen.all():
        values = np.where(seen, observed, 0)
    if values.dtype == bool:
        values = values.view(np.uint8)
    return BinaryTilt(field=np.broadcast_to(0.0, values.shape), exact=seen, value=values)
