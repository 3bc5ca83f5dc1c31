"""A prior over other columns than the data's, with a code that says how a row comes from those."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from debolt.core import storage
from debolt.core.kinds import ColumnKinds
from debolt.core.moments import Moments
from debolt.core.observations import TiltCode
from debolt.core.prior import LogPartition, Prior
from debolt.core.tilt import Tilt
from debolt.priors.codes.levels import Levels
from debolt.priors.codes.one_hot import OneHot
from debolt.priors.codes.rescaled import Rescaled
from debolt.priors.codes.rescaling import Rescaling
from debolt.priors.scales import Scales
from debolt.priors.wrapper import Wrapper
from debolt.runtime.arrays import Array, under
from debolt.runtime.randomness import Stream

# An estimator's own class of prior, whether or not it is under a code. The estimator knows which class that is, and
# uses more of it than `Prior` promises.
EstimatorPrior = Any
EstimatorCode = Any  # It also knows which codes it uses.


class Code(TiltCode, Protocol):
    """The distribution of the data's row, the outer one, given the prior's row, the inner one.

    Attributes
    ----------
    name : str
        The prefix of its arrays in a model file.
    """

    name: ClassVar[str]

    def moments(self, inner: Moments, tilt: Tilt, with_variance: bool) -> Moments:
        """Give the outer columns' posterior moments, from the inner columns' and the outer tilt."""

    def draw(self, inner: Array, tilt: Tilt | None, generator: np.random.Generator) -> Array:
        """Draw outer rows from inner ones of shape (..., rows, inner columns), under any outer tilt."""

    def inner_rows(self, rows: Array) -> Array:
        """Give the likeliest inner rows for outer rows with no missing values."""

    def describe(self) -> dict[str, object]:
        """Give facts about its size, for people to read."""


@dataclass(frozen=True)
class Recoded(Wrapper):
    """A prior of the data's columns, made of a prior of inner columns and a code.

    Attributes
    ----------
    prior : Prior
        `gibbs`, `top_layer` and `on` need it to have those methods too, as a Boltzmann machine does.
    code : Code
    """

    prior: EstimatorPrior
    code: Code

    @cached_property
    def kinds(self) -> ColumnKinds:  # type: ignore[override]
        """The kinds of the data's columns."""
        return self.code.outer_kinds

    def sample(self, count: int, stream: Stream) -> Array:
        """Draw inner rows, and then outer rows from them."""
        inner = self.prior.sample(count, stream)
        return self.code.draw(inner, None, stream["code"].generator())

    def sample_posterior(self, tilt: Tilt, stream: Stream, count: int) -> Array:
        """Draw inner rows under the recoded tilt, and then outer rows from them."""
        inner = self.prior.sample_posterior(self.code.tilt(tilt), stream, count)
        return self.code.draw(inner, tilt, stream["code"].generator())

    def posterior(self, tilt: Tilt, stream: Stream, with_variance: bool = False) -> Moments:
        """Find the inner columns' moments under the recoded tilt, and then the outer columns' from them."""
        inner = self.prior.posterior(self.code.tilt(tilt), stream)
        return self.code.moments(inner, tilt, with_variance)

    def log_tilted_partition(self, tilt: Tilt, stream: Stream, effort: float = 1.0) -> LogPartition:
        """Ask the inner prior about the recoded tilt."""
        return self.prior.log_tilted_partition(self.code.tilt(tilt), stream, effort)

    def batch_size(self, tilt: Tilt) -> int:
        """Ask the inner prior about one recoded row."""
        return self.prior.batch_size(self.code.tilt(tilt.take(slice(0, 1))))

    def gibbs(self, rows: Array, sweeps: int, stream: Stream) -> Array:
        """Run the inner prior's Gibbs sampler from these outer rows."""
        inner = self.prior.gibbs(self.code.inner_rows(rows), sweeps, stream)
        return self.code.draw(inner, None, stream["code"].generator())

    def top_layer(self, tilt: Tilt) -> Array:
        """Give the inner prior's top hidden layer under the recoded tilt."""
        return self.prior.top_layer(self.code.tilt(tilt))

    def on(self, device: str | None) -> Self:
        """Give a copy whose inner prior runs on this device."""
        return replace(self, prior=self.prior.on(device))

    def describe(self) -> dict[str, object]:
        """Give the inner prior's facts and the code's."""
        return self.prior.describe() | self.code.describe()

    def to_arrays(self) -> dict[str, Array]:
        """Give the inner prior's arrays, and the code's under its name. The module's `from_arrays` reads them."""
        return self.prior.to_arrays() | storage.to_arrays(self.code, self.code.name)


def recoded(prior: EstimatorPrior, code: Code | Rescaling | None) -> EstimatorPrior:
    """Put a prior under a code, if there is one."""
    if code is None:
        return prior
    if isinstance(code, Rescaling):
        return Rescaled(prior, code)
    return Recoded(prior, code)


def inner_and_code(prior: EstimatorPrior) -> tuple[EstimatorPrior, EstimatorCode]:
    """Undo `recoded`. The code is None if there is none."""
    if isinstance(prior, Recoded | Rescaled):
        return prior.prior, prior.code
    return prior, None


def scales_of(prior: Prior) -> Scales | None:
    """Give the scales that a prior's continuous columns are on, if they aren't the data's own."""
    if isinstance(prior, Rescaled):
        return prior.code.scales
    return None


def from_arrays(prior_type: type[Prior], arrays: dict[str, Array], kinds: ColumnKinds) -> Prior:
    """Read a prior of this type from a model file's arrays, under its code if it has one."""
    code = _stored_code(arrays, kinds)
    if code is None:
        return prior_type.from_arrays(arrays, kinds)
    if code.outer_kinds != kinds:
        raise ValueError("its code doesn't match its columns")
    return recoded(prior_type.from_arrays(arrays, code.inner_kinds), code)


def _stored_code(arrays: dict[str, Array], kinds: ColumnKinds) -> Code | Rescaling | None:
    code_types: tuple[type[Code | Rescaling], ...] = (OneHot, Levels, Rescaling)
    for code_type in code_types:
        if under(code_type.name, arrays):
            return storage.from_arrays(code_type, arrays, kinds, code_type.name)
    return None
