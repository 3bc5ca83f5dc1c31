"""Flips and confusion matrices that were learnt from the data, and so are uncertain."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from debolt.channels.by_column import observe, side_by_side
from debolt.channels.confusion import Confusion
from debolt.channels.flip import Flip
from debolt.channels.parameters import Parameter, per_column, span
from debolt.channels.swaps import Swaps
from debolt.core.channel import Channel, Usage
from debolt.core.observations import Observations
from debolt.core.schema import Label
from debolt.runtime.arrays import Array

_LEAST_RATE = 1e-6  # A drawn noise leaves no cell exact, so that the same cells are uncertain under every draw.
_HALF_WIDTH = ndtri(0.975)  # of a 95% interval, in standard errors
_FURTHEST_DRAW = 1.25  # times the way to an end of the interval. Much further, a noise may leave nothing to learn from.


@dataclass(frozen=True)
class LearntRate:
    """The share of a column's cells that its noise changed.

    Attributes
    ----------
    column : str
    rate : float
        It is zero if the data can't tell noise from the column's own randomness.
    low, high : float
        A 95% confidence interval.
    """

    column: str
    rate: float
    low: float
    high: float

    def describe(self) -> str:
        """Say it in a sentence."""
        if self.rate == 0:
            return (
                f"In {self.column}, the data can't tell any noise from the column's own randomness: it changed from "
                f"0 to {self.high:.1%} of the cells."
            )
        return f"In {self.column}, the noise changed {self.rate:.1%} of the cells ({self.low:.1%} to {self.high:.1%})."


class Learnt(Swaps):
    """A noise that acts as its estimate does, and that can draw the other noises which the data allows."""

    @abstractmethod
    def intervals(self, n_columns: int) -> Array:
        """Give each column's rate, and the low and the high end of its 95% interval, as (columns, 3)."""

    @abstractmethod
    def drawn(self, generator: np.random.Generator) -> Swaps:
        """Draw a noise from the uncertainty about this one."""


class LearntFlip(Flip, Learnt):
    """What `Flip("auto")` becomes.

    Parameters
    ----------
    up, low, high : float or array of shape (columns,)
        The rate, and its 95% interval.
    """

    name = "learnt-flip"
    usage = Usage(suits_every_column=True)
    down = None

    def __init__(self, up: Parameter, low: Parameter, high: Parameter) -> None:
        self.up = up
        self.low = low
        self.high = high

    def intervals(self, n_columns: int) -> Array:
        """Give its parameters side by side."""
        return np.column_stack([per_column(rate, n_columns, "a flip rate") for rate in (self.up, self.low, self.high)])

    def drawn(self, generator: np.random.Generator) -> Flip:
        """Draw each column's rate independently."""
        rates, lows, highs = self.intervals(np.size(self.up)).T
        return Flip(_between(lows, rates, highs, _positions(rates == 0, generator)))

    def describe(self) -> str:
        """Give its rates in words."""
        return f"flips, learnt: a true value reads as another with probability {span(self.up)}"


class LearntConfusion(Confusion, Learnt):
    """What `Confusion("auto")` becomes, for one column.

    Parameters
    ----------
    matrix, labels
        As for `Confusion`.
    interval : array of shape (3,)
        The share of the cells that it changed, and the ends of that share's 95% interval.
    ends : array of shape (2, categories, categories)
        The likeliest matrices at those ends.
    counts : array of shape (categories,)
        How many cells of each true category it was learnt from.
    """

    name = "learnt-confusion"

    def __init__(
        self, matrix: Parameter, labels: Sequence[Label], interval: Parameter, ends: Parameter, counts: Parameter
    ) -> None:
        self.matrix = matrix
        self.labels = labels
        self.interval = interval
        self.ends = ends
        self.counts = counts

    @property
    def reusable(self) -> Channel:
        """Itself, since it is plain numbers and labels."""
        return self

    def for_labels(self, labels: Sequence[Label]) -> "LearntConfusion":
        """Put all its parameters in the order of these labels."""
        order = self._order_of(labels)
        matrix = np.asarray(self.matrix)[order][:, order]
        ends = np.asarray(self.ends)[:, order][:, :, order]
        return LearntConfusion(matrix, labels, self.interval, ends, np.asarray(self.counts)[order])

    def intervals(self, n_columns: int) -> Array:
        """Give `interval` for each column."""
        return np.tile(self.interval, (n_columns, 1))

    def drawn(self, generator: np.random.Generator) -> Confusion:
        """Draw each row of the matrix between its ends, and then from a Dirichlet, for its counts' sampling error."""
        matrix = np.asarray(self.matrix)
        low, high = np.asarray(self.ends)
        positions = _positions(np.full(len(matrix), self.interval[0] == 0), generator)
        expected_counts = _between(low, matrix, high, positions[:, None]) * (np.asarray(self.counts)[:, None] + 1)
        gammas = generator.gamma(expected_counts) + _LEAST_RATE * np.eye(len(matrix))
        rates = np.maximum(gammas / gammas.sum(axis=1, keepdims=True), _LEAST_RATE)
        return Confusion(rates / rates.sum(axis=1, keepdims=True), self.labels)

    def describe(self) -> str:
        """Give the range of its diagonal in words."""
        kept = np.diagonal(self.matrix)
        return f"a confusion matrix, learnt, in which {span(kept)} of each category is seen as itself"


