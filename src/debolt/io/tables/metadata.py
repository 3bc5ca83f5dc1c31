"""What a typed table says about its columns, in a form that passes from one format to another."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from debolt.io.tables import units
from debolt.io.tables.base import Edits, Table
from debolt.io.tables.column import is_string
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names

Code = int | float | str


@dataclass(frozen=True)
class ColumnMetadata:
    """What a file says about one column, beside its name and type.

    Attributes
    ----------
    unit : str
        Its unit, as the file spells it.
    description : str
        Its description, which survey formats call its variable label.
    value_labels : dict
        The label of each code. A column of text holds the labels, and a column of numbers holds the codes.
    keywords : dict
        Anything else that the file stores with it, by name.
    """

    unit: str = ""
    description: str = ""
    value_labels: dict[Code, str] = field(default_factory=dict)
    keywords: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Contents:
    """A table on its way to a new file: its names, cells and metadata, with `keywords` for the table as a whole."""

    names: list[str]
    columns: list[pa.Array]
    metadata: list[ColumnMetadata]
    keywords: dict[str, object] = field(default_factory=dict)


class Omissions:
    """What an output leaves out, gathered so that one note can name it all."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, what: str, *names: str) -> None:
        """Record that `what` is lost, for the columns or other parts that are named."""
        self._names.setdefault(what, []).extend(names)

    def add_metadata(self, contents: Contents, kept: tuple[str, ...] = ()) -> None:
        """Record the loss of all metadata but the `kept` attributes of `ColumnMetadata`."""
        words = {
            "unit": "units",
            "description": "descriptions",
            "value_labels": "value labels",
            "keywords": "column metadata",
        }
        for name, column, metadata in zip(contents.names, contents.columns, contents.metadata, strict=True):
            for attribute, what in words.items():
                if attribute in kept or not getattr(metadata, attribute):
                    continue
                if attribute == "value_labels" and is_string(column):
                    what = "the codes behind labels"
                self.add(what, name)
        if contents.keywords and "keywords" not in kept:
            self.add("table metadata", *contents.keywords)

    def report(self, path: Path) -> None:
        """Name the losses in one note, if there are any."""
        phrases = []
        for what, names in self._names.items():
            if names:
                phrases.append(f"{what} ({join_names(list(dict.fromkeys(names)), 4)})")
            else:
                phrases.append(what)
        if phrases:
            progress.note(f"Not kept in {path.name}: {'; '.join(phrases)}.")


class TypedTable(Table):
    """A table from a format that gives its columns types and metadata."""

    def column_metadata(self, column: int) -> ColumnMetadata:
        """Return what the file says about a column."""
        return ColumnMetadata()

    def keywords(self) -> dict[str, object]:
        """Return what the file says about the table as a whole."""
        return {}

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record what only the table's own format can hold."""

    def unit(self, column: int) -> str:
        """Return a column's unit as the file spells it, which is empty if it has none."""
        return self.column_metadata(column).unit

    def unit_ratio(self, column: int, other: int) -> float:
        """Return the factor that puts the error bars in `other` into the units of `column`."""
        value_unit = self.unit(column)
        error_unit = self.unit(other)
        ratio = units.ratio(error_unit, value_unit, self.source)
        if ratio is None:
            raise InputError(
                f"{self.source}: column {self.names[other]!r} is in {error_unit!r}, which can't be converted to "
                f"{value_unit or 'plain numbers'!r}, the unit of {self.names[column]!r}. Give the error bars in "
                "their values' unit, or mend the units' spelling."
            )
        return ratio * super().unit_ratio(column, other)

    def _line(self, row: int) -> str:
        return f"{self.source}, row {row + 1}"
