"""The figure that shows images before and after denoising, and what was removed from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from debolt.runtime.arrays import Array

MAX_IMAGES = 6  # A longer figure is no longer taken in at a glance.

_MAX_CHANNELS = 4  # Of an image whose channels aren't colours, and so get a line each.
# A panel is enlarged by a whole factor toward this side, since noise can't be judged once it is resampled.
_PANEL_PIXELS = 512
_MAX_PANEL_PIXELS = 768  # A larger image is thinned, and its middle is shown again in full.
_MIN_COLUMN_PIXELS = 260  # A title needs this much.
_TITLE_PIXELS = 40
_GAP_PIXELS = 8
_DPI = 100
_QUANTILES = (0.005, 0.995)  # These are drawn black and white, so that a few stars don't leave the rest black.
_NO_VALUE_COLOUR = (0.25, 0.45, 0.85)


@dataclass(frozen=True)
class Comparison:
    """An image or a stack, before and after.

    Attributes
    ----------
    name : str
    before, after : arrays of shape (height, width, channels) or (slices, height, width, channels)
        NaN is a pixel with no value.
    starts_at_bottom : bool
        Whether its first row is shown at the bottom, as in FITS and NIfTI.
    """

    name: str
    before: Array
    after: Array
    starts_at_bottom: bool = False

    def part(self, label: str, index: int | tuple[slice | EllipsisType, ...]) -> "Comparison":
        """Give some of its pixels, under a name that says which."""
        return replace(self, name=f"{self.name}, {label}", before=self.before[index], after=self.after[index])


def draw_comparisons(path: Path, comparisons: Sequence[Comparison]) -> None:
    """Write a figure with a line of three panels for each image: the input, the output, and their difference."""
    lines = []
    for comparison in comparisons:
        for plane in _planes(comparison):
            lines += [(view.name, _panels(view)) for view in _views(plane)]
    shapes = [panels[0][1].shape for _, panels in lines]
    column_width = max(_MIN_COLUMN_PIXELS, *(shape[1] for shape in shapes)) + _GAP_PIXELS
    width = 3 * column_width + _GAP_PIXELS
    height = sum(shape[0] + _TITLE_PIXELS + _GAP_PIXELS for shape in shapes)

    figure = Figure((width / _DPI, height / _DPI), _DPI)
    bottom = height
    for (name, panels), shape in zip(lines, shapes, strict=True):
        figure.text(_GAP_PIXELS / width, (bottom - 3) / height, name, va="top", weight="bold", parse_math=False)
        bottom -= _TITLE_PIXELS + shape[0]
        for column, (title, colours) in enumerate(panels):
            left = _GAP_PIXELS + column * column_width
            axes = figure.add_axes((left / width, bottom / height, shape[1] / width, shape[0] / height))
            _show(axes, title, colours)
        bottom -= _GAP_PIXELS
    figure.savefig(path, dpi=_DPI)


def _show(axes: Axes, title: str, colours: Array) -> None:
    axes.imshow(colours, interpolation="none", aspect="auto")
    axes.set_title(title, loc="left", fontsize=9, pad=3)
    axes.set_axis_off()


def _planes(comparison: Comparison) -> Iterator[Comparison]:
    """Yield grey or colour planes. Of a stack they are from the slice that varies most, since some may be empty."""
    if comparison.before.ndim == 4:
        slices = np.ma.masked_invalid(comparison.after.reshape(len(comparison.after), -1))
        index = int(np.ma.argmax(slices.std(axis=1) * slices.count(axis=1)))
        comparison = comparison.part(f"slice {index + 1} of {len(slices)}", index)
    n_channels = comparison.before.shape[2]
    if n_channels in (1, 3):
        yield comparison
        return
    for channel in range(min(n_channels, _MAX_CHANNELS)):
        yield comparison.part(f"channel {channel + 1} of {n_channels}", np.s_[..., channel : channel + 1])


def _views(plane: Comparison) -> list[Comparison]:
    """Give a plane whole or, if it is too large, thinned and then cropped. Averaging would hide its noise."""
    step = math.ceil(max(plane.before.shape[:2]) / _MAX_PANEL_PIXELS)
    if step == 1:
        return [plane]
    thinned = plane.part(f"1 pixel in {step} each way", np.s_[::step, ::step])
    middle = []
    for length, shown in zip(plane.before.shape[:2], thinned.before.shape[:2], strict=True):
        start = (length - shown) // 2
        middle.append(slice(start, start + shown))
    return [thinned, plane.part("the middle at full size", tuple(middle))]


def _panels(view: Comparison) -> list[tuple[str, Array]]:
    """Give each panel's title and colours. The input and the output share a scale, and zero removed is mid-grey."""
    before = view.before.astype(np.float64)
    after = view.after.astype(np.float64)
    removed = before - after
    black, white = _limits(np.stack([before, after]))
    _, reach = _limits(np.abs(removed))
    panels = [
        (f"Input, from {black:.5g} to {white:.5g}", _colours(before, black, white)),
        ("Output", _colours(after, black, white)),
        (f"Removed, within ±{reach:.4g}", _colours(removed, -reach, reach)),
    ]
    zoom = max(_PANEL_PIXELS // max(before.shape[:2]), 1)
    if view.starts_at_bottom:
        panels = [(title, colours[::-1]) for title, colours in panels]
    return [(title, colours.repeat(zoom, axis=0).repeat(zoom, axis=1)) for title, colours in panels]


def _limits(values: Array) -> tuple[float, float]:
    """Give the values to draw black and white. Where nearly all are equal, those are the extremes."""
    known = values[np.isfinite(values)]
    if not len(known):
        return 0.0, 0.0
    low, high = np.quantile(known, _QUANTILES)
    if low == high:
        return known.min(), known.max()
    return low, high


def _colours(values: Array, black: float, white: float) -> Array:
    shares = np.full(values.shape, 0.5)
    if white > black:
        shares = ((values - black) / (white - black)).clip(0, 1)
    has_value = np.isfinite(values).all(axis=2, keepdims=True)
    return np.where(has_value, shares, _NO_VALUE_COLOUR)
