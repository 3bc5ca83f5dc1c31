"""Cutting large images into the crops that a network trains on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from debolt.core.observations import Observations
from debolt.priors.neural.layout import Layout
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

_MAX_CELLS = 2**25  # in all the crops. It bounds their memory.
_CROPS_A_TILE = 64  # More places for each window's worth of pixels would add little.
_HELD_OUT_SHARE = 1 / 16
_MAX_HELD_OUT = 300
_MIN_TILES_TO_SPLIT = 8  # Holding out one of fewer would cost too much of the image.


@dataclass(frozen=True)
class Crops:
    """Places in some images. Those that are held out come last, and share no pixel with the others.

    Attributes
    ----------
    places : array of shape (crops, 3)
        Each one's image, top and left.
    size : (int, int)
    n_held_out : int
    n_tiles : float
        How many crops the images would make if they didn't overlap.
    """

    places: Array
    size: tuple[int, int]
    n_held_out: int
    n_tiles: float

    @classmethod
    def of(cls, shapes: Sequence[tuple[int, ...]], window: tuple[int, ...], stream: Stream) -> Self:
        """Choose places at random, in images of these shapes."""
        generator = stream.generator()
        size = np.array(window[:2])
        sides = np.array([shape[:2] for shape in shapes])
        areas = sides.prod(axis=1)
        n_tiles = areas.sum() / size.prod()

        tiles = np.vstack([_tiles(image, side // size) for image, side in enumerate(sides)])
        n_held_out = 0
        if len(tiles) >= _MIN_TILES_TO_SPLIT:
            n_held_out = int(np.clip(_HELD_OUT_SHARE * len(tiles), 2, _MAX_HELD_OUT))
        held_out = generator.permutation(tiles)[:n_held_out]

        n_crops = int(min(_CROPS_A_TILE * n_tiles, _MAX_CELLS // np.prod(window)))
        images = generator.choice(len(sides), n_crops, p=areas / areas.sum())
        corners = generator.integers(sides[images] - size + 1)
        is_clear = np.ones(n_crops, bool)
        for image, *tile in held_out:
            is_clear &= (images != image) | (np.abs(corners - size * tile) >= size).any(axis=1)
        training = np.column_stack([images, corners])[is_clear]
        places = np.vstack([training, held_out * [1, *size]])
        return cls(places, (window[0], window[1]), n_held_out, n_tiles)

    def cut(self, images: Sequence[Array] | Array) -> Array:
        """Give (crops, height, width, channels)."""
        tall, wide = self.size
        return np.stack([images[image][top : top + tall, left : left + wide] for image, top, left in self.places])

    def of_rows(self, data: Observations, layout: Layout) -> Observations:
        """Cut rows that are images, and with them any noise that differs from pixel to pixel."""
        data = data.loaded()

        def flat_crops(values: Array) -> Array:
            images = np.broadcast_to(values, data.shape).reshape(-1, *layout.shape)
            return self.cut(images).reshape(len(self.places), -1)

        channel = data.channel
        if channel.ndim:
            channel = channel.map_parameters(lambda value: flat_crops(value) if np.ndim(value) else value)
        kinds = data.kinds[: layout.n_window_cells]
        return replace(data, values=flat_crops(data.values), channel=channel, kinds=kinds, counts=None, screen=None)


def _tiles(image: int, counts: Array) -> Array:
    """Give (tiles, 3): the image, and each tile's place in a grid of these counts."""
    grid = np.argwhere(np.ones(counts))
    return np.column_stack([np.full(len(grid), image), grid])
