"""Converting error bars between units, as catalogues spell them."""

import re
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from debolt.runtime.extras import require

if TYPE_CHECKING:
    from astropy.units import UnitBase

_NO_UNIT = ("", "-", "--", "---", "none", "n/a")
_PERCENT = ("%", "percent", "pct")
_GRAMMARS = ("generic", "vounit", "cds", "ogip")

# Words that mean one unit in any case and in the plural. Most symbols don't: MJY may be mJy or MJy.
_WORDS = {
    "deg": ("deg", "degree"),
    "arcmin": ("arcmin", "arcminute"),
    "arcsec": ("arcsec", "arcsecond", "asec"),
    "mas": ("mas", "milliarcsec", "milliarcsecond"),
    "rad": ("rad", "radian"),
    "mag": ("mag", "magnitude"),
    "yr": ("yr", "year"),
    "d": ("day",),
    "h": ("hour",),
    "min": ("minute",),
    "s": ("sec", "second"),
    "km": ("km",),
    "um": ("micron",),
    "Angstrom": ("angstrom",),
    "Jy": ("jy", "jansky"),
    "K": ("kelvin",),
    "ct": ("count",),
    "pix": ("pixel",),
    "electron": ("electron",),
}


def ratio(error_unit: str, value_unit: str, source: str) -> float | None:
    """Return the factor that puts an error bar into its value's unit, or None if there is no such factor.

    An error bar is in its value's unit if either has none, unless it is a percentage.
    """
    error_unit = error_unit.strip()
    value_unit = value_unit.strip()
    if error_unit == value_unit or error_unit.lower() in _NO_UNIT:
        return 1.0
    if error_unit.lower() in _PERCENT and value_unit.lower() not in _PERCENT:
        return None
    if value_unit.lower() in _NO_UNIT:
        return 1.0

    require("astropy", f"converting the units of {source}")
    parsed_error_unit = _parse(error_unit)
    parsed_value_unit = _parse(value_unit)
    if parsed_error_unit is None or parsed_value_unit is None:
        return None
    if not parsed_error_unit.is_equivalent(parsed_value_unit):
        return None
    # Magnitudes fall as dex rise, but an error bar has no sign.
    return abs(float(parsed_error_unit.to(parsed_value_unit)))


def _parse(text: str) -> "UnitBase | None":
    """Return the unit of a difference between two values, which for AB magnitudes is plain magnitudes."""
    from astropy.units import Unit

    text = re.sub("[A-Za-z]+", _standard_symbol, text.replace("'", ""))
    text = re.sub(r"^log(10)?\(", "dex(", text)
    text = re.sub(r"/S\b", "/s", text)  # Older headers are all in capitals, and nobody measures per siemens.
    # A grammar warns when it has to guess.
    with warnings.catch_warnings(action="error"):
        for grammar in _GRAMMARS:
            with suppress(ValueError, Warning):
                unit = Unit(text, format=grammar)
                return getattr(unit, "function_unit", unit)
    return None


def _standard_symbol(word: re.Match[str]) -> str:
    lowered = word[0].lower()
    for symbol, spellings in _WORDS.items():
        if lowered in spellings or lowered.removesuffix("s") in spellings:
            return symbol
    return word[0]
