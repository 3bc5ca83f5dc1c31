"""`consensus`, and the two tables that it gives: of items and of raters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import narwhals as nw
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from debolt.io.frames import Data, is_foreign_frame
from debolt.io.options import ColumnNames, ReadOptions
from debolt.io.ratings.reading import RatingColumns, RatingTable, read_ratings
from debolt.runtime import parallel, progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks.consensus.inference import TIE_DIGITS, Inference, infer
from debolt.tasks.consensus.ratings import collect

if TYPE_CHECKING:
    import pandas as pd

_MAX_CELLS = 10**8  # Items × labels, or raters' labels × labels. A fit holds about ten such arrays of 8 bytes a cell.


@dataclass(frozen=True)
class Consensus:
    """A table of ratings, and what they show.

    Attributes
    ----------
    table : RatingTable
    rated : array of shape (rated items,)
        Which of the table's items have a rating, and so a row in `inference`.
    inference : Inference
    """

    table: RatingTable
    rated: Array
    inference: Inference

    @property
    def is_estimated(self) -> bool:
        """Whether the ratings show how often raters err."""
        return not np.isnan(self.inference.recalls).any()

    @property
    def label_codes(self) -> Array:
        """Each item's likeliest label, or −1 if it has no rating."""
        codes = np.full(len(self.table.items), -1)
        codes[self.rated] = self.inference.labels
        return codes

    def item_figures(self, every_label: bool) -> dict[str, Array]:
        """Return the columns of probabilities: that of each item's likeliest label, and perhaps of every label."""
        probabilities = np.full((len(self.table.items), len(self.table.labels)), np.nan)
        probabilities[self.rated] = self.inference.probabilities
        figures = {"probability": probabilities.max(axis=1)}
        if every_label:
            for name, column in zip(self.table.labels.texts, probabilities.T, strict=True):
                figures[f"probability_{name}"] = column
        return figures

    def rater_figures(self) -> tuple[Array, dict[str, Array]]:
        """Return the raters' codes, from the most reliable, and the columns of their figures in that order."""
        recalls = self.inference.recalls
        figures = {
            "ratings": np.bincount(self.table.raters.codes),
            "accuracy": recalls @ self.inference.shares,
            "balanced_accuracy": recalls.mean(axis=1),
        }
        for name, column in zip(self.table.labels.texts, recalls.T, strict=True):
            figures[f"recall_{name}"] = column
        order = np.argsort(-figures["balanced_accuracy"].round(TIE_DIGITS), kind="stable")
        return order, {name: column[order] for name, column in figures.items()}


def find_consensus(table: RatingTable) -> Consensus:
    """Infer the true labels, and note what the ratings can't show."""
    rated, items = np.unique(table.items.codes, return_inverse=True)
    ratings = collect(items, table.raters.codes, table.labels.codes)
    if max(ratings.n_items, len(ratings.pair_keys)) * ratings.n_labels > _MAX_CELLS:
        raise InputError(
            f"{ratings.n_items:,} items with {ratings.n_labels:,} different labels are too many for memory. "
            "Split the items into several tables."
        )

    n_unrated = len(table.items) - len(rated)
    if n_unrated:
        progress.note(f"Items with no rating get no label: {n_unrated:,}.")
    if not ratings.can_be_compared:
        progress.note("No item has two ratings to compare, so each label is as it was given, with no probability.")
    elif ratings.n_raters == 2:
        progress.note(
            "Two raters show how often they disagree, but not who is right. Their errors are taken to be alike, "
            "as far as their labels allow. A third rater would tell them apart."
        )
    with parallel.threads(1):
        inference = infer(ratings)
    if inference.may_be_chance:
        progress.note("Warning: the raters may agree only by chance, so these probabilities may be too high.")
    return Consensus(table, rated, inference)


def consensus(
    X: Data,
    *,
    item: str | None = None,
    rater: str | None = None,
    label: str | None = None,
    columns: ColumnNames | None = None,
    blank: ArrayLike | None = None,
    header: bool | None = None,
    transpose: bool = False,
    probabilities: bool = False,
    return_raters: bool = False,
) -> Data:
    """Find each item's true label from several raters or tests, each with error rates of its own.

    Parameters
    ----------
    X : data frame, array or path
        A row for each rating, with the columns `item`, `rater` and `label`. Or a row for each item, with a column for
        each rater, and missing values where there is no rating.
    item, rater, label : str, optional
        Other names for those three columns.
    columns : list of str, optional
        In a table with a column for each rater, those columns. By default, all but identifiers.
    blank : value or list, optional
        Codes for a missing rating. With "none", only an empty cell is one.
    header : bool, optional
        Whether a file's first line is a header.
    transpose : bool, default=False
        Whether each row is a rater, and each column an item.
    probabilities : bool, default=False
        Add a column `probability_LABEL` for each label.
    return_raters : bool, default=False
        Also return the table of raters.

    Returns
    -------
    items : data frame
        `item`, its likeliest `label`, and the `probability` that this is right, in the order of `X`.
    raters : data frame
        If asked for: `rater`, the number of `ratings`, `accuracy`, `balanced_accuracy`, and a `recall_LABEL` for each
        true label, from the most reliable rater. A test's two recalls are its sensitivity and its specificity.

    Examples
    --------
    Only Ann and Bob know what they see, so they outweigh three others who agree by chance.

    >>> import numpy as np
    >>> import pandas as pd
    >>> from debolt import consensus
    >>> guesses = np.random.default_rng(0).choice(["cat", "dog", "owl"], size=(300, 4))
    >>> guesses[0] = ["owl", "cat", "cat", "cat"]
    >>> ratings = pd.DataFrame(guesses[:, [0, 0, 1, 2, 3]], columns=["Ann", "Bob", "Cy", "Di", "Ed"])
    >>> items, raters = consensus(ratings, return_raters=True)
    >>> items.loc[0, "label"]
    'owl'
    >>> raters["rater"].tolist()[:2]
    ['Ann', 'Bob']
    """
    import pandas as pd

    options = ReadOptions(blank=blank, header=header, transpose=transpose)
    table = read_ratings(X, options, RatingColumns(item, rater, label, columns))
    result = find_consensus(table)

    item_columns = {"item": table.items.series(), "label": table.labels.series(result.label_codes)}
    items = _in_library_of(X, pd.DataFrame(item_columns | result.item_figures(probabilities)))
    if not return_raters:
        return items
    order, figures = result.rater_figures()
    raters = pd.DataFrame({"rater": table.raters.series(order)} | figures)
    return items, _in_library_of(X, raters)


def _in_library_of(given: Data, frame: "pd.DataFrame") -> Data:
    """Return a polars or Arrow table if that is what the user gave, and otherwise the pandas frame."""
    if not is_foreign_frame(given):
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    return nw.from_arrow(table, backend=nw.from_native(given).implementation).to_native()
