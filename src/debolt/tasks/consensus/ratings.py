"""Ratings as codes, in the order and with the weights that the model reads them."""

from typing import NamedTuple

import numpy as np

from debolt.runtime.arrays import Array

# A rater's habit is shrunk toward the crowd's by this many ratings, as in Laplace's rule for two labels.
_HABIT_PSEUDO_COUNT = 2.0


class Ratings(NamedTuple):
    """Each distinct (item, rater, label), sorted in that order. It is a named tuple, which Numba can read.

    Attributes
    ----------
    starts : array of shape (items + 1,)
        Where each item's ratings start.
    items, raters, labels : array of shape (ratings,)
        Codes, from 0.
    pairs : array of shape (ratings,)
        A code for each (rater, label) that occurs. Raters' counts are kept for those alone.
    pair_keys : array of shape (pairs,)
        For each of those, rater × n_labels + label.
    weights : array of shape (ratings,)
        How many independent ratings each is worth. It is 1, unless the rater rated the item again.
    repeat_weights : array of shape (ratings,)
        The weight of all this rater's ratings of this item.
    habits : array of shape (ratings,)
        How often the rater gives this label to other items.
    n_raters, n_labels : int
    """

    starts: Array
    items: Array
    raters: Array
    labels: Array
    pairs: Array
    pair_keys: Array
    weights: Array
    repeat_weights: Array
    habits: Array
    n_raters: int
    n_labels: int

    @property
    def n_items(self) -> int:
        """The number of items."""
        return len(self.starts) - 1

    @property
    def item_weights(self) -> Array:
        """How many independent ratings each item has."""
        return np.bincount(self.items, self.weights)

    @property
    def can_be_compared(self) -> bool:
        """Whether any item has more than one rating's worth, without which nothing shows how often raters err."""
        return bool((self.item_weights > 1 + 1e-9).any())

    def vote_shares(self) -> Array:
        """Return the share of each item's ratings that each label has, with shape (items, labels)."""
        cells = self.items * self.n_labels + self.labels
        votes = np.bincount(cells, self.weights, self.n_items * self.n_labels).reshape(self.n_items, -1)
        return votes / self.item_weights[:, None]

    def rater_habits(self) -> Array:
        """Return how often each rater gives each label, with shape (raters, labels)."""
        cells = self.raters * self.n_labels + self.labels
        counts = np.bincount(cells, self.weights, self.n_raters * self.n_labels).reshape(self.n_raters, -1)
        counts += _HABIT_PSEUDO_COUNT * counts.sum(axis=0) / counts.sum()
        return counts / counts.sum(axis=1, keepdims=True)


def collect(items: Array, raters: Array, labels: Array) -> Ratings:
    """Sort and weigh ratings. Each array has a code for each rating, and uses every code up to its largest."""
    n_raters = int(raters.max()) + 1
    n_labels = int(labels.max()) + 1
    keys = (items.astype(np.int64) * n_raters + raters) * n_labels + labels
    keys, copies = np.unique(keys, return_counts=True)
    repeat_keys, labels = np.divmod(keys, n_labels)
    items, raters = np.divmod(repeat_keys, n_raters)
    starts = np.append(0, np.cumsum(np.bincount(items)))

    # A repeat is all of one rater's ratings of one item. Its weight is divided by its design effect.
    repeats = np.cumsum(np.diff(repeat_keys, prepend=-1) > 0) - 1
    repeat_sizes = np.bincount(repeats, copies)[repeats]
    correlation = _repeat_correlation(items, labels, copies, repeat_sizes)
    design_effects = 1 + correlation * (repeat_sizes - 1)
    weights = copies / design_effects
    repeat_weights = repeat_sizes / design_effects

    pair_keys, pairs = np.unique(raters * n_labels + labels, return_inverse=True)
    label_shares = np.bincount(labels, weights) / weights.sum()
    same_label = np.bincount(pairs, weights)[pairs] - weights + _HABIT_PSEUDO_COUNT * label_shares[labels]
    any_label = np.bincount(raters, weights)[raters] - repeat_weights + _HABIT_PSEUDO_COUNT
    habits = same_label / any_label
    return Ratings(starts, items, raters, labels, pairs, pair_keys, weights, repeat_weights, habits, n_raters, n_labels)


def _repeat_correlation(items: Array, labels: Array, copies: Array, repeat_sizes: Array) -> float:
    """Estimate how far a repeated rating is a copy of the first: 1 if always, and 0 if it is as good as a new rater's.

    It compares how often raters contradict themselves with how often other raters contradict them, on the same items.
    """
    self_disagreements = copies @ (repeat_sizes - copies)
    if self_disagreements == 0:
        return 1.0
    self_rate = self_disagreements / (copies @ (repeat_sizes - 1))

    _, votes = np.unique(items * (labels.max() + 1) + labels, return_inverse=True)
    others = np.bincount(items, copies)[items] - repeat_sizes
    agreeing_others = np.bincount(votes, copies)[votes] - copies
    repeated = copies * (repeat_sizes > 1)
    other_disagreements = repeated @ (others - agreeing_others)
    if other_disagreements == 0:
        return 0.0
    other_rate = other_disagreements / (repeated @ others)
    return max(0.0, 1 - self_rate / other_rate)
