"""Labels that are another label's variant spelling, or a stray code among words.

All the cells with one label are right or wrong together, so each label is judged once. The evidence is a likelihood
ratio: a variant is close to a commoner label, and a true label is so only by coincidence.
"""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from debolt.runtime.arrays import Array

_SAME_LETTER = 0.15  # The chance that two like words agree in a letter. It is over 1/26, since words share endings.
_SPACING_COINCIDENCE = 1e-4  # Next to no table means anything by a space around a label.
_LEAST_TYPO_COINCIDENCE = 0.02  # However long they are, some true words are a letter apart: "blond" and "blonde".
_FIRST_LETTER = 0.05  # Few slips are in a word's first letter, which parts many true words: "typical" and "atypical".
_LONGEST_CODE = 4  # Capitals up to this long, as in IIIA and IIIB, differ by a letter on purpose.
_LONGEST_GENOTYPE = 2  # AA, Aa and aa differ only in case.
_USUAL_SHARE = 0.05  # of its true spelling's cells. A variant seldom has more.
_RARE_RATIO = 3.0  # How many times likelier a variant is than a true label to have less.
_HABIT_RATIO = 0.05  # The same, for a like share. One clerk's capitals can fill half a table, as no typo does.
_CODE_RATIO = 200.0  # How many times likelier a stray code is than a true label among words to look like a code.
_PSEUDO_LABELS = (0.3, 2.7)  # wrong and right. They make a tenth of the labels wrong, until the column shows otherwise.
_EM_STEPS = 10  # for that share

