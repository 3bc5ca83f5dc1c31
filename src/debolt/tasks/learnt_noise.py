"""Rows whose noise is "auto", before and after it is learnt."""

from dataclasses import replace

from debolt.channels.learnt import Learnt, LearntRate, learnt_rates, unknown_noises, with_learnt
from debolt.io.options import ReadOptions, Scope
from debolt.io.rows import Rows, read_rows
from debolt.runtime import parallel, progress
from debolt.runtime.randomness import Stream
from debolt.selection.noise_learning import learn_noises

LearntBySource = dict[int, Learnt]  # by the columns' positions in the user's data


def with_learnt_noise(rows: Rows, stream: Stream) -> Rows:
    """Learn any noise that is unknown, from the rows' own columns."""
    if not unknown_noises(rows.noise.channel, len(rows.schema)):
        return rows
    return _with_noises(rows, learn_noises(rows.observations, rows.schema, stream["noise"]))


def learnt_from_source(rows: Rows, options: ReadOptions, seed: int) -> LearntBySource:
    """Learn any noise that is unknown from all the columns of the user's data, of which `rows` may hold few."""
    unknown = unknown_noises(rows.noise.channel, len(rows.schema))
    if not unknown:
        return {}
    whole = rows
    table = rows.cells.table
    if table is not None and len(rows.schema) < len(table.names):
        # The other columns only predict, so their own noises don't matter.
        noises = {table.names[rows.cells.table_columns[column]]: noise for column, noise in unknown.items()}
        with progress.hidden():
            whole = read_rows(rows.source, replace(options, noise=noises, columns=None, scope=Scope.SUITED))
        whole = whole.repeated(rows.observations.counts)
    with parallel.threads(None):
        learnt = learn_noises(whole.observations, whole.schema, Stream(seed)["noise"])
    return {_source_columns(whole)[column]: noise for column, noise in learnt.items()}


def with_noise_from_source(rows: Rows, learnt: LearntBySource) -> Rows:
    """Give rows the noises that `learnt_from_source` estimated from the same data."""
    if not learnt:
        return rows
    positions = _source_columns(rows)
    return _with_noises(rows, {column: learnt[place] for column, place in enumerate(positions) if place in learnt})


def rates_of(rows: Rows) -> tuple[LearntRate, ...]:
    """Give the rate of each column whose noise was learnt."""
    names = [rows.cells.name(column) for column in range(len(rows.schema))]
    return tuple(learnt_rates(rows.observations.channel, names))


def _source_columns(rows: Rows) -> list[int]:
    """Give each column's position in the user's data."""
    if rows.cells.table is None:
        return list(range(len(rows.schema)))
    return list(rows.cells.table_columns)


def _with_noises(rows: Rows, learnt: dict[int, Learnt]) -> Rows:
    observations = with_learnt(rows.observations, learnt)
    return replace(rows, observations=observations, noise=replace(rows.noise, channel=observations.channel))
