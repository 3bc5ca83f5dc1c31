"""The cells in a worksheet's XML, and changes to them that leave the other cells as they were."""

import copy
import datetime
from collections.abc import Iterator, Mapping, Set
from itertools import product

from lxml import etree
from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries

from debolt.io.workbooks.cells import EXCEL_DIGITS, CellValue, Change, Place, escaped
from debolt.runtime.errors import InputError

_Date = datetime.date | datetime.time | datetime.timedelta

_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
# One formula of these types fills a range of cells, and only the first of those has it.
_RANGE_FORMULAS = ("array", "dataTable")


class Worksheet:
    """A worksheet's XML, which is changed in place. `source` names it in messages."""

    def __init__(self, root: etree._Element, source: str) -> None:
        self._source = source
        self._data = root.find("{*}sheetData")
        self._namespace = self._data.tag.removesuffix("sheetData")
        self._rows: dict[int, etree._Element] = {}
        self._cells: dict[int, dict[int, etree._Element]] = {}
        row_index = -1
        for row in self._data.iterfind("{*}row"):
            row_index = int(row.get("r", row_index + 2)) - 1  # A row with no number follows the one before.
            self._rows[row_index] = row
            self._cells[row_index] = _cells_by_column(row)

    def formula_places(self) -> set[Place]:
        """Return the places of the cells whose values come from formulas."""
        places = set()
        for place, formula in self._formulas():
            places.update(self._filled_by(place, formula))
        return places

    def check_calculated(self) -> None:
        """Refuse a sheet whose formulas have no values, since they would be read as missing."""
        cells = {place: formula.getparent() for place, formula in self._formulas()}
        if cells and not any(_has_result(cell) for cell in cells.values()):
            address = _address(next(iter(cells)))
            raise InputError(
                f"{self._source}, cell {address}: this formula has no value yet. Open and save the file first."
            )

    def long_integers(self, digits: int) -> dict[Place, int]:
        """Return the numbers that are stored as integers of over this many digits."""
        integers = {}
        for place, cell in self._placed_cells():
            text = cell.findtext("{*}v", "")
            magnitude = text.removeprefix("-")
            if len(magnitude) > digits and magnitude.isdecimal() and cell.get("t", "n") == "n":
                integers[place] = int(text)
        return integers

    def change(self, changes: Mapping[Place, Change]) -> None:
        """Put values into these cells, in place of any formulas. All other cells keep theirs."""
        self._detach_shared_formulas(changes.keys())
        self._detach_range_formulas(changes.keys())
        self._add_cells(changes.keys())
        # A date is stored as a number with a format, so it is copied from a cell that has both.
        dates: dict[Place | None, etree._Element] = {}
        for change in changes.values():
            if change.example and change.example not in dates and isinstance(change.value, _Date):
                dates[change.example] = copy.deepcopy(self._cell(change.example))

        for place, change in changes.items():
            cell = self._cell(place)
            _clear(cell)
            if change.example in dates:
                self._copy_date(cell, dates[change.example], change)
            else:
                self._set_value(cell, change.value)

    def _detach_shared_formulas(self, replaced: Set[Place]) -> None:
        """Where the one cell with a shared formula's text is to be replaced, give the others their own texts."""
        shared = [(place, formula) for place, formula in self._formulas() if formula.get("t") == "shared"]
        try:
            translators = {}
            for place, formula in shared:
                if formula.text and place in replaced:
                    translators[formula.get("si")] = Translator(f"={formula.text}", _address(place))
            for place, formula in shared:
                if formula.get("si") in translators and place not in replaced:
                    translated = translators[formula.get("si")].translate_formula(_address(place))
                    formula.text = translated.removeprefix("=")
                    _remove_attributes(formula, "t", "si", "ref")
        except (TokenizerError, TranslatorError) as error:
            raise InputError(
                f"{self._source}, cell {_address(place)}: can't keep its shared formula ({error})"
            ) from None

    def _detach_range_formulas(self, replaced: Set[Place]) -> None:
        """Part of an array formula can't be changed, so each cell that stays gets a formula for its own element.

        A data table has no such formula, and what stays of it keeps only its values.
        """
        for first_place, formula in list(self._formulas()):
            places = self._filled_by(first_place, formula)
            if formula.get("t") not in _RANGE_FORMULAS or replaced.isdisjoint(places):
                continue
            _remove_attributes(formula.getparent(), "cm")  # This would make it spill over the others again.
            formula.getparent().remove(formula)
            if formula.get("t") != "array":
                continue
            top, left = first_place
            for row, column in set(places).difference(replaced):
                element = formula.makeelement(formula.tag, t="array", ref=_address((row, column)))
                element.text = f"INDEX({formula.text},{row - top + 1},{column - left + 1})"
                self._cell((row, column)).insert(0, element)

    def _add_cells(self, places: Set[Place]) -> None:
        """Make the rows and cells that a sheet leaves out where it is empty."""
        new_places = [(row, column) for row, column in places if column not in self._cells.get(row, ())]
        new_rows = {row for row, _ in new_places} - self._rows.keys()
        for row in new_rows:
            self._rows[row] = self._data.makeelement(f"{self._namespace}row")
            self._cells[row] = {}
        if new_rows:
            for row, element in self._rows.items():
                element.set("r", str(row + 1))
            self._data[:] = [self._rows[row] for row in sorted(self._rows)]

        for row, column in sorted(new_places):
            cell = self._data.makeelement(f"{self._namespace}c")
            cell_above = self._cells.get(row - 1, {}).get(column)
            cell_below = self._cells.get(row + 1, {}).get(column)
            # Only a style that both neighbours have is the column's, rather than a header's or a highlight.
            if cell_above is not None and cell_below is not None and cell_above.get("s") == cell_below.get("s"):
                cell.set("s", cell_above.get("s", "0"))
            self._cells[row][column] = cell
        for row in {row for row, _ in new_places}:
            self._rebuild_row(row)

    def _rebuild_row(self, row: int) -> None:
        element = self._rows[row]
        cells = self._cells[row]
        for column, cell in cells.items():
            cell.set("r", _address((row, column)))
        extensions = element.findall("{*}extLst")
        element[:] = [cells[column] for column in sorted(cells)] + extensions
        _remove_attributes(element, "spans")

    def _set_value(self, cell: etree._Element, value: CellValue | None) -> None:
        if isinstance(value, str | _Date):  # With no example's format, a date would show as a number.
            cell.set("t", "inlineStr")
            inline_string = etree.SubElement(cell, f"{self._namespace}is")
            text = etree.SubElement(inline_string, f"{self._namespace}t", {_XML_SPACE: "preserve"})
            text.text = escaped(str(value))
        elif isinstance(value, bool):
            cell.set("t", "b")
            etree.SubElement(cell, f"{self._namespace}v").text = str(int(value))
        elif value is not None:
            etree.SubElement(cell, f"{self._namespace}v").text = repr(value)

    def _copy_date(self, cell: etree._Element, example: etree._Element, change: Change) -> None:
        for attribute in ("t", "s"):
            if attribute in example.attrib:
                cell.set(attribute, example.get(attribute))
        text = example.findtext("{*}v")
        if change.days_after_example and example.get("t") == "d":  # Strict workbooks spell their dates.
            text = str(change.value).replace(" ", "T")
        elif change.days_after_example:
            text = f"{float(text) + change.days_after_example:.{EXCEL_DIGITS}g}"
        etree.SubElement(cell, f"{self._namespace}v").text = text

    def _cell(self, place: Place) -> etree._Element:
        row, column = place
        return self._cells[row][column]

    def _placed_cells(self) -> Iterator[tuple[Place, etree._Element]]:
        for row, cells in self._cells.items():
            for column, cell in cells.items():
                yield (row, column), cell

    def _formulas(self) -> Iterator[tuple[Place, etree._Element]]:
        formulas = {formula.getparent(): formula for formula in self._data.iter(f"{self._namespace}f")}
        if not formulas:
            return
        for place, cell in self._placed_cells():
            if cell in formulas:
                yield place, formulas[cell]

    def _filled_by(self, place: Place, formula: etree._Element) -> list[Place]:
        """Return the places of the cells that get their values from the formula at this place."""
        if formula.get("t") not in _RANGE_FORMULAS:
            return [place]
        left, top, right, bottom = range_boundaries(formula.get("ref", _address(place)))
        rows = [row for row in range(top - 1, bottom) if row in self._cells]
        return [(row, column) for row, column in product(rows, range(left - 1, right)) if column in self._cells[row]]


def _cells_by_column(row: etree._Element) -> dict[int, etree._Element]:
    cells = {}
    column = -1
    for cell in row.iterfind("{*}c"):
        address = cell.get("r")
        if address:
            column = coordinate_to_tuple(address)[1] - 1
        else:  # A cell with no address follows the one before.
            column += 1
        cells[column] = cell
    return cells


def _address(place: Place) -> str:
    row, column = place
    return f"{get_column_letter(column + 1)}{row + 1}"


def _has_result(cell: etree._Element) -> bool:
    """A result that is empty text has no value, but it has a type."""
    return bool(cell.findtext("{*}v")) or cell.get("t") in ("str", "inlineStr")


def _clear(cell: etree._Element) -> None:
    """Remove a cell's formula, its value and the metadata of both. Its style stays."""
    del cell[:]
    _remove_attributes(cell, "t", "cm", "vm")


def _remove_attributes(element: etree._Element, *names: str) -> None:
    for name in names:
        element.attrib.pop(name, None)
