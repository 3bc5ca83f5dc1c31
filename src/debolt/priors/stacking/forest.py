"""Boosted trees as plain arrays, so that a model file holds nothing that only another library can read."""

from dataclasses import dataclass

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES
from debolt.runtime.arrays import Array
from debolt.runtime.compilation import kernel

NUMERIC = -1  # The `sets` of a split on a number.


@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees whose leaves are summed. A split's children come after it, and ~child is a leaf's number.

    Attributes
    ----------
    roots, outputs : arrays of shape (trees,)
        Each tree's first split, and the output that it adds to.
    features : array of shape (splits,)
    children : array of shape (splits, 2)
    thresholds : array of shape (splits,)
        A number that is at most this goes left.
    sets : array of shape (splits,)
        For a split on categories, its row of `members`.
    members : array of shape (sets, 32)
        A bit for each category that goes left, from the lowest bit up.
    missing_left : array of shape (splits,)
        The share of a missing value that goes left. Where training had none, it is shared out as the rows were.
    leaves : array of shape (leaves,)
    """

    roots: Array
    outputs: Array
    features: Array
    children: Array
    thresholds: Array
    sets: Array
    members: Array
    missing_left: Array
    leaves: Array

    def predict(self, features: Array, n_outputs: int) -> Array:
        """Give (rows, outputs) scores for (rows, features) values, in which a category is its code."""
        if self.features.max() >= features.shape[1] or self.outputs.max() >= n_outputs:
            raise ValueError("the model's trees don't match its columns")
        scores = np.zeros((len(features), n_outputs))
        splits = (self.features, self.children, self.thresholds, self.sets, self.members, self.missing_left)
        _add_trees(self.roots, self.outputs, *splits, self.leaves, np.ascontiguousarray(features, np.float64), scores)
        return scores

    def check_stored(self) -> None:
        """Raise ValueError unless every path stays inside the arrays, and ends."""
        n_splits = len(self.features)
        by_split = (self.features, self.thresholds, self.sets, self.missing_left)
        shapes_match = (
            all(array.shape == (n_splits,) for array in by_split)
            and self.children.shape == (n_splits, 2)
            and self.members.shape[1:] == (MAX_CATEGORIES // 8,)
            and self.outputs.shape == self.roots.shape
            and self.roots.ndim <= 1
        )
        indices = (self.roots, self.outputs, self.features, self.children, self.sets)
        types_match = all(array.dtype == np.int32 for array in indices) and self.members.dtype == np.uint8
        if not (shapes_match and types_match):
            raise ValueError("its trees' arrays don't match")
        is_later_split = (self.children > np.arange(n_splits)[:, None]) & (self.children < n_splits)
        is_leaf = (self.children < 0) & (~self.children < len(self.leaves))
        is_inside = self.roots.max() < n_splits and self.sets.max() < len(self.members) and self.leaves.ndim == 1
        is_negative = min(self.roots.min(), self.outputs.min(), self.features.min(), self.sets.min() - NUMERIC) < 0
        if is_negative or not is_inside or not (is_later_split | is_leaf).all():
            raise ValueError("its trees point outside themselves")
        if np.bincount(self.children[is_later_split]).max(initial=0) > 1:
            raise ValueError("its trees share a branch")


@kernel
def _add_trees(
    roots: Array,
    outputs: Array,
    features: Array,
    children: Array,
    thresholds: Array,
    sets: Array,
    members: Array,
    missing_left: Array,
    leaves: Array,
    values: Array,
    scores: Array,
) -> None:
    waiting = np.empty(len(features) + 1, np.int32)  # The right branches that a missing value has yet to take.
    shares = np.empty(len(features) + 1)
    for tree in range(len(roots)):
        for row in range(len(values)):
            waiting[0] = roots[tree]
            shares[0] = 1.0
            n_waiting = 1
            while n_waiting:
                n_waiting -= 1
                node = waiting[n_waiting]
                share = shares[n_waiting]
                while node >= 0:
                    value = values[row, features[node]]
                    if np.isnan(value):
                        goes_left = missing_left[node] > 0
                        if 0 < missing_left[node] < 1:
                            waiting[n_waiting] = children[node, 1]
                            shares[n_waiting] = share * (1 - missing_left[node])
                            n_waiting += 1
                            share *= missing_left[node]
                    elif sets[node] == NUMERIC:
                        goes_left = value <= thresholds[node]
                    else:
                        code = int(value) % MAX_CATEGORIES
                        goes_left = (members[sets[node], code // 8] >> (code % 8)) & 1 == 1
                    node = children[node, 1 - goes_left]
                scores[row, outputs[tree]] += share * leaves[~node]
