"""Images that debolt draws."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

SUFFIXES = (".png", ".pdf", ".svg")

_MOST_FILTERS = 64


def image_shape(row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """(height, width, 1 or 3). A flat row whose length is a square is taken to be a square image."""
    side = round(row_shape[0] ** 0.5)
    if len(row_shape) == 1 and side**2 == row_shape[0] and side >= 4:
        return side, side, 1
    if len(row_shape) == 2 or row_shape[2:] in ((1,), (3,)):
        return (*row_shape, 1)[:3]
    raise InputError(f"rows of shape {row_shape} aren't images: write .npy or .csv")


def mosaic(rows: Array, across: int, limits: tuple[float, float]) -> Array:
    """Rows side by side as one image from 0 to 1, with lines between them."""
    height, width, channels = shape = image_shape(rows.shape[1:])
    down = -(-len(rows) // across)
    canvas = np.ones((down * across, height + 1, width + 1, channels))
    canvas[: len(rows), :height, :width] = (rows.reshape(-1, *shape) - limits[0]) / (limits[1] - limits[0] or 1)
    canvas = canvas.reshape(down, across, height + 1, width + 1, channels).swapaxes(1, 2)
    return (
        canvas.reshape(down * (height + 1), -1, channels)[:-1, :-1].clip(0, 1).squeeze(axis=2 if channels == 1 else ())
    )


def draw_grid(path: Path, rows: Array) -> None:
    limits = (0, 1) if rows.dtype == np.uint8 and rows.max() <= 1 else np.quantile(rows, [0.002, 0.998])
    pixels = mosaic(rows, int(np.ceil(np.sqrt(len(rows)))), (limits[0], limits[1]))
    zoom = max(1, 512 // max(pixels.shape[:2]))
    Image.fromarray(np.rint(255 * pixels).astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)).save(path)


def draw_panels(
    path: Path, panels: Sequence[tuple[str, Array]], columns: int, across: int, limits: tuple[float, float]
) -> None:
    """Titled mosaics, `columns` of them to a line, each `across` images wide."""
    images = [mosaic(rows, across, limits) for _, rows in panels]
    lines, width = -(-len(panels) // columns), 9 / columns
    figure = Figure((9, lines * (width * images[0].shape[0] / images[0].shape[1] + 0.35)), layout="constrained")
    for place, ((title, _), image) in enumerate(zip(panels, images, strict=True)):
        axes = figure.add_subplot(lines, columns, place + 1)
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=110)


def curve_figure(curve: Any) -> Figure:
    points = sorted(curve.points, key=lambda point: point.distortion)
    figure = Figure((7, 4.6), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(*curve.reference, color="0.55", linestyle="--", label=curve.reference_name)
    values = np.array([(p.distortion, p.rate, p.rate_error, p.distortion_error) for p in points]).T
    axes.errorbar(*values, label="debolt: an upper bound, on held-out rows")
    for name, marker in zip(dict.fromkeys(point.prior for point in points), cycle("oDPvX*")):
        own = values[:2, [point.prior == name for point in points]]
        axes.plot(*own, marker, color="tab:blue", markersize=6, label=f"its prior: {name}")
    if doubtful := [(p.distortion, p.rate) for p in points if not p.converged]:
        axes.plot(*zip(*doubtful, strict=True), "x", markersize=10, color="red", label="annealing hasn't converged")
    codes = [(p.code_distortion, p.code_bits) for p in points if p.code_bits is not None]
    if codes:
        axes.scatter(
            *zip(*codes, strict=True), marker="^", color="tab:orange", label="random codebooks from the learnt P(y)"
        )
    top = 1.3 * max([*values[1], *(bits for _, bits in codes), 0.1])
    axes.set(xlabel="distortion a row", ylabel="rate, bits a row", xlim=(0, None), ylim=(0, top))
    axes.grid(alpha=0.25)
    axes.legend()
    return figure


def machine_figure(model: Any) -> Figure:
    """Its strongest filters, as images if its rows are those, and its training curve."""
    figure, filters = Figure((11, 5), layout="constrained"), model.components_
    left, right = figure.subplots(1, 2)
    shown = filters[np.argsort(-np.linalg.norm(filters, axis=1))[:_MOST_FILTERS]]
    shown = shown / (np.abs(shown).max(axis=1, keepdims=True) + 1e-30)
    left.set_title(f"The {len(shown)} strongest of {len(filters)} filters, each at its own scale")
    try:
        rows = shown.reshape(len(shown), *model.row_shape_)
        left.imshow(mosaic(rows, int(np.ceil(len(shown) ** 0.5)), (-1, 1)), cmap="gray", vmin=0, vmax=1)
        left.set_axis_off()
    except ValueError:
        figure.colorbar(left.imshow(shown, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest"))
        left.set(xlabel="visible unit", ylabel="hidden unit")
        if (names := model.column_names_) and len(names) == shown.shape[1] <= 40:
            left.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    checks = [own for own in getattr(model, "history_", ()) if own.verdict != "diverged"]
    for name in ("training", "held_out") if checks else ():
        right.plot(
            [own.step for own in checks],
            [getattr(own, name) for own in checks],
            ".-",
            label=name.replace("_", "-") + " rows",
        )
    right.set(
        title="Training" if checks else "No training curve is stored", xlabel="step", ylabel="log-likelihood a row"
    )
    if checks:
        right.legend()
        right.grid(alpha=0.25)
    return figure
