"""One column as Stata, SPSS and SAS store it: codes, their labels, and the codes that mean a missing value."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables import survey_dates
from debolt.io.tables.casts import exact_cast, substitute
from debolt.io.tables.column import is_string
from debolt.io.tables.date_reading import has_date_type
from debolt.io.tables.metadata import Code, ColumnMetadata, Omissions
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError

# A scale with labels at its ends and its middle stays numeric, and a list of regions with a few strays doesn't.
_LEAST_LABELLED_SHARE = 0.75
_STATA_INTEGERS = (-2_147_483_647, 2_147_483_620)  # Larger ones are its missing values.


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of a survey file.

    Attributes
    ----------
    name, label, display_format : str
        As the file gives them.
    program : str
        Whose conventions it follows: "stata", "spss" or "sas".
    values : pa.Array
        The stored numbers or text, with SPSS's user-defined missing values among them.
    tags : pa.Array or None
        The letter of each of Stata's and SAS's extended missing values, such as .a, and null elsewhere.
    value_labels : dict
        The label of each code. In a column of numbers, a letter is that of an extended missing value.
    missing_ranges : list
        SPSS's user-defined missing values, each from `lo` to `hi`.
    measure, display_width
        SPSS's level of measurement, and the column's width in its editor.
    """

    name: str
    program: str
    values: pa.Array
    tags: pa.Array | None = None
    label: str = ""
    display_format: str = ""
    value_labels: dict[Code, str] = field(default_factory=dict)
    missing_ranges: list[dict[str, Code]] = field(default_factory=list)
    measure: str = "unknown"
    display_width: int = 0

    @cached_property
    def user_missing_mask(self) -> Array:
        """Which cells hold one of SPSS's user-defined missing values."""
        mask = np.zeros(len(self.values), bool)
        for limits in self.missing_ranges:
            inside = pc.and_(pc.greater_equal(self.values, limits["lo"]), pc.less_equal(self.values, limits["hi"]))
            mask |= np.asarray(inside.fill_null(False))
        return mask

    @cached_property
    def observed(self) -> pa.Array:
        """The stored values, with nulls for missing values of every kind."""
        return pc.if_else(self.user_missing_mask, None, self.values)

    @cached_property
    def times(self) -> pa.Array | None:
        """The dates or times that it holds, if it holds any."""
        if is_string(self.values):
            return None
        return survey_dates.to_times(self.observed, self.display_format, self.program)

    @property
    def labels_of_values(self) -> dict[Code, str]:
        """Its value labels, without those of extended missing values."""
        if is_string(self.values):
            return self.value_labels
        return {code: label for code, label in self.value_labels.items() if not isinstance(code, str)}

    @cached_property
    def categories(self) -> dict[Code, str]:
        """The name of each code in their order, if the variable is categorical. No two have the same name."""
        if not self.value_labels or self.times is not None:
            return {}
        seen = [code for code in self.observed.drop_null().unique().to_pylist() if code != ""]
        n_labelled = sum(code in self.value_labels for code in seen)
        if not seen or n_labelled < _LEAST_LABELLED_SHARE * len(seen):
            return {}

        names = {}
        for code in sorted({*seen, *self.labels_of_values}):
            names[code] = self.value_labels.get(code, "").strip() or spelt(code)
        uses = Counter(names.values())
        for code, name in names.items():
            if uses[name] > 1:
                names[code] = f"{name} ({spelt(code)})"
        return names

    @cached_property
    def shown(self) -> pa.Array:
        """Its cells as a person would read them: labels for categories, and dates for dates."""
        if self.times is not None:
            return self.times
        if not self.categories:
            return self.observed
        places = pc.index_in(self.observed.cast(self._code_type), pa.array(list(self.categories), self._code_type))
        return pa.array(list(self.categories.values()), pa.string()).take(places)

    @property
    def has_missing_codes(self) -> bool:
        """Whether any cell says why it is missing."""
        has_tags = self.tags is not None and self.tags.null_count < len(self.tags)
        return has_tags or bool(self.user_missing_mask.any())

    def with_cells(self, cells: pa.Array) -> "Variable":
        """Return it with new cells, given as they are `shown`. Those that are still missing keep their codes."""
        if self.categories and is_string(cells):
            return self._with_values(self._codes_of(cells))
        if has_date_type(cells):
            return self._with_times(cells)
        if is_string(cells) != is_string(self.values) or self.categories or self.times is not None:
            # These are probabilities or spreads, of which the labels and missing codes say nothing.
            return Variable(self.name, self.program, cells, label=self.label)
        return self._with_values(cells)

    def for_program(self, program: str, losses: Omissions) -> "Variable":
        """Return it as this program's files can hold it, and record what they can't."""
        variable = self
        if program != self.program:
            variable = self._translated(program, losses)
        if variable.tags is not None and program != "stata":
            if variable.has_missing_codes:
                losses.add("the codes of missing values", self.name)
            variable = replace(variable, tags=None, value_labels=variable.labels_of_values)
        if not variable.value_labels or variable.can_be_labelled:
            return variable
        if not variable.categories:
            losses.add("value labels", self.name)
            return replace(variable, value_labels={})
        losses.add("the codes behind labels", self.name)
        return Variable(self.name, program, variable.shown, label=self.label)

    @property
    def _code_type(self) -> pa.DataType:
        if is_string(self.values):
            return pa.string()
        return pa.float64()

    @property
    def can_be_labelled(self) -> bool:
        """Whether its file can hold its labels. SAS keeps them in another file, and Stata labels only integers."""
        if self.program != "stata":
            return self.program == "spss"
        numbers = [code for code in self.value_labels if not isinstance(code, str)]
        lowest, highest = _STATA_INTEGERS
        return not is_string(self.values) and all(code % 1 == 0 and lowest <= code <= highest for code in numbers)

    def _codes_of(self, cells: pa.Array) -> pa.Array:
        codes = {name: code for code, name in self.categories.items()}
        for name in cells.drop_null().unique().to_pylist():
            if name not in codes:  # A saved model may know labels that this file doesn't.
                raise InputError(f"column {self.name!r} has no code for the label {name!r}: write CSV or Parquet")
        places = pc.index_in(cells, pa.array(list(codes), cells.type))
        return pa.array(list(codes.values()), self._code_type).take(places).cast(self.values.type)

    def _with_times(self, times: pa.Array) -> "Variable":
        if self.times is None:  # It has no value, and a model knows it for dates.
            return new_variable(self.name, times, ColumnMetadata(description=self.label), self.program, Omissions())
        is_same = pc.equal(times, self.times).fill_null(False)
        if is_same.true_count == len(times) - times.null_count:
            return self
        numbers = survey_dates.to_numbers_in_format(times, self.display_format, self.program)
        values = pc.if_else(is_same, self.values.cast(pa.float64()), pa.array(numbers, from_pandas=True))
        return replace(self._with_values(values), display_format=self.display_format)

    def _with_values(self, values: pa.Array) -> "Variable":
        is_missing = values.is_null()
        if self.missing_ranges:
            values = pc.if_else(pc.and_(is_missing, self.user_missing_mask), self.values.cast(values.type), values)
        tags = self.tags
        if tags is not None:
            tags = pc.if_else(is_missing, tags, None)
        display_format = self.display_format
        if exact_cast(values, pa.int64()) is None and exact_cast(self.values, pa.int64()) is not None:
            display_format = ""  # One for whole numbers would hide the new decimals.
        return replace(self, values=values, tags=tags, display_format=display_format)

    def _translated(self, program: str, losses: Omissions) -> "Variable":
        if self.missing_ranges:
            losses.add("the codes of missing values", self.name)
        values = self.observed
        display_format = ""
        if self.times is not None:
            stored = new_variable(self.name, self.times, ColumnMetadata(), program, losses)
            values = stored.values
            display_format = stored.display_format
        if self.display_format:
            losses.add("display formats", self.name)

        # SAS's letters are capitals. It also has ._ and Stata doesn't.
        tags = self.tags
        value_labels = self.value_labels
        if tags is not None:
            is_underscore = pc.equal(tags, "_")
            if pc.any(is_underscore).as_py():
                losses.add("the codes of missing values", self.name)
            tags = pc.if_else(is_underscore, None, pc.utf8_lower(tags))
            value_labels = {_lowered(code): label for code, label in value_labels.items() if code != "_"}
        return Variable(self.name, program, values, tags, self.label, display_format, value_labels)