_STRAY_CODE = re.compile(r"-?9{2,}8?(\.0+)?|-[19](\.0+)?|\?{2,}|#+|#[A-Z/0]+[!?]")
_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d])[-_.,'’\s]+(?=[^\W\d])")


@dataclass(frozen=True)
class Variant:
    """A label that may be wrong.

    Attributes
    ----------
    original : str or None
        The label that it stands for. A stray code has none.
    log_odds : float
        Of its being wrong.
    """

    original: str | None
    log_odds: float


def find_variants(counts: dict[str, int]) -> dict[str, Variant]:
    """Judge a column's labels, given how many cells have each.

    Examples
    --------
    >>> variants = find_variants({"York": 90, "Leeds": 80, "YORK": 3, "Leesd": 1, "Hull": 1})
    >>> {label: variant.original for label, variant in variants.items() if variant.log_odds > 0}
    {'YORK': 'York', 'Leesd': 'Leeds'}
    """
    labels = sorted(counts, key=lambda label: (-counts[label], label != label.strip()))
    spellings = defaultdict(list)
    for label in labels:
        spellings[_folded(label)].append(label)
    evidence = _respellings(spellings, counts) | _typos(spellings, counts) | _stray_codes(labels)

    log_ratios = np.array([variant.log_odds for variant in evidence.values()])
    prior = _prior_log_odds(log_ratios, len(labels))
    return {label: Variant(variant.original, prior + variant.log_odds) for label, variant in evidence.items()}


def _folded(label: str) -> str:
    """Drop a label's case, accents, spacing and a last full stop. Signs and marks beside digits have meanings."""
    letters = unicodedata.normalize("NFKD", label.casefold())
    plain = re.sub("[\u0300-\u036f]", "", letters)
    return _BETWEEN_LETTERS.sub("", " ".join(plain.split())).rstrip(".")


def _respellings(spellings: dict[str, list[str]], counts: dict[str, int]) -> dict[str, Variant]:
    """Give the log-likelihood ratios of the labels that fold to the same as a commoner one."""
    evidence = {}
    for folded, (original, *others) in spellings.items():
        for label in others:
            coincidence = max(_SAME_LETTER ** len(folded), _SPACING_COINCIDENCE)
            if label.split() == original.split():
                coincidence = _SPACING_COINCIDENCE
            elif len(spellings) == 1 and len(folded) <= _LONGEST_GENOTYPE:
                continue
            rarity = max(_rarity(counts[label], counts[original]), _HABIT_RATIO)
            evidence[label] = Variant(original, float(np.log(rarity / coincidence)))
    return evidence


def _typos(spellings: dict[str, list[str]], counts: dict[str, int]) -> dict[str, Variant]:
    """Give the log-likelihood ratios of the labels that are one typing slip from a commoner one.

    Two such labels are equal after deleting at most one letter from each, which finds them without trying all pairs.
    """
    evidence: dict[str, Variant] = {}
    commonest_with: dict[str, str] = {}
    for label, *_ in spellings.values():
        text = label.strip().casefold()
        shortened = [text, *(text[:place] + text[place + 1 :] for place in range(len(text)))]
        for key in shortened:
            commonest_with.setdefault(key, label)
        neighbours = dict.fromkeys(commonest_with[key] for key in shortened)
        candidates = []
        for original in neighbours:
            coincidence = _typo_coincidence(text, original.strip(), len(spellings))
            if coincidence is not None and original not in evidence:
                rarity = _rarity(counts[label], counts[original])
                candidates.append(Variant(original, float(np.log(rarity / coincidence))))
        if candidates:
            evidence[label] = max(candidates, key=lambda variant: variant.log_odds)
    return evidence


def _typo_coincidence(text: str, original: str, n_labels: int) -> float | None:
    """Give the chance of a true label this near, or None unless a letter was lost, added, changed or transposed."""
    folded = original.casefold()
    start = _shared_length(text, folded)
    n_after = _shared_length(text[start:][::-1], folded[start:][::-1])
    typed = text[start : len(text) - n_after]
    meant = folded[start : len(folded) - n_after]
    is_transposed = len(typed) == 2 and typed == meant[::-1]
    is_slip = is_transposed or max(len(typed), len(meant)) == 1
    if not is_slip or not (typed + meant).isalpha():
        return None

    for word in re.finditer(r"[^\W_]+", original):
        if word.start() <= start <= word.end():
            length = len(word[0])
            if not word[0].isalpha() or (word[0].isupper() and length <= _LONGEST_CODE):
                return None
            coincidence = max(n_labels * length * _SAME_LETTER ** (length - 1), _LEAST_TYPO_COINCIDENCE)
            if start == word.start() and not is_transposed:
                return coincidence / _FIRST_LETTER
            return coincidence
    return None


def _shared_length(first: str, second: str) -> int:
    """Count the letters that two texts begin with alike."""
    for place, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return place
    return min(len(first), len(second))


def _stray_codes(labels: list[str]) -> dict[str, Variant]:
    """Give the log-likelihood ratios of labels such as −999 and #REF!, if most of the other labels are words."""
    codes = [label for label in labels if _STRAY_CODE.fullmatch(label.strip())]
    others = set(labels) - set(codes)
    n_words = sum(any(map(str.isalpha, label)) for label in others)
    if n_words <= len(others) / 2:
        return {}
    return dict.fromkeys(codes, Variant(None, float(np.log(_CODE_RATIO))))


def _rarity(count: int, count_of_original: int) -> float:
    """Give the likelihood ratio of a label's count."""
    share = (count - 0.5) / count_of_original
    return _RARE_RATIO / (1 + (share / _USUAL_SHARE) ** 2)


def _prior_log_odds(log_ratios: Array, n_labels: int) -> float:
    """Learn the share of the column's labels that are wrong, by EM."""
    pseudo_wrong, pseudo_right = _PSEUDO_LABELS
    share = pseudo_wrong / (pseudo_wrong + pseudo_right)
    for _ in range(_EM_STEPS):
        n_wrong = expit(logit(share) + log_ratios).sum()
        share = (n_wrong + pseudo_wrong) / (n_labels + pseudo_wrong + pseudo_right)
    return float(logit(share))
