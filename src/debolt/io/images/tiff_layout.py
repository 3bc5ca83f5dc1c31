"""How a TIFF arranges its pixels on pages, and the tags of those pages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.io.images.tags import Directory
from debolt.runtime.arrays import Array

# What the ExtraSamples tag calls the two kinds of alpha.
PREMULTIPLIED_ALPHA = 1
STRAIGHT_ALPHA = 2

GEO_TAGS = (33550, 33920, 33922, 34264, 34735, 34736, 34737, 50844)
NO_DATA_TAG = 42113


@dataclass(frozen=True)
class Layout:
    """What is needed to store new pixels as a TIFF stored its own.

    Attributes
    ----------
    axes, shape : str, tuple of int
        Those of one series, in tifffile's letters, with alpha counted among the samples.
    photometric : str
        tifffile's name for the colour model.
    planarconfig : str or None
        "contig" or "separate", if a page has several samples to a pixel.
    extrasamples : tuple of int
    page_tags : tuple of tuple of Directory
        For each series, the tags of its pages, without those that describe the pixels' storage.
    convention : str or None
        "ome", "imagej" or "shaped", if the description says how the pages make up the axes.
    is_compressed : bool
    colormap : ndarray or None
        The tint with which ImageJ shows the values.
    mask : ndarray of bool, or None
        A page that says which pixels hold data.
    """

    axes: str
    shape: tuple[int, ...]
    photometric: str
    planarconfig: str | None = None
    extrasamples: tuple[int, ...] = ()
    page_tags: tuple[tuple[Directory, ...], ...] = ((),)
    convention: str | None = None
    is_compressed: bool = False
    colormap: Array | None = None
    mask: Array | None = None

    @property
    def has_alpha(self) -> bool:
        """Whether the last sample is alpha."""
        return self.extrasamples[-1:] in ((PREMULTIPLIED_ALPHA,), (STRAIGHT_ALPHA,))

    @property
    def is_premultiplied(self) -> bool:
        """Whether the colours have been multiplied by alpha."""
        return self.extrasamples[-1:] == (PREMULTIPLIED_ALPHA,)

    @property
    def first_tags(self) -> Directory:
        """The tags of the first page."""
        return (*self.page_tags[0], Directory())[0]

    @property
    def has_coordinates(self) -> bool:
        """Whether the metadata places the stored rows and columns on a map or a microscope's stage."""
        return self.convention == "ome" or bool(self.first_tags.only(GEO_TAGS).tags) or self.mask is not None

    @property
    def no_data_value(self) -> float | None:
        """The value with which GDAL marks the pixels that hold no data, if the file has one."""
        try:
            return float(self.first_tags.data(NO_DATA_TAG).rstrip(b"\0").replace(b",", b"."))
        except ValueError:
            return None

    @property
    def channel_axis(self) -> int | None:
        """The stored axis that counts channels, if there is one."""
        for letter in "SC":
            if letter in self.axes:
                return self.axes.index(letter)
        return None

    def to_samples(self, stored: Array) -> Array:
        """Turn an array of shape (series, *shape) into (height, width, channels), with any other axes as one first."""
        samples = stored.transpose(self._axis_order())
        if self.channel_axis is None:
            samples = samples[..., None]
        if samples.ndim == 4 and len(samples) == 1:
            return samples[0]
        return samples.reshape(-1, *samples.shape[-3:])

    def to_stored(self, samples: Array) -> Array:
        """Undo `to_samples`."""
        order = self._axis_order()
        stored_shape = (len(self.page_tags), *self.shape)
        return samples.reshape([stored_shape[axis] for axis in order]).transpose(np.argsort(order))

    def with_sizes(self, **sizes: int) -> Self:
        """Return a copy in which the axes with these letters have other lengths."""
        shape = tuple(sizes.get(letter, size) for letter, size in zip(self.axes, self.shape, strict=True))
        return replace(self, shape=shape)

    def with_each_page(self, change: Callable[[Directory], Directory]) -> Self:
        """Return a copy in which the tags of every page have been changed."""
        return replace(self, page_tags=tuple(tuple(map(change, pages)) for pages in self.page_tags))

    def _axis_order(self) -> list[int]:
        """List the series axis and the stored axes: those that count slices, then rows, columns and channels."""
        last = [self.axes.index("Y"), self.axes.index("X")]
        if self.channel_axis is not None:
            last.append(self.channel_axis)
        first = [axis for axis in range(len(self.axes)) if axis not in last]
        return [0, *(axis + 1 for axis in first + last)]
