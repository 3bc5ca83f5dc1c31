"""The contract of a channel: a noise or a distortion, as the distribution of observed rows given clean ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.core.schema import Label
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, Index
from debolt.runtime.errors import InputError
from debolt.runtime.randomness import RandomState
from debolt.runtime.registries import register

CHANNELS: dict[str, type["Channel"]] = {}  # Every subclass that sets a `name` adds itself.


@dataclass(frozen=True)
class Usage:
    """How users give a channel. Only the boundary, `debolt.io`, reads it.

    Attributes
    ----------
    syntax : str
        For messages. By default it is the name and the constructor's parameters.
    file_layout : "levels", "rates" or "matrix"
        What `name:@file` holds: a value for each column or cell, P(0→1) and P(1→0), or a confusion matrix.
    can_be_estimated : bool
        Whether "auto" stands for the standard deviation of a white noise, to be estimated from the data.
    takes_covariances : bool
        Whether its one parameter may be a covariance matrix for each row.
    suits_every_column : bool
        Whether, given with no columns, it falls on all that it can, and not only on those that it is likeliest for.
    adapts_to_labels : bool
        Whether it is a noise on numbers or on categories, according to the column.
    """

    syntax: str = ""
    file_layout: Literal["levels", "rates", "matrix"] = "levels"
    can_be_estimated: bool = False
    takes_covariances: bool = False
    suits_every_column: bool = False
    adapts_to_labels: bool = False


@dataclass(frozen=True)
class Losses:
    """Unbiased estimates of each cell's squared error, or of whether it is wrong. NaN where there is none.

    Attributes
    ----------
    after, before : arrays of shape (rows, columns)
        Of the estimate, and of the observed value.
    std : array of shape (rows, columns)
        The standard deviation of the true loss, given what was observed. It makes an interval hold for these cells.
    """

    after: Array
    before: Array
    std: Array


class Channel(BaseEstimator, ABC):
    """The distribution of observed rows x given clean rows y. NaN in an observed row is a missing value.

    A subclass sets `kinds` and defines `check`, `tilt` and `describe`. The rest is optional. As in scikit-learn, its
    constructor only stores its parameters. Each is a number, or an array for the columns or for the cells, unless it
    overrides `ndim` and `map_parameters`.

    Attributes
    ----------
    kinds : tuple of Kind
        The kinds of clean column that it suits. Each call is for columns of one kind.
    name : str
        With a name, it can be given as "name:1,2" and stored in a model file.
    usage : Usage
    reads_codes : bool
        Whether an observed cell of a discrete column is a category's code, and not a number of its own.
    is_distortion : bool
        Whether it is a cost of coding rows, and not a way in which they were corrupted.
    """

    kinds: ClassVar[tuple[Kind, ...]]
    name: ClassVar[str] = ""
    usage: ClassVar[Usage] = Usage()
    reads_codes: ClassVar[bool] = True
    is_distortion: ClassVar[bool] = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            register(CHANNELS, cls.name, cls)

    @abstractmethod
    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Raise InputError unless its parameters are sound, and suit these (rows, columns)."""

    @abstractmethod
    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Give the weight P(x | y) that each observed row x puts on clean rows y."""

    @abstractmethod
    def describe(self) -> str:
        """Say what it is, in words."""

    # Drawing noise.

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Draw observed rows, given clean ones."""
        raise InputError(f"{type(self).__name__} isn't a noise that can be drawn")

    def corrupt(self, clean: ArrayLike, random_state: RandomState = None) -> Array:
        """Make noisy copies of clean rows.

        Parameters
        ----------
        clean : array or data frame
        random_state : int, generator or None

        Returns
        -------
        array of the same shape

        Examples
        --------
        >>> from debolt import Flip
        >>> Flip(1.0).corrupt([[0, 1, 1]])
        array([[1, 0, 0]])
        """
        from debolt.io.noise.corruption import corrupt  # It takes users' data, which only the boundary reads.

        return corrupt(self, clean, np.random.default_rng(random_state))

    # Checks that need no clean data.

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Estimate each cell's error from the noise alone, without assuming that the prior is right."""
        return Losses(*np.full((3, *observed.shape), np.nan))

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Say why these rows can't have come through this noise, if that is plain. No prior has seen them.

        With the right noise, under one data set in a hundred gets a reason.
        """
        return None

    def check_for_fitting(self, observed: Array, kinds: ColumnKinds) -> None:
        """Make any check that takes a whole data set, and that a few rows could fail by chance."""

    # What it is.

    @property
    def is_noise(self) -> bool:
        """Whether it changes any value."""
        return True

    @property
    def is_approximated(self) -> bool:
        """Whether its tilts are Gaussian stand-ins for other likelihoods, which a prior refines."""
        return False

    @property
    def white_level(self) -> float:
        """Its standard deviation if it is Gaussian and the same in every cell, and otherwise zero."""
        return 0.0

    @property
    def lower_bound(self) -> float | Array:
        """The least that a clean value can be."""
        return -np.inf

    # Categories.

    @property
    def categories(self) -> list[Label] | None:
        """The categories that it is made for, if it names them."""
        return None

    def mixes(self, labels: Sequence[Label]) -> bool:
        """Tell whether it would turn each of these values into one of them, which makes their column categorical."""
        return Kind.CATEGORICAL in self.kinds

    def for_labels(self, labels: Sequence[Label]) -> "Channel":
        """Give the channel for discrete columns whose codes stand for these labels."""
        return self

    @property
    def reusable(self) -> "Channel":
        """The noise that a model remembers: without what `for_labels` added, or what belongs to one set of rows."""
        return self

    # Its parameters.

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> Self:
        """Make one from the numbers in "name:1,2". TypeError means that they are too many or too few."""
        return cls(*numbers)

    @property
    def ndim(self) -> int:
        """0 if it is the same in every cell, 1 if it differs by column, and more if it has values for each row."""
        return max(map(np.ndim, vars(self).values()), default=0)

    def map_parameters(self, change: Callable[[Array], object]) -> Self:
        """Give a copy with each parameter changed."""
        parameters = self.get_params(deep=False)
        return type(self)(**{name: change(value) for name, value in parameters.items()})

    def of_rows(self, rows: Index) -> Self:
        """Give the channel of these rows of its data."""

        def take(value: Array) -> Array:
            return value[rows] if np.ndim(value) > 1 else value

        if self.ndim < 2:
            return self
        return self.map_parameters(take)

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        """Give the channel of these of its data's `n_columns`, in this order."""

        def take(value: Array) -> Array:
            if np.shape(value)[-1:] != (n_columns,):
                return value
            taken = np.asarray(value)[..., columns]
            is_covariance = taken.ndim == 3
            return taken[:, columns] if is_covariance else taken

        return self.map_parameters(take)

    def groups(self, n_columns: int) -> "dict[tuple[int, ...], Channel]":
        """Give the channels that it is made of, by the positions of their columns."""
        return {tuple(range(n_columns)): self}
