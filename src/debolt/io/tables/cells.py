"""What a table's cells mean: missing values, binary words and numbers as people spell them.

Most functions here take a cell in the spelling that `plain` gives.
"""

import re
import unicodedata
from collections.abc import Iterable

BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil", "missing"}
    | {"?", ".", "-", "--", "—", "–", "\\n"}
)
# Among words these may be answers, or a sequence's gaps.
TEXT_BLANKS = BLANKS - {"none", "nil", "-", "--", "—", "–"}
# Each pair is (0, 1).
WORD_PAIRS = (("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("off", "on"))
WORDS = {zero: 0 for zero, _ in WORD_PAIRS} | {one: 1 for _, one in WORD_PAIRS}

_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?")
_NUMBER_LIKE = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf(inity)?")
_WITH_SYMBOL = re.compile(
    r"\s*(?:[+−-]?(?P<before>[$€£¥₹]\s?)(?P<right>.+?)|(?P<left>.+?)(?P<after>\s?[%$€£¥₹]))\s*",
)
_COUNTRY_CODE = re.compile("[A-Z]{2}")
_ALLELES = frozenset("ABCGT")
_LIMIT = re.compile(r"(?P<sign>[<>≤≥])=?\s*(?P<number>.+)")
_SIDES = {"<": -1, "≤": -1, ">": 1, "≥": 1}


def plain(cell: str) -> str:
    """Return a cell in lower case, with one kind of minus, and no padding or spaces between thousands."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    if _SPACED.fullmatch(text):
        return re.sub("[ '’]", "", text)
    return text


def is_value(text: str) -> bool:
    """Return whether a plain cell is a number under either decimal mark, a limit, or a word for 0 or 1."""
    _, text = limit(text)
    return text not in BLANKS and (number(text, ".") is not None or number(text, ",") is not None)


def are_mostly_values(texts: Iterable[str]) -> bool:
    """Return whether over half of the plain cells that aren't missing are values."""
    observed = [text for text in texts if text not in BLANKS]
    return 2 * sum(map(is_value, observed)) > len(observed)


def symbols(texts: Iterable[str]) -> tuple[str, str]:
    """Return what stands before and after the number in every one of these cells, as in $12 and 50%."""
    pairs = set()
    for text in texts:
        if plain(text) in BLANKS:
            continue
        parts = _WITH_SYMBOL.fullmatch(text)
        if not parts or not _NUMBER_LIKE.fullmatch(plain(parts["right"] or parts["left"])):
            return "", ""
        pairs.add((parts["before"] or "", parts["after"] or ""))
    if len({(before + after).strip() for before, after in pairs}) != 1:
        return "", ""
    return min(pairs)


def has_namibia(texts: list[str]) -> bool:
    """Return whether NA is among other codes of two capitals, which aren't genotypes."""
    if "NA" not in texts:
        return False
    others = [text for text in texts if text not in ("", "NA")]
    return all(map(_COUNTRY_CODE.fullmatch, others)) and not _ALLELES.issuperset("".join(others))


def limit(text: str) -> tuple[int, str]:
    """Return a plain cell's side, which is −1 for <0.3, 1 for >0.3 and otherwise 0, and the text of its number."""
    parts = _LIMIT.fullmatch(text)
    if not parts or not _NUMBER_LIKE.fullmatch(parts["number"]):
        return 0, text
    return _SIDES[parts["sign"]], parts["number"]


def decimal_mark(texts: Iterable[str], separator: str) -> tuple[str | None, str | None]:
    """Return the decimal mark, if any of these plain cells settles it, or else a cell that is ambiguous without it."""
    doubtful_text = None
    for text in texts:
        if ("," not in text and "." not in text) or not is_value(text):
            continue
        last_mark = max(",.", key=text.rfind)
        if text.count(last_mark) > 1:
            return _OTHER_MARK[last_mark], None
        if not _GROUPED[last_mark].fullmatch(text):
            return last_mark, None
        # 1.234 is in doubt only where semicolons suggest decimal commas.
        if last_mark == "," or separator == ";":
            doubtful_text = doubtful_text or text
    return None, doubtful_text


def number(text: str, decimal: str) -> float | None:
    """Return a plain cell's value: NaN if it is missing, and None if it isn't a value."""
    if text in BLANKS:
        return float("nan")
    if text in WORDS:
        return float(WORDS[text])
    digits = number_text(text, decimal)
    if digits is None:
        return None
    try:
        return float(digits)
    except ValueError:
        return None


def number_text(text: str, decimal: str) -> str | None:
    """Respell a plain number with a decimal point and no marks between thousands. Return None for any other cell."""
    if not _NUMBER_LIKE.fullmatch(text):
        return None
    thousands = _OTHER_MARK.get(decimal, ".")
    whole, mark, fraction = text.partition(decimal)
    if thousands in whole and _GROUPED[thousands].fullmatch(whole):
        whole = whole.replace(thousands, "")
    if thousands in whole + fraction:
        return None
    if not mark:
        return whole
    return f"{whole}.{fraction}"


def bit_spellings(cells: list[str], values: list[float], signed: bool) -> tuple[str, str]:
    """Return how a column writes 0 and 1. If it has only one of them, the other is spelt to match.

    Parameters
    ----------
    cells : list of str
        The column's distinct cells, commonest first.
    values : list of float
        The value of each.
    signed : bool
        Whether to write −1 for a 0 that the column doesn't have.
    """
    spellings: dict[float, str] = {}
    for cell, value in zip(cells, values, strict=True):
        spellings.setdefault(value, cell.strip())
    for bit in (0, 1):
        if bit not in spellings:
            spellings[bit] = _spelt_to_match(bit, spellings.get(1 - bit, ""), signed)
    return spellings[0], spellings[1]


def _spelt_to_match(bit: int, opposite: str, signed: bool) -> str:
    for pair in WORD_PAIRS:
        if opposite.lower() in pair:
            return _in_case_of(opposite, pair[bit])
    if signed and bit == 0:
        return "-1"
    return str(bit)


def _in_case_of(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    if example.istitle():
        return word.title()
    return word
