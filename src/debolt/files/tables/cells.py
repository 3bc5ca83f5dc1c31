"""What a table's cells mean: blanks, bits and numbers as people spell them."""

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
WORDS = {word: bit for pair in WORD_PAIRS for bit, word in enumerate(pair)}

_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?")
_NUMBER_LIKE = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf(inity)?")
_WITH_SYMBOL = re.compile(r"\s*(?:[+−-]?([$€£¥₹]\s?)(.+?)|(.+?)(\s?[%$€£¥₹]))\s*")
_CODE = re.compile("[A-Z]{2}")
_LIMIT = re.compile(r"([<>≤≥])=?\s*(.+)")


def plain(cell: str) -> str:
    """Lower case, with one kind of minus, and no padding or spaces between thousands."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    return re.sub("[ '’]", "", text) if _SPACED.fullmatch(text) else text


def is_value(text: str) -> bool:
    text = limit(text)[1]
    return text not in BLANKS and (number(text, ".") is not None or number(text, ",") is not None)


def are_mostly_values(texts: Iterable[str]) -> bool:
    """Return whether over half of the plain cells that aren't missing are values."""
    observed = [text for text in texts if text not in BLANKS]
    return 2 * sum(map(is_value, observed)) > len(observed)


def symbols(texts: Iterable[str]) -> tuple[str, str]:
    """What stands before and after the number in every one of these cells, as in $12 and 50%."""
    found = set()
    for text in (text for text in texts if plain(text) not in BLANKS):
        if not (parts := _WITH_SYMBOL.fullmatch(text)) or not _NUMBER_LIKE.fullmatch(plain(parts[2] or parts[3])):
            return "", ""
        found.add((parts[1] or "", parts[4] or ""))
    return min(found) if len({"".join(pair).strip() for pair in found}) == 1 else ("", "")


def has_namibia(texts: list[str]) -> bool:
    """Whether NA is among other codes of two capitals, which aren't genotypes."""
    others = [text for text in texts if text not in ("", "NA")]
    return "NA" in texts and all(map(_CODE.fullmatch, others)) and not {*"".join(others)} <= {*"ABCGT"}


def limit(text: str) -> tuple[int, str]:
    """−1 for a plain cell such as <0.3, 1 for >0.3 and otherwise 0, and its number's text."""
    found = _LIMIT.fullmatch(text)
    if not found or not _NUMBER_LIKE.fullmatch(found[2]):
        return 0, text
    return (-1 if found[1] in "<≤" else 1), found[2]


def decimal_mark(texts: Iterable[str], separator: str) -> tuple[str | None, str | None]:
    """The decimal mark of some plain cells if any settles it, or else a cell that it leaves in doubt."""
    doubtful = None
    for text in texts:
        if ("," not in text and "." not in text) or not is_value(text):
            continue
        mark = "," if text.rfind(",") > text.rfind(".") else "."
        if text.count(mark) > 1:
            return ("." if mark == "," else ","), None
        if not _GROUPED[mark].fullmatch(text):
            return mark, None
        if mark == "," or separator == ";":
            doubtful = doubtful or text
    return None, doubtful


def number(text: str, decimal: str) -> float | None:
    """A plain cell's value: NaN for a blank, and None for anything that isn't a value."""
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
    """How a column writes 0 and 1, from its distinct cells, commonest first. A missing one follows the other."""
    found = {value: cell.strip() for cell, value in zip(reversed(cells), reversed(values), strict=True)}
    for bit in (0, 1):
        other = found.get(1 - bit, "")
        if bit in found:
            continue
        pair = next((pair for pair in WORD_PAIRS if other.lower() in pair), ("-1" if signed else "0", "1"))
        found[bit] = pair[bit].upper() if other.isupper() else pair[bit].title() if other.istitle() else pair[bit]
    return found[0], found[1]
