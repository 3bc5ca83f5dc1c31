"""A data set's tilts, kept on a device."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from debolt.arrays import Array, blocks
from debolt.priors.boltzmann.pytorch.sweeps import on
from debolt.tilt import TiltedRows

_MOST_BYTES = 2**32  # Larger data is sent a batch at a time.
_ROWS_A_COPY = 4096
_TYPES = {"exact": torch.bool, "seen": torch.bool, "field": torch.float32}


@dataclass(frozen=True)
class ResidentRows:
    whole: Any
    shape: tuple[int, int]

    def tilt(self, rows: Array | slice) -> Any:
        return self.whole.take(rows if isinstance(rows, slice) else on(self.whole.observed.device, rows, torch.int64))


def resident(data: TiltedRows, device: torch.device) -> TiltedRows:
    first, rows = tilt_on(device, data.tilt(slice(0, 1))), data.shape[0]
    # One variance for each column is shared by all rows.
    own = {name: part for name, part in _parts(first).items() if name != "variance" or part.ndim > 1}
    if rows * sum(part.nbytes for part in own.values()) > _MOST_BYTES:
        return data
    whole = {name: part.new_empty((rows, *part.shape[1:])) for name, part in own.items()}
    for block in blocks(rows, _ROWS_A_COPY):
        tilt = tilt_on(device, data.tilt(block))
        for name, part in whole.items():
            part[block] = getattr(tilt, name)
    return ResidentRows(replace(first, **whole), data.shape)


def tilt_on(device: torch.device, tilt: Any) -> Any:
    """With tensors for its arrays. Real values stay in float64, since they are in the data's own units."""
    if not isinstance(tilt.observed, np.ndarray):
        return tilt
    usual = torch.float32 if hasattr(tilt, "field") else torch.float64
    return replace(tilt, **{name: on(device, part, _TYPES.get(name, usual)) for name, part in _parts(tilt).items()})


def _parts(tilt: Any) -> dict[str, Any]:
    return {field.name: getattr(tilt, field.name) for field in fields(tilt)}
