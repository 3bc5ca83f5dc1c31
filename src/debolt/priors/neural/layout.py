"""How a row's cells are laid out for a network: as an image, or as columns."""

import math
from dataclasses import dataclass
from typing import Self

from debolt.core.kinds import ColumnKinds

WINDOW_SIDE = 32  # Of the crops of a large image. It is about what the built-in network can see from one pixel.

_MAX_WHOLE_PIXELS = 4096  # A network that knows each pixel's place needs more images than people have of larger ones.
_MIN_SIDE = 8  # The built-in network halves a side twice.
_MAX_CHANNELS = 4


@dataclass(frozen=True)
class Layout:
    """The shape of a row, and of the part of it that the network sees at once.

    Attributes
    ----------
    shape : tuple of int
        (height, width, channels) for an image, and otherwise (columns,).
    window : tuple of int
        The same, unless the image is large.
    """

    shape: tuple[int, ...]
    window: tuple[int, ...]

    @classmethod
    def of(cls, row_shape: tuple[int, ...], kinds: ColumnKinds) -> Self:
        """Take rows for images if they have that shape, and their cells are all of one kind."""
        shape = row_shape
        if len(shape) == 2:
            shape = (*shape, 1)
        has_one_kind = bool((kinds.n_categories == kinds.n_categories[0]).all())
        if len(shape) != 3 or min(shape[:2]) < _MIN_SIDE or shape[2] > _MAX_CHANNELS or not has_one_kind:
            return cls((len(kinds),), (len(kinds),))
        height, width, channels = shape
        if height * width <= _MAX_WHOLE_PIXELS:
            return cls(shape, shape)
        return cls(shape, (min(height, WINDOW_SIDE), min(width, WINDOW_SIDE), channels))

    @property
    def is_image(self) -> bool:
        """Whether it has a height and a width."""
        return len(self.shape) == 3

    @property
    def n_columns(self) -> int:
        """The length of the last axis: an image's channels, or a row's columns."""
        return self.shape[-1]

    @property
    def n_window_cells(self) -> int:
        """How many cells the network sees at once."""
        return math.prod(self.window)
