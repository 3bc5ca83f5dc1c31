"""How the training data was written, so that new rows are read alike and samples are written alike."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from debolt.runtime.arrays import Array

_MAX_DIGITS = 12  # Numbers with more were worked out by a program, and have no precision of their own.


@dataclass(frozen=True)
class Precision:
    """The most decimal places, and the most significant digits, that any of a column's values has."""

    decimals: int
    digits: int

    @classmethod
    def of(cls, values: Array) -> Self | None:
        """Measure a column of numbers. Whole numbers and unrounded ones give None."""
        distinct = np.unique(values[np.isfinite(values) & (values != 0)])
        if not (distinct % 1).any():
            return None
        dtype = np.float32 if np.array_equal(distinct.astype(np.float32), distinct) else np.float64
        decimals = 0
        digits = 0
        for value in distinct.astype(dtype):
            mantissa, exponent = np.format_float_scientific(abs(value), trim="-").split("e")
            length = len(mantissa.replace(".", ""))
            digits = max(digits, length)
            decimals = max(decimals, length - 1 - int(exponent))
            if digits > _MAX_DIGITS:
                return None
        return cls(decimals, digits)

    def round(self, values: Array, low: float, high: float) -> Array:
        """Round values to this precision, without taking any past the bounds."""
        magnitudes = np.floor(np.log10(np.abs(values) + (values == 0)))
        decimals = np.minimum(self.decimals, self.digits - 1 - magnitudes).astype(int)
        rounded = values.copy()
        for places in np.unique(decimals).tolist():
            cells = decimals == places
            nearest = np.round(values[cells], places)
            nearest[nearest < low] += 10.0**-places
            nearest[nearest > high] -= 10.0**-places
            rounded[cells] = np.round(nearest, places)
        return rounded + 0.0  # Adding zero turns −0.0 into 0.0.


@dataclass(frozen=True)
class DateLayout:
    """How a column of dates or times is written, and how they are counted.

    Attributes
    ----------
    storage : str
        "text", "number", or Arrow's name for their type, without its time zone.
    order : str
        For text and numbers, the order of the fields, such as "d/m/Y".
    pattern : str
        For text and numbers, a format string that spells one date.
    zone : str
        The name of a type's time zone, or the commonest offset in text, as it is spelt.
    first_year : int
        Where years have two digits, the first of the hundred that they stand for.
    in_days : bool
        Whether they are counted in days from 1970, and not in seconds.
    decimals : int
        The number of decimal places in their seconds.
    monthly : tuple of int
        If they are whole months apart: how many, the first such month of 1970 from 0, and the day. 31 is the last.
    """

    storage: str
    order: str = ""
    pattern: str = ""
    zone: str = ""
    first_year: int = 0
    in_days: bool = False
    decimals: int = 0
    monthly: tuple[int, ...] = ()

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> Self:
        """Read its stored form, in which a tuple is a list."""
        return replace(cls(**facts), monthly=tuple(facts["monthly"]))


@dataclass(frozen=True)
class Conventions:
    """What a model remembers of how its data was written. Dictionaries go by the model's columns.

    Attributes
    ----------
    table_names : list of str or None
        All the table's columns in their order, those that only passed through too.
    missing_codes : tuple of str
        What the user named as standing for a missing value.
    from_text : bool
        Whether the table was a text file, whose labels can go into another as they are.
    binary_values : dict
        What a binary column has for 0 and for 1, such as "No" and "Yes".
    symbols : dict
        What stands before and after a column's numbers, such as "$" and "".
    precisions : dict
        The precision of each column of decimals.
    usual_errors : dict
        The median error bar of each column that had them.
    dates : dict
        The layout of each column of dates or times.
    """

    table_names: list[str] | None = None
    missing_codes: tuple[str, ...] = ()
    from_text: bool = False
    binary_values: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    symbols: dict[int, tuple[str, str]] = field(default_factory=dict)
    precisions: dict[int, Precision] = field(default_factory=dict)
    usual_errors: dict[int, float] = field(default_factory=dict)
    dates: dict[int, DateLayout] = field(default_factory=dict)

    def to_facts(self) -> dict[str, Any]:
        """Give its stored form. Dictionaries become pairs, since JSON's keys are text."""
        facts = asdict(self)
        for name, value in facts.items():
            if isinstance(value, dict):
                facts[name] = list(value.items())
        return facts

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> Self:
        """Read what `to_facts` gave."""
        return cls(
            table_names=facts["table_names"],
            missing_codes=tuple(facts["missing_codes"]),
            from_text=facts["from_text"],
            binary_values={column: tuple(pair) for column, pair in facts["binary_values"]},
            symbols={column: tuple(pair) for column, pair in facts["symbols"]},
            precisions={column: Precision(**precision) for column, precision in facts["precisions"]},
            usual_errors=dict(facts["usual_errors"]),
            dates={column: DateLayout.from_facts(layout) for column, layout in facts.get("dates", ())},
        )