def unknown_noises(channel: Channel | None, n_columns: int) -> dict[int, Swaps]:
    """Give the noise of each column whose rates are yet to be learnt."""
    by_column: dict[int, Swaps] = {}
    if channel is not None:
        for columns, noise in channel.groups(n_columns).items():
            if isinstance(noise, Swaps) and noise.is_unknown:
                by_column |= dict.fromkeys(columns, noise)
    return dict(sorted(by_column.items()))


def is_learnt(data: Observations) -> bool:
    """Tell whether any column's noise was learnt."""
    return any(isinstance(noise, Learnt) for noise in data.channel.groups(data.shape[1]).values())


def learnt_rates(channel: Channel, names: Sequence[str]) -> list[LearntRate]:
    """Give the rate of each of these columns whose noise was learnt."""
    by_column = {}
    for columns, noise in channel.groups(len(names)).items():
        if isinstance(noise, Learnt):
            for column, interval in zip(columns, noise.intervals(len(columns)).tolist(), strict=True):
                by_column[column] = LearntRate(names[column], *interval)
    return [by_column[column] for column in sorted(by_column)]


def with_learnt(data: Observations, learnt: Mapping[int, Learnt]) -> Observations:
    """Put each column's learnt noise in place of its unknown one. The flips are joined, which is quicker."""
    channels = {}
    for columns, noise in data.channel.groups(data.shape[1]).items():
        if columns[0] not in learnt:
            channels[columns] = noise
    flipped = [column for column, noise in learnt.items() if isinstance(noise, LearntFlip)]
    channels |= {(column,): noise for column, noise in learnt.items() if column not in flipped}
    if flipped:
        intervals = np.concatenate([learnt[column].intervals(1) for column in flipped])
        channels[tuple(flipped)] = LearntFlip(*intervals.T)
    return _with_channels(data, channels)


def with_drawn_noise(data: Observations, generator: np.random.Generator) -> Observations:
    """Put a draw in place of each noise that was learnt."""
    channels = dict(data.channel.groups(data.shape[1]))
    drawn = {columns: noise.drawn(generator) for columns, noise in channels.items() if isinstance(noise, Learnt)}
    if not drawn:
        return data
    return _with_channels(data, channels | drawn)


def _with_channels(data: Observations, channels: Mapping[tuple[int, ...], Channel]) -> Observations:
    channel = side_by_side(channels, data.shape[1])
    return replace(data, channel=observe(data.values, channel, data.kinds).channel)


def _positions(reaches_zero: Array, generator: np.random.Generator) -> Array:
    """Draw places in intervals, where −1 and 1 are the ends. An estimate of zero has only places above it."""
    positions = generator.normal(size=len(reaches_zero)) / _HALF_WIDTH
    above_zero = np.abs(positions).clip(max=1)
    return np.where(reaches_zero, above_zero, positions.clip(-_FURTHEST_DRAW, _FURTHEST_DRAW))


def _between(low: Array, estimate: Array, high: Array, positions: Array) -> Array:
    """Give the rates at these `_positions`: `low` at −1, the estimate at 0, and `high` at 1."""
    ends = np.where(positions < 0, low, high)
    return np.maximum(estimate + np.abs(positions) * (ends - estimate), _LEAST_RATE)
