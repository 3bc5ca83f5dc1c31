"""The tables of Stata, SPSS and SAS. A variable whose codes have labels is a column of those labels."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables import cells, survey_files
from debolt.io.tables.base import DRAW, Edits
from debolt.io.tables.column import Reading
from debolt.io.tables.metadata import ColumnMetadata, Contents, Omissions, TypedTable
from debolt.io.tables.survey_files import PROGRAMS, Survey
from debolt.io.tables.survey_variables import Variable, new_variable, spelt, stacked
from debolt.runtime import progress
from debolt.runtime.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = tuple(PROGRAMS)


class SurveyTable(TypedTable):
    """A Stata, SPSS or SAS file."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._survey = survey_files.read(path)
        self._variables = self._survey.variables
        names = [variable.name for variable in self._variables]
        super().__init__(str(path), names, (len(self._variables[0].values), len(names)), reading)

    def column_metadata(self, column: int) -> ColumnMetadata:
        """Return a variable's label, and those of its values."""
        variable = self._variables[column]
        value_labels = variable.categories
        if not value_labels and variable.times is None:
            value_labels = variable.labels_of_values
        return ColumnMetadata(description=variable.label, value_labels=value_labels)

    def keywords(self) -> dict[str, object]:
        """Return the file's label and notes."""
        keywords = {"label": self._survey.label, "comments": self._survey.notes}
        return {key: value for key, value in keywords.items() if value}

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record the reasons for missing values, and display formats."""
        for column, variable in enumerate(self._variables):
            if variable.has_missing_codes and (column not in edits or edits[column].null_count):
                losses.add("the codes of missing values", variable.name)
        losses.add("display formats")
        self._survey.add_losses(losses)

    def is_text(self, column: int) -> bool:
        """Say whether a column is of labels, as a categorical variable is unless they are words for 0 and 1."""
        categories = self._variables[column].categories
        if not categories:
            return super().is_text(column)
        names = self.cells(column).array.drop_null().unique().to_pylist()
        bits = [cells.WORDS.get(cells.plain(name)) for name in names]
        return sorted(bits, key=str) != [0, 1]

    def why_not_categories(self, column: int) -> str | None:
        """Take the file's word that labelled codes are categories, unless most rows have one to themselves."""
        if self._variables[column].categories and 2 * len(self._answers(column)) <= self.rows:
            return None
        return super().why_not_categories(column)

    def labels(self, column: int) -> Array:
        """Return a column's categories. The file says which values are missing, so a label such as N/A is one."""
        if not self._variables[column].categories:
            return super().labels(column)
        names = self.cells(column).array
        is_answer = pc.is_in(names, pa.array(list(self._answers(column).values()), pa.string()))
        return pc.if_else(is_answer, names, None).to_numpy(zero_copy_only=False)

    def in_order(self, column: int, labels: Array) -> "pd.Categorical":
        """Return these labels as categories in the order of their codes."""
        categorical = super().in_order(column, labels)
        ordered = [name for name in self._variables[column].categories.values() if name in categorical.categories]
        if not ordered:
            return categorical
        return categorical.reorder_categories(ordered)

    def writes(self, path: Path) -> bool:
        """Say whether `path` names a file of any of the three programs."""
        return path.suffix.lower() in SUFFIXES

    def write(self, path: Path, edits: Edits) -> None:
        """Write the variables with new values."""
        self._write(path, self._edited_variables(edits))

    def write_draws(self, path: Path, draws: Iterable[Edits]) -> None:
        """Write the rows once for each set of edits, numbered in a last variable."""
        versions = [self._edited_variables(edits) for edits in draws]
        variables = [stacked(list(column)) for column in zip(*versions, strict=True)]
        numbers = np.repeat(np.arange(1, len(versions) + 1), self.rows)
        self._write(path, [*variables, Variable(DRAW, variables[0].program, pa.array(numbers))])

    def _answers(self, column: int) -> dict[object, str]:
        """Return the categories that occur, but for those that the user calls missing by code or by label."""
        variable = self._variables[column]
        seen = set(variable.observed.unique().to_pylist())
        blanks = {blank.strip().casefold() for blank in self.reading.blanks} - {"none"}
        answers: dict[object, str] = {}
        for code, name in variable.categories.items():
            if code in seen and not blanks & {spelt(code).casefold(), name.casefold()}:
                answers[code] = name
        return answers

    def _edited_variables(self, edits: Edits) -> list[Variable]:
        variables = list(self._variables)
        for column, new_cells in edits.items():
            variable = variables[column].with_cells(new_cells)
            hidden = np.count_nonzero(variable.user_missing_mask & np.asarray(new_cells.is_valid()))
            if hidden:
                progress.note(f"In {variable.name}, {hidden:,} new values fall among those that SPSS takes as missing.")
            variables[column] = variable
        return variables

    def _write(self, path: Path, variables: list[Variable]) -> None:
        losses = Omissions()
        program = PROGRAMS[path.suffix.lower()]
        variables = [variable.for_program(program, losses) for variable in variables]
        for variable in variables:
            if variable.values.type in (pa.int8(), pa.int16(), pa.float32()):
                losses.add("narrow storage types, whose values are the same in wider ones", variable.name)
        survey_files.write(path, replace(self._survey, variables=variables), losses)
        losses.report(path)

    def _array(self, column: int) -> pa.Array:
        return self._variables[column].shown


def write(path: Path, contents: Contents, losses: Omissions) -> None:
    """Write a new file from any table."""
    keywords = dict(contents.keywords)
    label = str(keywords.pop("label", ""))
    losses.add_metadata(replace(contents, keywords=keywords), kept=("description", "value_labels"))
    program = PROGRAMS[path.suffix.lower()]
    variables = []
    for name, column, metadata in zip(contents.names, contents.columns, contents.metadata, strict=True):
        variables.append(new_variable(name, column, metadata, program, losses))
    survey_files.write(path, Survey(variables, label), losses)
