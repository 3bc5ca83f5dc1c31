"""An image in memory, with all that is needed to write it as it was stored."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from debolt.io.images.metadata import Metadata
from debolt.io.images.tiff_layout import Layout
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

MAX_PIXELS = 150_000_000  # Below the size at which Pillow refuses a file, so that one limit holds for every format.


@dataclass(frozen=True)
class Origin:
    """Where an array lay in a FITS, NIfTI or NumPy file.

    Attributes
    ----------
    path : Path
    index : int
        The position of a FITS file's HDU.
    shape : tuple of int, or None
        A bare array's own.
    """

    path: Path
    index: int = 0
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class StoredImage:
    """An image, or a stack of them, in its file's own units.

    Attributes
    ----------
    pixels : ndarray of shape (height, width, channels) or (slices, height, width, channels)
    alpha : ndarray or None
        Of the same shape, with one channel.
    metadata : Metadata
    max_value : int or None
        The value of white, where the file gives one: 4095 for 12 bits that are held in 16.
    is_cmyk : bool
    layout : Layout or None
        How a TIFF stored the pixels.
    no_data : ndarray of bool, or None
        The pixels that the file marks as lying outside its data. They are written back unchanged.
    two_tones : TwoTones or None
        For a binary image that was stored as grey or colour.
    companions : tuple of Path
        The other files from which pixels were read.
    origin : Origin or None
    """

    pixels: Array
    alpha: Array | None = None
    metadata: Metadata = field(default_factory=Metadata)
    max_value: int | None = None
    is_cmyk: bool = False
    layout: Layout | None = None
    no_data: Array | None = None
    two_tones: "TwoTones | None" = None
    companions: tuple[Path, ...] = ()
    origin: Origin | None = None

    @classmethod
    def from_samples(
        cls, samples: Array, metadata: Metadata, max_value: int | None = None, is_cmyk: bool = False
    ) -> Self:
        """Build an image from a decoder's array, in which the last of two or four channels is alpha."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] in (2, 4) and not is_cmyk:
            return cls(samples[..., :-1], samples[..., -1:], metadata, max_value)
        return cls(samples, None, metadata, max_value, is_cmyk)

    @property
    def samples(self) -> Array:
        """The pixels as an encoder takes them: with alpha last, and with no axis for a single channel."""
        if self.alpha is not None:
            return np.ascontiguousarray(np.concatenate([self.pixels, self.alpha], axis=-1))
        if self.pixels.shape[-1] == 1:
            return np.ascontiguousarray(self.pixels[..., 0])
        return np.ascontiguousarray(self.pixels)

    @property
    def white(self) -> int | None:
        """The largest value that a pixel can hold. Floating-point images have none."""
        if self.pixels.dtype.kind == "f":
            return None
        if self.pixels.dtype == bool:
            return 1
        return self.max_value or int(np.iinfo(self.pixels.dtype).max)

    @property
    def bits(self) -> int:
        """The number of bits that a sample needs."""
        if self.pixels.dtype.kind in "if":
            return 8 * self.pixels.itemsize
        return (self.white or 0).bit_length()

    @property
    def is_premultiplied(self) -> bool:
        """Whether the colours have been multiplied by alpha."""
        return self.alpha is not None and self.layout is not None and self.layout.is_premultiplied


@dataclass(frozen=True)
class TwoTones:
    """The colours that False and True stand for, in an array of shape (2, channels), and the image that had them."""

    colours: Array
    stored: StoredImage


def check_size(path: Path, n_pixels: int) -> None:
    """Refuse an image that is too large, before it is decoded."""
    if n_pixels > MAX_PIXELS:
        raise InputError(f"{path} has {n_pixels:,} pixels, and the limit is {MAX_PIXELS:,}")
