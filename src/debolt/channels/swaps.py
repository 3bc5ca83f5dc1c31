"""The base of noises that turn one category into another, at the rates of a confusion matrix."""

from abc import abstractmethod

import numpy as np
from scipy.special import bdtr, logit, ndtri

from debolt.channels.lookup import Lookup, as_codes, category_mask, category_pair_mask
from debolt.channels.parameters import FALSE_ALARMS, describe_parameters
from debolt.core.channel import Losses, Usage
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.moments import Moments
from debolt.runtime.arrays import TINY, Array, choose, is_seen
from debolt.runtime.errors import InputError

INDISTINGUISHABLE = 1e-9  # Rates that differ by less are the same but for rounding.
_MIN_PROBABILITY = 1e-12  # A posterior is kept this far from 0 and 1, so that its log-odds are finite.
_CONFIDENCES = (0, 2, 4)  # in log-odds. Surer predictions show a wrong rate more clearly, but there are fewer of them.
_RATE_SLACK = 0.02  # of the expected flips. Without it, the slightest bias would be an alarm in large data.


class Swaps(Lookup):
    """A noise that changes each binary or categorical cell independently. Subclass it to add one.

    A subclass must define only `confusion`, and a constructor that stores each parameter under its own name. Tilts,
    draws, unbiased estimates and the checks against the data all follow from that matrix. In a file of
    `debolt.channels`, it is found without being listed anywhere. It may also define:

    - `name`, so that it can be given as "name:1,2" and stored in a model file.
    - `describe`. The default gives its class and its parameters.
    - `check`, for whatever depends on the observed values. It should call this class's too.

    Examples
    --------
    >>> class Dropout(Swaps):
    ...     '''Any category is observed as the first, with probability `rate`.'''
    ...
    ...     def __init__(self, rate):
    ...         self.rate = rate
    ...
    ...     def confusion(self, kinds):
    ...         matrix = (1 - self.rate) * np.eye(kinds.max_categories)
    ...         matrix[0] += self.rate
    ...         return np.tile(matrix, (len(kinds), 1, 1))
    >>> Dropout(0.25).tilt(np.array([[0]]), ColumnKinds([3])).categorical.weights
    array([[[1.  , 0.25, 0.25]]])
    """

    kinds = (Kind.BINARY, Kind.CATEGORICAL)
    usage = Usage(suits_every_column=True)

    @abstractmethod
    def confusion(self, kinds: ColumnKinds) -> Array:
        """Give P(observed | clean) as [column, observed code, clean code], or raise InputError for bad parameters.

        Its shape is (len(kinds), kinds.max_categories, kinds.max_categories), and it sums to 1 over the observed codes.
        Where a column has fewer categories, none of them may lead to a spare code, and the matrix must stay invertible:
        pad it with the identity.

        Codes follow the sorted labels, unless the user lists a column's categories or gives an ordered `Categorical`.
        A parameter from "name:@file" is an array for the columns, which `channels.parameters.per_column` checks.
        """

    @property
    def is_unknown(self) -> bool:
        """Whether its rates are yet to be learnt from the data. It gives no tilt until then."""
        return False

    def check(self, observed: Array, kinds: ColumnKinds) -> None:
        """Refuse a `confusion` that isn't a distribution over each column's own categories."""
        confusion = self.confusion(kinds)
        size = kinds.max_categories
        problem = f"{self.describe()} gives no confusion matrix"
        if confusion.shape != (len(kinds), size, size):
            raise InputError(f"{problem}: its shape is {confusion.shape}, not {(len(kinds), size, size)}")
        is_category = np.arange(size) < kinds.n_categories[:, None]
        totals = np.sum(confusion, axis=1, where=is_category[:, :, None])
        if confusion.min() < 0 or not np.allclose(totals[is_category], 1):
            raise InputError(f"{problem}: for each clean code, the observed codes' probabilities must sum to 1")
        super().check(observed, kinds)

    def describe(self) -> str:
        """Give its class and its parameters."""
        return describe_parameters(self)

    def log_weights(self, kinds: ColumnKinds) -> Array:
        """Give the logarithm of `confusion`."""
        with np.errstate(divide="ignore"):
            return np.log(self.confusion(kinds))

    def draw(self, clean: Array, kinds: ColumnKinds, generator: np.random.Generator) -> Array:
        """Draw each cell's observed category. Missing values stay missing."""
        probabilities = self.confusion(kinds).mT[np.arange(len(kinds)), as_codes(clean)]
        drawn = choose(probabilities.reshape(clean.size, -1), 1, generator).reshape(clean.shape)
        return np.where(is_seen(clean), drawn, clean).astype(clean.dtype)

    def indicators(self, kinds: ColumnKinds) -> Array:
        """Invert each column's matrix, for unbiased indicators of the clean code: see `debolt.channels.inversion`."""
        confusion = self.confusion(kinds)
        if _is_singular(confusion).any():
            raise InputError("this noise can't be inverted: some mixes of the categories are seen alike")
        return np.linalg.inv(confusion).mT

    def losses(self, observed: Array, kinds: ColumnKinds, posterior: Moments) -> Losses:
        """Estimate without bias whether each cell is wrong, as Weissman and others' discrete universal denoiser does.

        The estimate comes from what would have been decided, had the cell been observed as each other category.
        """
        confusion = self.confusion(kinds)
        n_codes = confusion.shape[1]
        cells = (np.arange(len(kinds)), as_codes(observed))
        probabilities = _category_probabilities(posterior)
        cavity = probabilities[:, :, :n_codes] / np.maximum(confusion[cells], TINY)  # without the cell's own evidence
        indicators = np.linalg.pinv(confusion).mT[cells]  # Their expectation is 1 at the clean code, and 0 elsewhere.

        after = np.ones(observed.shape)
        for code in range(n_codes):
            likelihood = confusion[:, code]
            decision = (cavity * likelihood).argmax(axis=2)[:, :, None]
            after -= np.take_along_axis(indicators * likelihood, decision, axis=2)[:, :, 0]
        before = 1 - (indicators * np.diagonal(confusion, axis1=1, axis2=2)).sum(axis=2)

        # Where an observation rules a category out, it hides what the cell would otherwise have been taken for.
        rules_out = ((confusion == 0) & category_pair_mask(kinds)).any(axis=(1, 2))
        is_estimable = is_seen(observed) & ~rules_out & ~_is_singular(confusion)
        error_probability = 1 - probabilities.max(axis=2)
        return Losses(
            after=np.where(is_estimable, after, np.nan),
            before=np.where(is_estimable, before, np.nan),
            std=np.sqrt(np.abs(error_probability * (1 - error_probability))),
        )

    def contradiction(self, observed: Array, kinds: ColumnKinds, posterior: Moments | None) -> str | None:
        """Look for a category that is too rare. However certain a clean value is, noise makes the others turn up."""
        min_rates = self.confusion(kinds).min(axis=2, where=category_mask(kinds)[:, None], initial=1)
        reason = _rare_category(observed, kinds, min_rates)
        if reason is not None or posterior is None or kinds.max_categories > 2:
            return reason
        cavity_log_odds = logit(_off_certainty(posterior.mean)) - self.tilt(observed, kinds).binary.field
        return _too_predictable(observed, cavity_log_odds, min_rates)


