"""Data once it is read: its values, their noise, and what is needed to give them back as they came."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from debolt.channels import Channel, Poisson
from debolt.images.denoiser import check_images
from debolt.images.patches import FEWEST_WHOLE, LARGEST_SMALL, as_images
from debolt.images.volumes import is_sought
from debolt.io.column_kinds import Told
from debolt.io.files.counts import Counts
from debolt.io.images.image_files import StoredImage
from debolt.io.noise.level import NoiseLevel
from debolt.io.rows import MOST_REPEATS, has_blanks, is_frame, read_rows
from debolt.io.tables.base import Table
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

SMALLEST_IMAGE = 16  # Rows of an array with shorter sides than this are modelled whole.


@dataclass
class Source:
    """values: (rows, ...), a data frame if any column is text, or a list of images.

    One of `table` (with the `columns` used), `counts` and `images` is
    set, unless the data was an array.
    visible: the kinds that the user has given, as estimators take them. told_kinds: the same by a table's column.
    original: a data frame as it was given, in whichever library.
    array_type: of an array of text, which is read as a table. transposed: whether an array was.
    level: how the noise was estimated, if it was. unmeasured: the cells that have a value but no error bar.
    missing_codes: what stands for a missing value. usual_errors: by column, its median error bar.
    inputs: every file read. failures: what was wrong with the images in a folder that couldn't be read.
    """

    path: Path = Path()
    part: str | None = None
    inputs: list[Path] = field(default_factory=list)
    values: Any = field(default_factory=lambda: np.zeros((0, 0)))
    names: list[str] | None = None
    noise: Channel | None = None
    visible: Any = "found"
    told_kinds: dict[int, Told] = field(default_factory=dict)
    original: Any = None
    array_type: Any = None
    transposed: bool = False
    level: NoiseLevel | None = None
    unmeasured: Array | None = None
    missing_codes: tuple[str, ...] = ()
    usual_errors: dict[int, float] = field(default_factory=dict)
    table: Table | None = None
    columns: list[int] = field(default_factory=list)
    counts: Counts | None = None
    images: dict[Path, StoredImage] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def image_list(self) -> list[Array]:
        """Empty unless the data came as separate images, or stacks."""
        return self.values if isinstance(self.values, list) else []

    @property
    def image_shaped(self) -> bool:
        shape = getattr(self.values, "shape", ())[1:]
        usual = shape[2:] in ((), (1,), (3,)) or (np.prod(shape[:2]) > LARGEST_SMALL and shape[2:] < (min(shape[:2]),))
        return len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_IMAGE and usual

    def needs_patches(self, noise: Channel | None) -> bool:
        """Whether they can only be worked by patches. An array of many can be rows, unless its noise is a camera's."""
        if self.image_list:
            sizes = [own.shape[0] * own.shape[1] if own.ndim < 4 else np.inf for own in self.values]
            return len(sizes) < FEWEST_WHOLE or max(sizes) > LARGEST_SMALL
        few = len(self.values) < FEWEST_WHOLE or is_sought(noise) or isinstance(noise, Poisson)
        return self.image_shaped and np.prod(self.values.shape[1:3]) > LARGEST_SMALL and few

    @property
    def is_clean(self) -> bool:
        """An image is taken to have a noise that can be found, unless it is bilevel."""
        if self.image_list or self.needs_patches(None):
            return self.noise is None and all(own.dtype == bool for own in self.values)
        return self.noise is None and not (
            self.values.isna().any(axis=None) if is_frame(self.values) else has_blanks(read_rows(self.rows()).values)
        )

    @property
    def weights(self) -> Array | None:
        return None if self.counts is None else self.counts.shots

    def usable_images(self, side: int, channels: int | None = None) -> Any:
        """The images for patches. In a folder, one that doesn't suit joins the failures."""
        for file, image in list(self.images.items()) if self.path.is_dir() else ():
            try:
                check_images(as_images([image.pixels])[:1], side, channels or image.pixels.shape[-1])
            except InputError as error:
                self.leave_out(file, str(error))
        if self.failures and not self.images:
            raise InputError("; ".join(self.failures))
        return self.values

    def leave_out(self, file: Path, reason: str) -> None:
        self.failures.append(f"{file}: {reason}")
        del self.values[list(self.images).index(file)], self.images[file]

    def check_one_size(self) -> None:
        if len({image.shape for image in self.image_list}) > 1:
            raise InputError("the images differ in size, so they can only be modelled by patches")

    def report_failures(self) -> None:
        if self.failures:
            raise InputError(f"these images were left out, and the others are done: {'; '.join(self.failures)}")

    @property
    def keys(self) -> list[Any]:
        """How estimators know the columns: by name, or by place."""
        named = self.names and len(set(self.names)) == len(self.names)
        return list(self.names or ()) if named else list(range(int(np.prod(self.values.shape[1:]))))

    @property
    def labels(self) -> list[str] | None:
        """What to call the columns: their names, or their places in a table with no header."""
        return self.names or [str(column + 1) for column in self.columns] or None

    def groups(self, by: str | None) -> list[str] | None:
        """Each row's label, from these columns of a table."""
        if by is None or self.table is None:
            return None
        labels = zip(*(self.table.texts(column) for column in self._apart(by)), strict=True)
        return [", ".join(text.strip() or "(blank)" for text in row) for row in labels]

    def others(self, names: str) -> Any:
        """These columns of a table, as a data frame of numbers and labels."""
        import pandas as pd

        assert self.table is not None
        table, cells = self.table, {}
        for column in self._apart(names):
            if table.is_text(column) or self.told_kinds.get(column) is Told.CATEGORY:
                cells[table.names[column]] = table.labels(column)
            else:
                cells[table.names[column]] = table.cells(column).numbers
                table.check_stand_ins([column], table.numbers([column]))
        return pd.DataFrame(cells)

    def _apart(self, names: str) -> list[int]:
        assert self.table is not None
        if set(columns := self.table.columns(names)) & set(self.columns):
            raise InputError(f"{names} must be free of noise, so no noise can fall on it")
        return columns

    def rows(self) -> Any:
        """For an estimator: a data frame if the columns have names, and images stacked. Counts go with `weights`."""
        if self.names and isinstance(self.keys[0], str) and not is_frame(self.values):
            import pandas as pd

            return pd.DataFrame(self.values, columns=self.names, copy=False)
        if not self.image_list:
            return self.values
        self.check_one_size()
        stack = np.stack(self.image_list)
        return stack[..., 0] if stack.shape[-1] == 1 else stack

    def each_row(self) -> Any:
        """The same, with counts spelt out."""
        if self.counts is None:
            return self.rows()
        if self.counts.shots.sum() > MOST_REPEATS:
            raise InputError(f"there are more than {MOST_REPEATS:,} shots, which is the limit")
        return np.repeat(self.values, self.counts.shots, axis=0)
