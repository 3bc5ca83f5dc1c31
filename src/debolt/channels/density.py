"""The base of noises on numbers, which are given by their log-likelihood, one cell at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from debolt.channels.lookup import of_log_weights
from debolt.channels.parameters import as_numbers, describe_parameters, given_parameters
from debolt.channels.quadrature import Nodes, gaussian_approximation, sinh_nodes, tilted_moments
from debolt.core.channel import Channel
from debolt.core.factors import ContinuousTilt
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Label
from debolt.core.tilt import Tilt
from debolt.runtime.arrays import Array, Index, blocks, is_seen
from debolt.runtime.errors import InputError

_CELLS_AT_ONCE = 4096  # Quadrature's arrays then take a megabyte each. With less, threads mostly wait for Python.


class Density(Channel):
    """A noise that acts on each number independently. Subclass it to add one.

    A subclass must define only `log_likelihood`, and a constructor that stores each parameter under its own name.
    In a file of `debolt.channels`, it is found without being listed anywhere. It may also define:

    - `name`, so that it can be given as "name:1,2" and stored in a model file.
    - `draw`, which `corrupt` needs.
    - `rough`, in closed form. That is faster than the default, which searches.
    - `check`, to refuse parameters that are out of range. The default wants finite numbers that fit the data's shape.
    - `describe`. The default gives its class and its parameters.
    - `unbiased`, which `estimate` needs: see `debolt.channels.inversion`.

    On a column of a few levels, its tilt is exact. On a continuous one it is the Gaussian from `rough`, which mixtures
    and machines refine by expectation propagation. There the likelihood should have one peak in the clean value.

    Examples
    --------
    >>> class Cauchy(Density):
    ...     def __init__(self, scale):
    ...         self.scale = scale
    ...
    ...     def log_likelihood(self, observed, clean):
    ...         distance = (observed - clean) / self.scale
    ...         return -np.log(np.pi * self.scale * (1 + distance**2))
    >>> Cauchy(0.5).describe()
    'Cauchy, scale 0.5'
    >>> Cauchy(0.5).tilt(np.array([[3.0, np.nan]]), ColumnKinds.all_continuous(2)).continuous.observed.round(2)
    array([[3., 0.]])
    """

    kinds = (Kind.CONTINUOUS,)

    @abstractmethod
    def log_likelihood(self, observed: Array, clean: Array) -> Array:
        """Give log P(observed | clean) for each cell, with its normalising constant, and −inf where it is impossible.

        `observed` is (rows, columns), and `clean` is (points, rows, columns), so let them broadcast. What is given for
        a missing value, which is NaN in `observed`, is ignored.
        """

    def rough(self, observed: Array) -> tuple[Array, Array]:
        """Give the centre and the variance of a Gaussian in the clean value that is roughly like the likelihood.

        The centre is (rows, columns), with NaN where a value is missing. The variance is a number, (columns,) or
        (rows, columns). By default they are found numerically.
        """
        return gaussian_approximation(self.log_likelihood, observed)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a parameter unless it is finite, with one value, one for each column, or one for each cell."""
        for name, value in given_parameters(self).items():
            subject = f"the {name} of {type(self).__name__}"
            numbers = as_numbers(value, subject)
            if numbers.shape not in ((), (1,), observed.shape[1:], observed.shape):
                raise InputError(f"{subject} has shape {numbers.shape}, but the data has shape {observed.shape}")
            if not np.isfinite(numbers).all():
                raise InputError(f"{subject} must be finite")

    def describe(self) -> str:
        """Give its class and its parameters."""
        return describe_parameters(self)

    @property
    def is_approximated(self) -> bool:
        """True, unless a subclass's likelihood is exactly the Gaussian that `rough` gives."""
        return True

    def for_labels(self, labels: Sequence[Label]) -> Channel:
        """Give this noise on columns whose clean values are among these numbers."""
        if any(isinstance(label, str) for label in labels):
            raise InputError(f"{type(self).__name__} is a noise on numbers, so it doesn't suit a column of text")
        return OnLevels(self, list(labels))

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Give the rough Gaussian, with the true likelihood attached if they differ."""
        observed = observed.astype(np.float64, copy=False)
        centre, variance = self.rough(observed)
        factor = ContinuousTilt.of(centre, variance)
        if self.is_approximated:
            factor = factor.with_likelihood(self, observed, factor.seen)
        return Tilt.of(factor, np.zeros(len(observed)))

    def tilted_moments(self, observed: Array, cavity: Array, guess: Array) -> Array:
        """Give the log mass, mean and variance of each cell's likelihood times its cavity, by quadrature."""
        moments = []
        for rows in blocks(len(observed), _CELLS_AT_ONCE // observed.shape[1]):
            channel = self.of_rows(rows)
            nodes = channel.nodes(observed[rows], cavity[:, rows], guess[:, rows])
            moments.append(tilted_moments(channel.log_likelihood, observed[rows], cavity[:, rows], nodes))
        return np.concatenate(moments, axis=1)

    def nodes(self, observed: Array, cavity: Array, guess: Array) -> Nodes:
        """Give the quadrature rule for `tilted_moments`. The default suits any likelihood with one peak."""
        return sinh_nodes(cavity, guess, self.lower_bound)


class OnLevels(Channel):
    """A noise on numbers, in columns whose clean values are among a few levels. Each level's likelihood is its weight.

    Parameters
    ----------
    noise : Density
    levels : list of numbers
        What the codes 0, 1, 2, ... stand for. The observed values are any numbers.
    """

    kinds = (Kind.BINARY, Kind.CATEGORICAL)
    reads_codes = False

    def __init__(self, noise: Density, levels: list[Label]) -> None:
        self.noise = noise
        self.levels = levels

    @property
    def ndim(self) -> int:
        """That of the noise."""
        return self.noise.ndim

    @property
    def reusable(self) -> Channel:
        """The noise, without the levels."""
        return self.noise

    def of_rows(self, rows: Index) -> Self:
        """Give the channel of these rows of its data."""
        return type(self)(self.noise.of_rows(rows), self.levels)

    def of_columns(self, columns: Array, n_columns: int) -> Self:
        """Give the channel of these columns of its data, in this order."""
        return type(self)(self.noise.of_columns(columns, n_columns), self.levels)

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Check the noise as on continuous columns."""
        self.noise.check(observed, ColumnKinds.all_continuous(len(kinds)))

    def tilt(self, observed: Array, kinds: ColumnKinds) -> Tilt:
        """Weight each level by its likelihood."""
        levels = np.array(self.levels, float)
        clean = np.broadcast_to(levels[:, None, None], (len(levels), *observed.shape))
        with np.errstate(all="ignore"):
            log_weights = self.noise.log_likelihood(observed.astype(np.float64), clean)
        log_weights = np.where(is_seen(observed), log_weights, 0)
        log_weights = np.fmax(log_weights, -np.inf)  # NaN means impossible.
        log_weights = np.moveaxis(log_weights, 0, 2)
        is_impossible = np.isinf(log_weights.max(axis=2))
        if is_impossible.any():
            raise InputError(f"under this noise, no level of the clean values gives {observed[is_impossible][0]:g}")
        return of_log_weights(log_weights)

    def describe(self) -> str:
        """Describe the noise."""
        return self.noise.describe()