def _is_singular(confusion: Array) -> Array:
    return np.linalg.svd(confusion, compute_uv=False)[:, -1] < INDISTINGUISHABLE


def _off_certainty(probability: Array) -> Array:
    return probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)


def _category_probabilities(posterior: Moments) -> Array:
    """Give (rows, columns, codes), for binary columns as for categorical ones."""
    if posterior.probabilities is not None:
        return posterior.probabilities
    mean = _off_certainty(posterior.mean)
    return np.stack([1 - mean, mean], axis=2)


def _rare_category(observed: Array, kinds: ColumnKinds, min_rates: Array) -> str | None:
    """Make a one-sided binomial test of each category's count, with Bonferroni's correction.

    `min_rates` is (columns, codes): the least probability of observing each code, whatever the clean one is.
    """
    n_seen = is_seen(observed).sum(axis=0)
    counts = np.stack([(observed == code).sum(axis=0) for code in range(kinds.max_categories)], axis=1)
    p_values = bdtr(counts, n_seen[:, None], min_rates)
    if p_values.min() < FALSE_ALARMS / kinds.n_categories.sum():
        column, code = np.unravel_index(p_values.argmin(), p_values.shape)
        share = counts[column, code] / n_seen[column]
        category = code if kinds.max_categories == 2 else "in one category"
        return (
            f"in column {column + 1}, {share:.2%} of the values are {category}, "
            f"where flips alone would give {min_rates[column, code]:.2%}"
        )
    return None


def _too_predictable(observed: Array, cavity_log_odds: Array, min_rates: Array) -> str | None:
    """Test whether binary cells go against the rest of their rows less often than flips alone would make them."""
    predicts_one = cavity_log_odds > 0
    is_surprise = (observed == 1) != predicts_one
    surprise_rates = np.where(predicts_one, min_rates[:, 0], min_rates[:, 1])
    seen = is_seen(observed)
    critical_value = ndtri(FALSE_ALARMS / len(_CONFIDENCES))
    for confidence in _CONFIDENCES:
        is_tested = seen & (np.abs(cavity_log_odds) > confidence)
        expected = np.sum(surprise_rates * is_tested)
        # The cells of a row predict each other, so the rows are the independent units.
        excess = np.sum((is_surprise - surprise_rates) * is_tested, axis=1)
        standard_error = np.sqrt(max(excess @ excess, 2 * expected))
        if excess.sum() < critical_value * standard_error - _RATE_SLACK * expected:
            return (
                f"only {is_surprise[is_tested].mean():.2%} of the binary values go against the rest of their row, "
                f"where flips alone would give {surprise_rates[is_tested].mean():.2%}"
            )
    return None