def new_variable(name: str, cells: pa.Array, metadata: ColumnMetadata, program: str, losses: Omissions) -> Variable:
    """Return a column of any table as a program's variable, and record any change of its type."""
    stored_times = survey_dates.to_numbers(cells, program)
    if stored_times is not None:
        numbers, display_format = stored_times
        return Variable(name, program, numbers, label=metadata.description, display_format=display_format)

    values = _storable(name, cells, losses)
    codes = {label: code for code, label in metadata.value_labels.items()}
    if not codes or not is_string(values):
        variable = Variable(name, program, values, label=metadata.description, value_labels=metadata.value_labels)
    elif set(values.drop_null().unique().to_pylist()) <= set(codes):
        places = pc.index_in(values, pa.array(list(codes), values.type))
        values = pa.array(list(codes.values())).take(places)
        variable = Variable(name, program, values, label=metadata.description, value_labels=metadata.value_labels)
    else:
        losses.add("value labels", name)
        variable = Variable(name, program, values, label=metadata.description)
    return variable.for_program(program, losses)


def stacked(variables: list[Variable]) -> Variable:
    """Return one variable with the rows of all these versions of it."""
    tables = [pa.table({"values": variable.values}) for variable in variables]
    values = pa.concat_tables(tables, promote_options="permissive")["values"].combine_chunks()
    tags = None
    if variables[0].tags is not None:
        tags = pa.concat_arrays([variable.tags for variable in variables])
    return replace(variables[0], values=values, tags=tags)


def fits_stata_integers(values: pa.Array) -> bool:
    """Say whether Stata's widest integer type holds a column."""
    if not pa.types.is_integer(values.type) or values.null_count == len(values):
        return False
    lowest, highest = _STATA_INTEGERS
    return lowest <= pc.min(values).as_py() and pc.max(values).as_py() <= highest


def spelt(code: Code) -> str:
    """Return a code as its program shows it, with no decimal point if it is whole."""
    if isinstance(code, float):
        return str(code).removesuffix(".0")
    return str(code)


def _lowered(code: Code) -> Code:
    if isinstance(code, str):
        return code.lower()
    return code


def _storable(name: str, cells: pa.Array, losses: Omissions) -> pa.Array:
    """These programs have text, and numbers that a double holds."""
    if is_string(cells) or pa.types.is_floating(cells.type):
        return cells
    if pa.types.is_null(cells.type):
        return cells.cast(pa.float64())
    if pa.types.is_integer(cells.type) and exact_cast(cells, pa.float64()) is not None:
        return cells
    if pa.types.is_boolean(cells.type):
        return substitute(name, cells, [pa.int8()], losses)
    if pa.types.is_decimal(cells.type):
        return substitute(name, cells, [pa.float64()], losses)
    return substitute(name, cells, [], losses)
