"""Adding noise to a user's clean data."""

import numpy as np

from debolt.core.channel import Channel
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Label, label_key
from debolt.io.cells import array_cells
from debolt.io.frames import holds_numbers, is_frame, to_pandas
from debolt.io.noise.labelled import by_position
from debolt.io.options import Data
from debolt.runtime.arrays import Array, first_non_binary
from debolt.runtime.errors import InputError


def corrupt(noise: Channel, clean: Data, generator: np.random.Generator) -> Array:
    """Make noisy copies of clean rows. Under flips, each column's categories are its own values."""
    clean = to_pandas(clean)
    if is_frame(clean):
        noise = by_position(noise, [str(name) for name in clean.columns], clean.index)
        is_numeric = all(holds_numbers(column) for _, column in clean.items())
        cells = clean.to_numpy()
        clean = clean.to_numpy(np.float64, na_value=np.nan) if is_numeric else cells
    else:
        noise = by_position(noise, None)
        cells = np.asarray(clean)
        is_numeric = cells.dtype.kind in "biuf"
    is_on_numbers = noise.kinds[0] is Kind.CONTINUOUS
    if not is_on_numbers and Kind.CATEGORICAL in noise.kinds:
        is_binary = is_numeric and cells.ndim > 1 and not first_non_binary(array_cells(clean).values)
        if noise.categories or not is_binary:
            return _corrupt_labels(noise, cells, is_numeric, generator)
    values = array_cells(clean).values
    kinds = ColumnKinds.all_continuous(values.shape[1]) if is_on_numbers else ColumnKinds.all_binary(values.shape[1])
    noise.check(values, kinds)
    return noise.draw(values, kinds, generator).reshape(cells.shape)


def _corrupt_labels(noise: Channel, cells: Array, is_numeric: bool, generator: np.random.Generator) -> Array:
    import pandas as pd

    noisy = cells.reshape(len(cells), -1).copy()
    for position, column in enumerate(noisy.T):
        present = pd.factorize(column, sort=True)[1].tolist()
        if is_numeric and (np.mod(present, 1).any() or len(present) > max(len(column) / 2, 2)):
            raise InputError(
                f"{noise.name} is for binary and categorical columns, but column {position + 1} is neither"
            )
        labels: list[Label] = noise.categories or ([0, 1] if set(present) <= {0, 1} else present)
        if len(labels) < 2:
            continue
        is_observed = ~pd.isna(column)
        codes = pd.Index(map(label_key, labels)).get_indexer([label_key(cell) for cell in column[is_observed]])
        if (codes < 0).any():
            raise InputError(f"the confusion matrix doesn't name {column[is_observed][codes.argmin()]!r}")
        channel = noise.of_columns(np.array([position]), noisy.shape[1]).for_labels(labels)
        drawn = channel.draw(codes[:, None], ColumnKinds([len(labels)]), generator)
        column[is_observed] = np.array(labels, object)[drawn[:, 0].astype(int)]
    return noisy.reshape(cells.shape)
