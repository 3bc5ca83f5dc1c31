"""Noises whose parameters have the labels of columns and rows, as a model's `noise_` and a user's series do."""

from typing import TYPE_CHECKING

import numpy as np

from debolt.channels import ByColumn
from debolt.channels.parameters import as_numbers
from debolt.core.channel import Channel
from debolt.io.frames import is_labelled, to_pandas
from debolt.io.labels import in_data_order, row_order
from debolt.io.options import Data
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

if TYPE_CHECKING:
    import pandas as pd


def has_labels(noise: Channel) -> bool:
    """Tell whether any of a noise's parameters is a series or a data frame."""
    return any(is_labelled(to_pandas(value)) for value in vars(noise).values())


def by_position(noise: Channel, names: list[str] | None, index: "pd.Index | None" = None) -> Channel:
    """Give a noise plain arrays for its parameters. Those that have labels are matched with these columns and rows."""
    if isinstance(noise, ByColumn):
        channels = {
            _positions(group, names): by_position(channel, None, index) for group, channel in noise.channels.items()
        }
        return ByColumn(channels)

    def plain(value: Data) -> Data:
        value = to_pandas(value)
        if is_labelled(value):
            return in_data_order(value, names, index, "the noise")
        if np.ndim(value):
            return as_numbers(value, "a noise's parameter")
        return value

    return noise.map_parameters(plain)


def by_row(noise: Channel, index: "pd.Index | None") -> Channel:
    """Do the same for the noise of one column, in which an array has a value for each row."""

    def as_column(value: Data) -> Data:
        if np.size(value) == 1:
            return value
        return as_numbers(value, "a noise's parameter")[row_order(value, index, "the noise")].reshape(-1, 1)

    return noise.map_parameters(as_column)


def with_names(noise: Channel, names: list[str] | None) -> Channel:
    """Put the columns' names on a noise's parameters, so that it suits them in any order."""
    if names is None:
        return noise
    if isinstance(noise, ByColumn):
        return ByColumn(
            {tuple(names[column] for column in group): channel for group, channel in noise.channels.items()}
        )
    import pandas as pd

    return noise.map_parameters(lambda value: pd.Series(value, names) if np.shape(value) == (len(names),) else value)


def _positions(group: tuple[str | int, ...], names: list[str] | None) -> tuple[int, ...]:
    if names is None:
        return tuple(map(int, group))
    position_of = {name: position for position, name in enumerate(names)}
    missing = [name for name in group if str(name) not in position_of]
    if missing:
        raise InputError(f"the noise names columns that the data lacks: {join_names(missing)}")
    return tuple(position_of[str(name)] for name in group)
