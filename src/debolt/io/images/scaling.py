"""Arrays that a file stores as numbers with a scale and an offset, as FITS and NIfTI do."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from debolt.io.images.metadata import Metadata
from debolt.io.images.stored_image import Origin, StoredImage
from debolt.runtime.arrays import Array


@dataclass(frozen=True)
class ScaledArray:
    """An array whose values are `offset` + `scale` × `stored`.

    Attributes
    ----------
    stored : ndarray
        In the file's own type. Its last axis changes fastest in the file.
    scale, offset : float
    blank : int or None
        The stored integer that stands for no value.
    """

    stored: Array
    scale: float = 1.0
    offset: float = 0.0
    blank: int | None = None

    def values(self) -> Array:
        """Give the values, with NaN for a blank. They are integers where that takes no more bits than storing does."""
        stored = self.stored.astype(self.stored.dtype.newbyteorder("="))
        is_blank = stored == self.blank
        if self.scale == 1 and not is_blank.any():
            if self.offset == 0:
                return stored
            if stored.dtype.kind == "i" and self.offset == -np.iinfo(stored.dtype).min:
                return stored.view(f"u{stored.itemsize}") + int(self.offset)  # The sum wraps round.
        return np.where(is_blank, np.nan, self.offset + self.scale * stored.astype(np.float64))

    def as_image(self, path: Path, index: int, header_name: str) -> StoredImage:
        """Give it as an image or a stack, in which a value that isn't finite is no data."""
        planes = np.squeeze(self.values())
        if planes.ndim > 2:
            planes = planes.reshape(-1, *planes.shape[-2:])
        pixels = planes[..., None]
        is_undefined = ~np.isfinite(pixels)
        return StoredImage(
            pixels,
            metadata=Metadata(left_behind=(header_name,)),
            no_data=is_undefined if is_undefined.any() else None,
            origin=Origin(path, index),
        )

    def restored(self, new_values: Array) -> Array | None:
        """Give new values as the file would store them, or None if its integers can't hold them well enough.

        They can't if the change is mostly under one step, since rounding would then undo it, and lose faint light.
        """
        old_values = self.values()
        new_values = new_values.reshape(self.stored.shape)
        is_changed = np.isfinite(new_values) & (new_values != old_values)
        numbers = (new_values[is_changed].astype(np.float64) - self.offset) / self.scale
        if self.stored.dtype.kind != "f" and len(numbers):
            before = self.stored[is_changed]
            if np.mean(np.square(numbers - before)) < 1:
                return None
            limits = np.iinfo(self.stored.dtype)
            numbers = np.rint(numbers).clip(limits.min, limits.max)
            # A value that lands on the blank would vanish, so it takes a step back.
            numbers += (numbers == self.blank) * np.sign(before - numbers)
        stored = self.stored.copy()
        stored[is_changed] = numbers
        return stored

    def as_floats(self, new_values: Array) -> Array:
        """Give new values in the shortest floats that tell this array's values apart."""
        dtype = np.result_type(self.stored.dtype, np.float32)
        return new_values.reshape(self.stored.shape).astype(dtype)
