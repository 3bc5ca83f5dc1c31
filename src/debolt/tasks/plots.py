"""The figures that debolt draws: grids of samples, rate-distortion curves, and a machine's filters."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from debolt.priors.learning.validation import Check
    from debolt.tasks.curve_points import Point
    from debolt.tasks.curves import Curve

SUFFIXES = (".png", ".pdf", ".svg")

_MIN_SIDE = 4  # A flat row of 4 or 9 values is likelier to be a table's than a tiny image.
_GRID_PIXELS = 512  # A smaller grid is enlarged toward this, since viewers blur what they enlarge themselves.
_GRID_QUANTILES = (0.002, 0.998)  # These are drawn black and white, so that a few outliers don't wash the rest out.
_PANELS_INCHES = 9
_TITLE_INCHES = 0.35
# More than these would be too small to read.
_MAX_FILTERS = 64
_MAX_NAMED_COLUMNS = 40


@runtime_checkable
class HasFilters(Protocol):
    """A fitted estimator with hidden units, each of which weighs a row's cells."""

    @property
    def components_(self) -> Array:
        """The filters, as (hidden units, visible units)."""

    @property
    def row_shape_(self) -> tuple[int, ...]:
        """The shape of one training row."""

    @property
    def column_names_(self) -> list[str] | None:
        """The columns' names, if they have any."""


@runtime_checkable
class HasHistory(Protocol):
    """An estimator that has its training curve. One that was read from a file doesn't."""

    history_: "list[Check]"


