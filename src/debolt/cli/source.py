"""DATA once it is read: its values, their noise, and what is needed to write them back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from debolt.arrays import Array
from debolt.channels import Channel
from debolt.errors import InputError
from debolt.files.counts import Counts
from debolt.files.pictures import Picture
from debolt.files.tables import Table
from debolt.pictures.denoiser import check_pictures
from debolt.pictures.levels import NoiseLevel

SMALLEST_PICTURE = 16  # Rows of an array with shorter sides than this are modelled whole.


@dataclass
class Source:
    """values: (rows, ...), or empty for picture files. inputs: every file read.

    One of `table` (with the `columns` used), `counts` and `pictures` is set, unless DATA was an array.
    failures: what was wrong with the pictures in a folder that couldn't be read.
    """

    path: Path
    part: str | None
    inputs: list[Path]
    values: Array = field(default_factory=lambda: np.zeros((0, 0)))
    names: list[str] | None = None
    noise: Channel | None = None
    level: NoiseLevel | None = None
    table: Table | None = None
    columns: list[int] = field(default_factory=list)
    counts: Counts | None = None
    pictures: dict[Path, Picture] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def picture_shaped(self) -> bool:
        shape = self.values.shape[1:]
        return len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_PICTURE and shape[2:] in ((), (1,), (3,))

    @property
    def weights(self) -> Array | None:
        return None if self.counts is None else self.counts.shots

    def usable_pictures(self, side: int, channels: int | None = None) -> Any:
        """The pictures for patches. In a folder, one that doesn't suit joins the failures."""
        if not self.pictures:
            return self.values
        for file, picture in list(self.pictures.items()) if self.path.is_dir() else ():
            try:
                check_pictures([picture.pixels], side, channels or picture.pixels.shape[2])
            except InputError as error:
                self.leave_out(file, str(error))
        if not self.pictures:
            raise InputError("; ".join(self.failures))
        return [picture.pixels for picture in self.pictures.values()]

    def leave_out(self, file: Path, reason: str) -> None:
        self.failures.append(f"{file}: {reason}")
        del self.pictures[file]

    def report_failures(self) -> None:
        if self.failures:
            raise InputError("\n".join(["these pictures were left out, and the others are done:", *self.failures]))

    @property
    def labels(self) -> list[str] | None:
        """What to call the columns: their names, or their places in a table with no header."""
        return self.names or [str(column + 1) for column in self.columns] or None

    def rows(self) -> Array:
        """One row an item: counts are spelt out, and pictures stacked."""
        if self.counts is not None:
            return np.repeat(self.values, self.counts.shots, axis=0)
        if not self.pictures:
            return self.values
        if len({picture.pixels.shape for picture in self.pictures.values()}) > 1:
            raise InputError(f"the pictures in {self.path} differ in size, so they can only be modelled by patches")
        stack = np.stack([picture.pixels for picture in self.pictures.values()])
        return stack[..., 0] if stack.shape[-1] == 1 else stack
