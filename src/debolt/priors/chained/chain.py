"""A Gibbs sampler of a table's uncertain cells, which draws each column in turn given the others.

This is multiple imputation by chained equations (van Buuren, 2007), in which a cell may be noisy as well as missing.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count

import numpy as np

from debolt.core.observations import Observations
from debolt.core.schema import Schema
from debolt.priors.chained.bases import Basis, Indicators, Lines, Rank
from debolt.priors.chained.columns import Column, ContinuousColumn, DiscreteColumn, columns_of
from debolt.priors.chained.conditional import Conditional, learn_conditional
from debolt.priors.chained.terms import Features
from debolt.priors.scales import Scales
from debolt.priors.stacking.readings import category_weights
from debolt.runtime.arrays import Array
from debolt.runtime.randomness import Stream

MIN_SEEN = 20  # A column with fewer values has no shape to learn, and keeps the prior's draws.
_REACH = 2.0  # A predictor is winsorised where a prior would call it an outlier.
_AUTOCORRELATION = 0.1  # that may be left between one draw and the next
_MAX_SWEEPS = 10  # between draws. It bounds the time where most of the information is missing.
_NO_COLUMN = -1


def chained_draws(
    data_of_draw: Callable[[int], Observations],
    schema: Schema,
    prior_draw: Callable[[int], Array],
    stream: Stream,
    extra_predictors: Mapping[int, Array] | None = None,
) -> Iterator[Array]:
    """Yield draws of the clean rows without end. They carry the uncertainty of the model too.

    Parameters
    ----------
    data_of_draw : function
        Given a number, it gives the rows with that draw's noise. A noise that was learnt differs from draw to draw.
    schema : Schema
    prior_draw : function
        Given a number, it draws (rows, columns) from a prior's posterior. The chain starts from one such draw, and
        takes from others the cells that it can't move itself.
    stream : Stream
    extra_predictors : dict, optional
        For some columns, more predictors as (rows, predictors). They may have missing values.
    """
    data = data_of_draw(0)
    chain = _Chain(data.loaded(), schema, prior_draw(0), extra_predictors or {}, stream.generator())
    chain.burn_in()
    for number in count(1):
        drawn_data = data_of_draw(number)
        if drawn_data.channel is not data.channel:
            chain.set_noise(drawn_data.loaded())
        if chain.is_stuck.any():
            chain.restart(prior_draw(number))
        chain.run(chain.n_sweeps)
        yield chain.values.T.copy()


class _Chain:
    """The current draw, as `values` of shape (columns, rows) and as `predictors`, which are functions of those."""

    def __init__(
        self,
        data: Observations,
        schema: Schema,
        start: Array,
        extra_predictors: Mapping[int, Array],
        generator: np.random.Generator,
    ) -> None:
        self.generator = generator
        self.columns = columns_of(data, schema, start)
        self.values = np.array(start.T, np.float64, order="C")
        self.is_uncertain = np.zeros(self.values.shape, bool)
        self.bases: dict[int, Basis] = {}
        for position, column in enumerate(self.columns):
            self.is_uncertain[position, column.uncertain] = True
            self.values[position, column.exact] = data.values[column.exact, position]
            seen_values = self.values[position, column.seen]
            if len(seen_values) >= MIN_SEEN and np.ptp(seen_values) > 0:
                self.bases[position] = _basis(column, seen_values)
        self._make_predictors(extra_predictors)

        drawn = [position for position in self.bases if len(self.columns[position].uncertain)]
        self.order = sorted(drawn, key=lambda position: len(self.columns[position].missing))
        self.conditionals: dict[int, Conditional] = {}
        self.followers: dict[int, list[int]] = {}
        self.is_stuck = np.zeros(self.values.shape, bool)

    @property
    def n_sweeps(self) -> int:
        """How many sweeps lie between draws. A sweep's autocorrelation is about the fraction of missing information."""
        if len(self.order) < 2:
            return 1  # The column is fitted through its own tilt, so its last draw plays no part.
        # For the same reason, autocorrelation needs two uncertain columns, and the two worst set it.
        largest_shares = sorted(self.columns[position].lost_share for position in self.order)[-2:]
        lost_share = np.sqrt(np.prod(largest_shares)).clip(_AUTOCORRELATION, 1 - _AUTOCORRELATION)
        return min(round(np.log(_AUTOCORRELATION) / np.log(lost_share)), _MAX_SWEEPS)

    def burn_in(self) -> None:
        """Learn the conditionals. If they rest much on drawn cells, learn them again once the start is forgotten."""
        self._learn()
        self.run(2 * self.n_sweeps)
        if self.n_sweeps > 1 or any(len(self.columns[position].noisy) for position in self.order):
            self._learn()

    def run(self, n_sweeps: int) -> None:
        """Draw each column's coefficients and then its cells, this many times over."""
        for position in n_sweeps * self.order:
            self.columns[position].condition_on(self.values)
            self.conditionals[position].refit(self.values[position], self.predictors, self.generator)
            for drawn in (position, *self.followers[position]):
                cells = self.conditionals[drawn].draw(self.predictors, self.generator)
                self._set(drawn, self.columns[drawn].uncertain, cells)

    def set_noise(self, data: Observations) -> None:
        """Take the discrete columns' tilts from these rows under another noise, which leaves the same cells noisy."""
        for position, weights in category_weights(data.tilt(), data.kinds).items():
            column = self.columns[position]
            assert isinstance(column, DiscreteColumn)
            column.set_weights(weights)

    def restart(self, draw: Array) -> None:
        """Take the cells that are stuck from a (rows, columns) draw."""
        for position, is_stuck in enumerate(self.is_stuck):
            self._set(position, np.flatnonzero(is_stuck), draw[is_stuck, position])

    def _make_predictors(self, extra_predictors: Mapping[int, Array]) -> None:
        """Stack the constant, the columns' bases and the extra predictors, with the source and the user of each."""
        blocks = [np.ones((1, self.values.shape[1]))]
        ranks = [Rank.BASELINE]
        sources = [_NO_COLUMN]
        users = [_NO_COLUMN]
        for position, basis in self.bases.items():
            blocks.append(basis(self.values[position]))
            ranks += basis.ranks
            sources += [position] * len(basis.ranks)
            users += [_NO_COLUMN] * len(basis.ranks)
        for position, extras in extra_predictors.items():
            for extra in np.asarray(extras, np.float64).T:
                block, extra_ranks = _extra_block(extra)
                blocks.append(block)
                ranks += extra_ranks
                sources += [_NO_COLUMN] * len(block)
                users += [position] * len(block)
        self.predictors = np.vstack(blocks, dtype=np.float32)
        self.ranks = np.array(ranks)
        self.sources = np.array(sources)  # The column that each is a function of, if any.
        self.users = np.array(users)  # The one column that may use it, if not all.

    def _set(self, position: int, rows: Array, cells: Array) -> None:
        self.values[position, rows] = cells
        if position in self.bases:
            first = np.argmax(self.sources == position)
            block = self.bases[position](self.values[position, rows])
            self.predictors[first : first + len(block), rows] = block

    def _learn(self) -> None:
        """Go from the last column to the first, since a column's predictors depend on which later ones are tight."""
        for place, position in reversed(list(enumerate(self.order))):
            column = self.columns[position]
            column.condition_on(self.values)
            followers = [later for later in self.order[place + 1 :] if self._follows(later, position)]
            allowed = ~np.isin(self.sources, [position, *followers]) & np.isin(self.users, [_NO_COLUMN, position])
            seen = self.predictors.take(column.seen, axis=1)
            candidates = Features.candidates(seen, self.ranks, allowed, seen[self.sources == position])
            self.conditionals[position] = learn_conditional(column, self.values[position], self.predictors, candidates)
            self.followers[position] = followers
        self.is_stuck = self._stuck_cells()

    def _follows(self, later: int, position: int) -> bool:
        """Tell whether a later column is left out of this one's predictors, and drawn straight after it.

        That is a valid blocked Gibbs step if it is missing wherever this one is uncertain. It matters for columns that
        are missing together, and for one that is derived from this one, such as its square, which would stop it mixing.
        """
        uncertain = self.columns[position].uncertain
        missing = self.columns[later].missing
        if not np.isin(uncertain, missing).all():
            return False
        return len(uncertain) == len(missing) or self.conditionals[later].is_tight

    def _stuck_cells(self) -> Array:
        """Mark the cells that can't mix: in columns with no conditional, or that determine each other, as copies do."""
        followers = {follower for followers in self.followers.values() for follower in followers}
        tight = [
            position for position in self.order if self.conditionals[position].is_tight and position not in followers
        ]
        is_stuck = self.is_uncertain.copy()
        is_stuck[self.order] = False
        has_several_tight = self.is_uncertain[tight].sum(axis=0) > 1
        is_stuck[tight] = self.is_uncertain[tight] & has_several_tight
        return is_stuck


def _basis(column: Column, values: Array) -> Basis:
    if isinstance(column, DiscreteColumn):
        return Indicators.of(values, column.n_categories, column.is_ordered)
    assert isinstance(column, ContinuousColumn)
    return Lines.of(values, column.scale, _REACH)


def _extra_block(extra: Array) -> tuple[Array, list[Rank]]:
    """Give an extra predictor's functions, which take their means where it is missing, and an indicator of that."""
    is_seen = np.isfinite(extra)
    if is_seen.sum() < MIN_SEEN:
        return np.zeros((0, len(extra))), []
    basis = Lines.of(extra[is_seen], Scales.learnt(extra[is_seen, None]), _REACH)
    functions = basis(extra[is_seen])
    block = np.repeat(functions.mean(axis=1, keepdims=True), len(extra), axis=1)
    block[:, is_seen] = functions
    return np.vstack([block, ~is_seen]), [*basis.ranks, Rank.SECONDARY]
