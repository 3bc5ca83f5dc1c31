"""Reading the trees of a LightGBM model from its text."""

import numpy as np

from debolt.core.kinds import MAX_CATEGORIES
from debolt.core.privacy import MIN_ROWS
from debolt.priors.stacking.forest import NUMERIC, Forest
from debolt.runtime.arrays import LARGEST_VALUE, Array

# The bits of a split's `decision_type`.
_ON_CATEGORIES = 1
_MISSING_GOES_LEFT = 2

_WORDS_A_SET = MAX_CATEGORIES // 32  # A set of categories is a bit mask, in 32-bit words.

Fields = dict[str, str]


def read_forest(text: str, n_outputs: int, features: Array, has_missing: Array) -> Forest | None:
    """Give a model's trees, or None if none has a split. A leaf of under five rows is dropped.

    Parameters
    ----------
    text : str
    n_outputs : int
    features : array of shape (the model's features,)
        The number by which the forest is to know each.
    has_missing : array of shape (the model's features,)
        Whether each was ever missing in training.
    """
    trees = []
    outputs = []
    body, _, _ = text.partition("end of trees")
    _header, *sections = body.split("\nTree=")
    for number, section in enumerate(sections):
        fields = dict(line.split("=") for line in section.splitlines() if "=" in line)
        if fields["num_leaves"] != "1":
            trees.append(fields)
            outputs.append(number % n_outputs)
    if not trees:
        return None

    n_splits = np.array([int(tree["num_leaves"]) - 1 for tree in trees])
    roots = n_splits.cumsum() - n_splits
    first_leaves = roots + np.arange(len(trees))
    children = np.column_stack([_joined(trees, "left_child"), _joined(trees, "right_child")]).astype(int)
    children += np.where(children < 0, -first_leaves.repeat(n_splits)[:, None], roots.repeat(n_splits)[:, None])

    # Leaves are numbered backward from −1, so one lookup finds the rows of any child.
    leaf_rows = _joined(trees, "leaf_count")
    child_rows = np.append(_joined(trees, "internal_count"), leaf_rows[::-1])[children]
    split_features = _joined(trees, "split_feature").astype(int)
    decisions = _joined(trees, "decision_type").astype(int)
    is_on_categories = (decisions & _ON_CATEGORIES) > 0
    learnt_left = ((decisions & _MISSING_GOES_LEFT) > 0) & ~is_on_categories
    missing_left = np.where(has_missing[split_features], learnt_left, child_rows[:, 0] / child_rows.sum(axis=1))

    members, set_of_split = np.unique(_category_sets(trees), axis=0, return_inverse=True)
    sets = np.full(len(decisions), NUMERIC, np.int32)
    sets[is_on_categories] = set_of_split.ravel()
    return Forest(
        roots=roots.astype(np.int32),
        outputs=np.array(outputs, np.int32),
        features=features[split_features].astype(np.int32),
        children=children.astype(np.int32),
        thresholds=_joined(trees, "threshold").clip(-LARGEST_VALUE, LARGEST_VALUE),
        sets=sets,
        members=members,
        missing_left=missing_left.astype(np.float32),
        leaves=np.where(leaf_rows >= MIN_ROWS, _joined(trees, "leaf_value"), 0).astype(np.float32),
    )


def _joined(trees: list[Fields], name: str) -> Array:
    return np.fromstring(" ".join(tree[name] for tree in trees), sep=" ")


def _category_sets(trees: list[Fields]) -> Array:
    """Give the bits of the categories that go left, as (splits on categories, bytes)."""
    trees = [tree for tree in trees if tree["num_cat"] != "0"]
    lengths: list[int] = []
    for tree in trees:
        lengths.extend(np.diff(np.array(tree["cat_boundaries"].split(), int)))
    words = np.zeros((len(lengths), _WORDS_A_SET), "<u4")
    words[np.arange(_WORDS_A_SET) < np.array(lengths)[:, None]] = _joined(trees, "cat_threshold")
    return words.view(np.uint8)
