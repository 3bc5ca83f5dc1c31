"""Giving a result back to Python in the form that the data came in."""

from dataclasses import replace
from typing import Any

import numpy as np

from debolt.io.frames import like_frame
from debolt.io.images import no_data
from debolt.io.sources.source import Source
from debolt.io.tables.astronomy import AstropyTable
from debolt.io.tables.base import each_column
from debolt.io.tables.frame import FrameTable


def like_input(source: Source, values: Any, bits: dict[int, Any], denoised: bool) -> Any:
    """bits: as for a table's `edits`. denoised: whether the values are of the same quantities as the source's."""
    if isinstance(source.table, AstropyTable) and not source.inputs:
        return source.table.edited(source.table.edits(source.columns, values, bits, denoised, False))
    if source.transposed:
        return like_input(replace(source, transposed=False), values, bits, denoised).T
    if isinstance(source.table, FrameTable):
        frame = source.table.with_values(source.columns, each_column(values), bits, denoised)
        if source.array_type is None:
            return like_frame(source.original, frame)
        return frame.to_numpy(object if source.array_type.kind == "O" else str)
    if source.images:
        images = []
        for image, result in zip(source.images.values(), values, strict=True):
            images.append(no_data.restored(image, result.reshape(image.pixels.shape), not denoised))
        return images
    if source.image_list:
        return list(values)
    if source.table is None and not source.inputs and denoised and source.values.dtype == np.float32:
        return np.asarray(values, np.float32)
    return np.asarray(values) if isinstance(values, list) else values
