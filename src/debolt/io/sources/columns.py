"""Which of a table's columns are modelled, and which of those each noise falls on."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from debolt.channels import Channel, Confusion, Distortion, Gaussian
from debolt.core.kinds import Kind
from debolt.core.schema import MOST_LISTED, Schema, join_names
from debolt.io.column_kinds import FEW_LEVELS, Tally, Told, could_be_codes, spelt_alike
from debolt.io.sources.assignments import EVERY
from debolt.io.sources.error_bars import links, partners
from debolt.io.sources.noise import pattern_of, reference_of
from debolt.io.tables.base import Table, name_key
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import option

_ERROR_BAR_NAMES = ("{}_err", "{}_error", "{}_sd", "{}_std", "{}_sigma", "e_{}", "err_{}", "sigma_{}")
_CATALOGUE = 4  # With this many measurements, one that can't be read needn't stop the rest.
# A catalogue's many other columns are mostly worked out from its measurements, and would give their noise away.
_MOST_UNMEASURED = 12
_CODES_FOR_BLANKS = (7, 8, 9, 77, 88, 97, 98, 99, 999, -1, -7, -8, -9, -99)


@dataclass(frozen=True)
class Plan:
    """columns: those that are modelled. noises: each with the columns that it falls on, and how they were named."""

    columns: list[int]
    noises: list[tuple[list[int], Channel, Any]]
    kinds: dict[int, Told]


class Planner:
    """wanted: the columns that the user chose. groups: lists of those that go with a question.

    informed: whether columns with no noise are modelled too, unasked.
    """

    def __init__(self, table: Table, model: Schema | None, wanted: Any, groups: Any, informed: bool) -> None:
        self._table, self._model, self._informed = table, model, informed
        self._asked = None if wanted is None else table.columns(wanted)
        self._silent = {column for names in groups or () for column in table.columns(names)}
        self._reasons: dict[int, str] = {}
        self._kinds: dict[int, Told] = {}
        self._tally = cache(lambda column: Tally.of(table.numbers([column])[:, 0]))

    def plan(self, noises: list[tuple[Any, Channel]], kinds: list[tuple[Any, Told]]) -> Plan:
        table = self._table
        named = [(table.columns(own), noise, own) for own, noise in noises if own not in (None, EVERY)]
        general = _patterns_joined([(own, noise) for own, noise in noises if own in (None, EVERY)])
        taken = [column for own, *_ in named for column in own]
        if len(general) > len({Kind.BINARY in noise.kinds for _, noise in general}) or len(set(taken)) < len(taken):
            example = option("noise", "a,b=flip:0.1")
            raise InputError(f"a column is given two noises. Name each noise's columns, as in {example}.")
        self._kinds = {column: kind for own, kind in kinds if own != EVERY for column in table.columns(own)}
        for own, noise in [(own, noise) for own, noise, _ in named] + [
            (range(len(table.names)), n) for _, n in general
        ]:
            paired = self._partners(own, noise)
            self._silent |= {column for found in paired.values() for column in found}
            self._silent |= {column for column, _ in links(table, list(paired)).values()}
        chosen = self._chosen(taken)
        usual = next((kind for own, kind in kinds if own == EVERY), None)
        if usual is not None:
            suited = [own for own in chosen if usual is Told.CATEGORY or not table.is_text(own)]
            self._kinds = dict.fromkeys(suited, usual) | self._kinds
        for own, noise in sorted(general, key=lambda pair: Kind.BINARY not in pair[1].kinds):
            free = [column for column in chosen if column not in taken]
            if self._model is not None and len(self._model) == len(chosen):
                falls = self._by_model(self._model, chosen, free, noise, own == EVERY)
            else:
                falls = (self._swapped if Kind.BINARY in noise.kinds else self._measured)(free, noise, own == EVERY)
            if not falls:
                raise InputError(self._no_column(f"that {noise.name or 'the noise'} can fall on", free))
            named.append((falls, noise, None))
            taken += falls
        for own, noise, _ in named if self._model is None else ():
            self._check_codes(own if Kind.BINARY in noise.kinds else [])
            self._check_spellings(own if Kind.BINARY in noise.kinds else [])
        if noises and self._asked is None and self._model is None:
            self._reasons |= {own: why for own in chosen if own not in taken and (why := self._why_no_help(own))}
            others = [own for own in chosen if own not in taken and own not in self._reasons]
            if len(others) > _MOST_UNMEASURED and any(pattern_of(noise) for _, noise, _ in named):
                self._reasons |= dict.fromkeys(others, "no error bars")
        columns = [column for column in chosen if column not in self._reasons]
        if not columns:
            raise InputError(self._no_column("to model", []))
        if left := self._left():
            progress.note(f"Not modelled: {left}. Choose otherwise with {option('columns')}.")
        return Plan(columns, named, self._kinds)

    def _chosen(self, taken: list[int]) -> list[int]:
        table, model, everything = self._table, self._model, range(len(self._table.names))
        named = model and model.names and (model.given_names or set(model.names) <= set(table.names))
        if model and model.names and named and table.has_header:
            chosen = [table.column(name, needed_by="the model") for name in model.names]
            if self._asked is not None and sorted(self._asked) != sorted(chosen):
                raise InputError(
                    f"{option('columns')} doesn't match the model's columns, which are {join_names(model.names)}"
                )
            self._reasons = {own: "not in the model" for own in everything if own not in chosen}
        elif self._asked is not None:
            chosen = self._asked
        else:
            for column in set(everything) - {*taken, *self._kinds}:
                why = table.why_not_data(column)
                if why := table.why_not_categories(column) if why == "text" else why:
                    self._reasons[column] = why
            chosen = [own for own in everything if own not in self._reasons and own not in self._silent - {*taken}]
        if outside := [table.names[own] for own in taken if own not in chosen]:
            raise InputError(f"the noise names {join_names(outside)}, which isn't among the columns that are modelled")
        return chosen

    def _by_model(self, model: Schema, chosen: list[int], free: list[int], noise: Channel, every: bool) -> list[int]:
        """The columns that a noise falls on, by what the model found them to be, and not by these rows' values."""
        places = {column: chosen.index(column) for column in free}
        numbers = [
            column for column in free if not any(isinstance(label, str) for label in model.labels(places[column]))
        ]
        if Kind.BINARY in noise.kinds:
            suited = [column for column in free if model.kinds.n_categories[places[column]] > 0]
            likeliest = [column for column in numbers if model.kinds.n_categories[places[column]] == 2]
            is_bare = not isinstance(noise, Confusion | Distortion)
        else:
            suited = numbers
            likeliest = [column for column in numbers if model.kinds.n_categories[places[column]] == 0]
            is_bare = not noise.axes and not reference_of(noise).startswith("@") and not isinstance(noise, Distortion)
        if pattern_of(noise):
            return suited if every else [*self._partners(suited, noise)]
        if every or not is_bare or (self._asked is not None and Kind.CONTINUOUS in noise.kinds):
            return suited
        if (
            Kind.CONTINUOUS in noise.kinds
            and not reference_of(noise)
            and 0 < noise.level < 1
            and model.bounds is not None
        ):
            likeliest = [column for column in likeliest if not model.bounds[2, places[column]]] or likeliest
        return likeliest or suited

    def _swapped(self, free: list[int], noise: Channel, every: bool) -> list[int]:
        """The bits or, if there are none, the categories."""
        table, kinds = self._table, self._kinds
        free = [own for own in free if kinds.get(own) is not Told.REAL]
        free = [*self._partners(free, noise)] if pattern_of(noise) else free
        numbers = [own for own in free if not table.is_text(own)]
        self._check_codes(numbers)
        coded = [own for own in free if own not in numbers or own in kinds or could_be_codes(self._tally(own))]
        coded += [own for own in numbers if own not in coded and len(self._tally(own).values) < 2 and self._is_bit(own)]
        bits = [own for own in numbers if own in coded and self._is_bit(own)]
        bare = not (every or pattern_of(noise) or isinstance(noise, Confusion | Distortion))
        falls = bits if bits and bare else [own for own in free if own in coded]
        if not falls and numbers:
            table.check_bits(numbers, table.numbers(numbers, signed_bits=True))
        return falls

    def _is_bit(self, column: int) -> bool:
        values = self._tally(column).values
        return len(values) == 2 or bool(np.isin(values, (-1, 0, 1)).all() and len(values) < 2)

    def _check_codes(self, columns: list[int]) -> None:
        """A stray value among bits, or a code for "no answer" among categories, would change what a flip means."""
        for column in columns:
            if column in self._kinds or self._table.is_text(column):
                continue
            tally = self._tally(column)
            if not tally.is_whole or {*tally.values} in ({1, 2}, {-1, 1}, {-1}, {2}):
                continue
            odd = np.setdiff1d(tally.values, (0, 1))
            strays = 0 < len(odd) < len(tally.values) and tally.counts[np.isin(tally.values, odd)].sum() <= 2
            runs = np.split(tally.values, np.flatnonzero(np.diff(tally.values) > 2) + 1)
            apart = np.setdiff1d(tally.values, main := max(runs, key=len))
            if len(apart) and len(main) > 1 and np.isin(apart, _CODES_FOR_BLANKS).all():
                odd, strays = apart, "none" not in self._table.reading.blanks
            elif len(odd) and np.isin((0, 1), tally.values).all() and 2 not in odd and -1 not in odd:
                strays |= tally.counts[np.isin(tally.values, odd)].sum() < 0.1 * tally.counts.sum()
            if strays:
                row = int(np.argmax(np.isin(self._table.numbers([column])[:, 0], odd)))
                place, name = self._table.place(row, column), self._table.names[column]
                raise InputError(
                    f"{place} isn't binary, nor like the column's other codes. Name a stand-in for a blank with "
                    f"{option('blank')}, or if it is a category, give {option('kind', {name: 'category'})}."
                )

    def _check_spellings(self, columns: list[int]) -> None:
        """So would a category that is spelt in two ways."""
        for column in columns:
            if column in self._kinds or not self._table.is_text(column):
                continue
            if twins := spelt_alike(dict.fromkeys(labels := self._table.labels(column).tolist())):
                rare, usual = sorted(twins, key=labels.count)
                remedy = option("kind", {self._table.names[column]: "category"})
                raise InputError(
                    f"{self._table.place(labels.index(rare), column)} differs from {usual!r} only in spelling. Spell "
                    f"them alike, or if they are two categories, give {remedy}."
                )

    def _measured(self, free: list[int], noise: Channel, every: bool) -> list[int]:
        """The numbers that it can be meant for."""
        table, numbers = self._table, [own for own in free if not self._table.is_text(own)]
        if pattern_of(noise):
            paired = self._partners(numbers, noise)
            if self._asked is None and self._model is None and len(paired) >= _CATALOGUE:
                self._reasons |= {
                    own: why for own, bars in paired.items() if (why := self._why_unreadable(own, bars[0]))
                }
            return (
                numbers
                if every or (self._asked and not paired)
                else [own for own in paired if own not in self._reasons]
            )
        one_level = not noise.axes and not reference_of(noise).startswith("@") and not isinstance(noise, Distortion)
        if every or not one_level or self._asked is not None:
            return numbers
        if self._model is None:
            bars = {name_key(form.format(table.names[column])) for form in _ERROR_BAR_NAMES for column in numbers}
            self._reasons |= {column: "error bars" for column in numbers if name_key(table.names[column]) in bars}
        numbers, level = [own for own in numbers if own not in self._reasons], 0 if reference_of(noise) else noise.level
        whole = [own for own in numbers if not np.nansum(table.cells(own).numbers % 1) and self._tally(own).is_whole]
        whole = [own for own in whole if own not in self._kinds]

        def is_exact(column: int) -> bool:
            few = len(self._tally(column).values) <= min(FEW_LEVELS, table.rows / 5)
            return few or (0 < level < 1 and table.rows >= FEW_LEVELS)

        return [own for own in numbers if len(whole) == len(numbers) or own not in whole or not is_exact(own)]

    def _partners(self, columns: Any, noise: Channel) -> dict[int, list[int]]:
        """The columns that hold each one's error bars, or rates."""
        return partners(self._table, columns, pattern) if (pattern := pattern_of(noise)) else {}

    def _why_unreadable(self, *columns: int) -> str | None:
        try:
            self._table.check_stand_ins([*columns], numbers := self._table.numbers([*columns]))
        except InputError:
            return f"an odd cell, or a stand-in for {option('blank')}"
        return "all blank" if np.isnan(numbers).all() else None

    def _why_no_help(self, column: int) -> str | None:
        """A column that nobody asked about mustn't stop the others being denoised."""
        if not self._informed:
            return "no noise"
        return None if self._table.is_text(column) else self._why_unreadable(column)

    def _left(self) -> str:
        left = {own: why for own, why in sorted(self._reasons.items()) if own not in self._silent and why != "empty"}
        if len(left) <= MOST_LISTED:
            return ", ".join(f"{self._table.names[own]} ({why})" for own, why in left.items())
        groups = {why: [self._table.names[own] for own in left if left[own] == why] for why in left.values()}
        return "; ".join(f"{join_names(names, 4)} ({why})" for why, names in groups.items())

    def _no_column(self, purpose: str, others: list[int]) -> str:
        self._reasons |= {own: "text" if self._table.is_text(own) else "no error bars" for own in others}
        remedy = f"Name the ones to use with {option('columns')}."
        return f"{self._table.source} has no column {purpose}: {self._left()}. {remedy}"


def _patterns_joined(noises: list[tuple[Any, Channel]]) -> list[tuple[Any, Channel]]:
    """Gaussian errors under several patterns are one noise, since they may be correlated."""
    patterns = [pair for pair in noises if isinstance(pair[1], Gaussian) and pattern_of(pair[1])]
    if len(patterns) < 2:
        return noises
    joined = Gaussian(",".join(reference_of(noise) for _, noise in patterns))
    return [(patterns[0][0], joined), *(pair for pair in noises if pair not in patterns)]