def image_shape(row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Give a row's shape as (height, width, 1 or 3). A flat row whose length is a square is taken as a square image."""
    side = round(row_shape[0] ** 0.5)
    if len(row_shape) == 1 and side**2 == row_shape[0] and side >= _MIN_SIDE:
        return side, side, 1
    if len(row_shape) == 2:
        return *row_shape, 1
    if len(row_shape) == 3 and row_shape[2] in (1, 3):
        return row_shape
    raise InputError(f"rows of shape {row_shape} aren't images: write .npy or .csv")


def mosaic(rows: Array, across: int, limits: tuple[float, float]) -> Array:
    """Tile rows as one image from 0 to 1, with white lines between them. `limits` are black and white."""
    height, width, n_channels = image_shape(rows.shape[1:])
    black, white = limits
    contrast = white - black
    if contrast == 0:
        contrast = 1
    down = -(-len(rows) // across)
    tiles = np.ones((down * across, height + 1, width + 1, n_channels))
    tiles[: len(rows), :height, :width] = (rows.reshape(-1, height, width, n_channels) - black) / contrast
    tiles = tiles.reshape(down, across, height + 1, width + 1, n_channels)
    image = tiles.swapaxes(1, 2).reshape(down * (height + 1), -1, n_channels)
    image = image[:-1, :-1].clip(0, 1)
    if n_channels == 1:
        return image[:, :, 0]
    return image


def draw_grid(path: Path, rows: Array) -> None:
    """Write rows as a square grid of images."""
    is_binary = rows.dtype == np.uint8 and rows.max() <= 1
    limits = (0, 1) if is_binary else tuple(np.quantile(rows, _GRID_QUANTILES))
    pixels = np.rint(255 * _square_mosaic(rows, limits)).astype(np.uint8)
    zoom = max(1, _GRID_PIXELS // max(pixels.shape[:2]))
    Image.fromarray(pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)).save(path)


def draw_panels(
    path: Path, panels: Sequence[tuple[str, Array]], columns: int, across: int, limits: tuple[float, float]
) -> None:
    """Write a figure of titled mosaics, `columns` of them to a line, each `across` images wide."""
    images = [mosaic(rows, across, limits) for _, rows in panels]
    n_lines = -(-len(panels) // columns)
    height, width = images[0].shape[:2]
    line_inches = _PANELS_INCHES / columns * height / width + _TITLE_INCHES
    figure = Figure((_PANELS_INCHES, n_lines * line_inches), layout="constrained")
    for position, (title, _) in enumerate(panels):
        axes = figure.add_subplot(n_lines, columns, position + 1)
        axes.imshow(images[position], cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=110)


def curve_figure(curve: "Curve") -> Figure:
    """Draw a rate-distortion curve, with its reference and what random codebooks achieve."""
    points = sorted(curve.points, key=lambda point: point.distortion)
    figure = Figure((7, 4.6), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(*curve.reference, color="0.55", linestyle="--", label=curve.reference_name)
    distortions, rates = _coordinates(points)
    axes.errorbar(
        distortions,
        rates,
        xerr=[point.distortion_error for point in points],
        yerr=[point.rate_error for point in points],
        label="debolt: an upper bound, on held-out rows",
    )
    _mark_points(axes, points)
    code_distortions = []
    code_bits = []
    for point in points:
        if point.code_bits is not None and point.code_distortion is not None:
            code_distortions.append(point.code_distortion)
            code_bits.append(point.code_bits)
    if code_bits:
        label = "random codebooks from the learnt P(y)"
        axes.scatter(code_distortions, code_bits, marker="^", color="tab:orange", label=label)
    top = 1.3 * max(*rates, *code_bits, 0.1)
    axes.set(xlabel="distortion a row", ylabel="rate, bits a row", xlim=(0, None), ylim=(0, top))
    axes.grid(alpha=0.25)
    axes.legend()
    return figure


def machine_figure(model: HasFilters) -> Figure:
    """Draw a machine's strongest filters, as images if its rows are those, and its training curve."""
    figure = Figure((11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_filters(figure, left, model)
    history = model.history_ if isinstance(model, HasHistory) else []
    _draw_training_curve(right, history)
    return figure


def _square_mosaic(rows: Array, limits: tuple[float, float]) -> Array:
    return mosaic(rows, int(np.ceil(np.sqrt(len(rows)))), limits)


def _coordinates(points: "list[Point]") -> tuple[list[float], list[float]]:
    return [point.distortion for point in points], [point.rate for point in points]


def _mark_points(axes: Axes, points: "list[Point]") -> None:
    """Mark each point by its prior, and cross out those that can't be trusted."""
    by_prior: dict[str, list[Point]] = {}
    for point in points:
        by_prior.setdefault(point.prior, []).append(point)
    for name, marker in zip(by_prior, cycle("oDPvX*")):
        axes.plot(*_coordinates(by_prior[name]), marker, color="tab:blue", markersize=6, label=f"its prior: {name}")
    unconverged = [point for point in points if not point.converged]
    if unconverged:
        label = "annealed importance sampling hasn't converged"
        axes.plot(*_coordinates(unconverged), "x", markersize=10, color="red", label=label)


def _draw_filters(figure: Figure, axes: Axes, model: HasFilters) -> None:
    filters = model.components_
    strongest = np.argsort(-np.linalg.norm(filters, axis=1))[:_MAX_FILTERS]
    shown = filters[strongest]
    shown = shown / (np.abs(shown).max(axis=1, keepdims=True) + 1e-30)
    axes.set_title(f"The {len(shown)} strongest of {len(filters)} filters, each at its own scale")
    try:
        image = _square_mosaic(shown.reshape(len(shown), *model.row_shape_), (-1, 1))
    except ValueError:  # The rows aren't images, or a column has several units.
        figure.colorbar(axes.imshow(shown, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest"))
        axes.set(xlabel="visible unit", ylabel="hidden unit")
        names = model.column_names_
        if names and len(names) == shown.shape[1] <= _MAX_NAMED_COLUMNS:
            axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    else:
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()


def _draw_training_curve(axes: Axes, history: "list[Check]") -> None:
    axes.set(xlabel="step", ylabel="log-likelihood a row")
    checks = [check for check in history if check.verdict != "diverged"]
    if not checks:
        axes.set_title("No training curve is stored")
        return
    steps = [check.step for check in checks]
    held_out = np.array([check.held_out for check in checks], float)  # None becomes NaN, which isn't drawn.
    axes.plot(steps, [check.training for check in checks], ".-", label="training rows")
    axes.plot(steps, held_out, ".-", label="held-out rows")
    axes.set_title("Training")
    axes.legend()
    axes.grid(alpha=0.25)
