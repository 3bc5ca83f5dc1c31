"""debolt consensus."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from debolt.cli.options import DataOptions
from debolt.cli.printing import print_json, print_table
from debolt.io.files.atomic import check_output
from debolt.io.files.names import split_name
from debolt.io.files.text import suffix_of
from debolt.io.options import ReadOptions
from debolt.io.ratings.reading import RatingColumns, read_ratings
from debolt.io.tables import delimited, formats
from debolt.runtime.errors import InputError
from debolt.tasks.consensus.tables import Consensus, find_consensus

_RATERS_AT_EACH_END = 10  # Of a long list, the most and the least reliable are printed. Together they fit a screen.
_MOST_LABELS_SHOWN = 5  # More recalls than this don't fit on a line.
_DECIMALS = 4  # Of a probability that people will read.


def run(data: DataOptions, names: RatingColumns, out: Path, every_label: bool, as_json: bool) -> None:
    """Write each item's label and its probability, and print the raters' accuracies."""
    path, _ = split_name(data.data)
    check_output(out, [path])
    if not formats.is_table(out):
        raise InputError(f"{out} should be a table: end its name with one of {', '.join(formats.SUFFIXES)}")

    result = find_consensus(read_ratings(data.data, ReadOptions(**data.arguments), names))
    _write(out, result, every_label, from_text=suffix_of(path) in delimited.SUFFIXES)
    if as_json:
        print_json(_report(result))
    else:
        _print_summary(result)
        _print_raters(result)


def _write(out: Path, result: Consensus, every_label: bool, from_text: bool) -> None:
    codes = result.label_codes
    columns = {
        "item": result.table.items.array,
        "label": result.table.labels.array.take(pa.array(codes, mask=codes < 0)),
    }
    for name, probabilities in result.item_figures(every_label).items():
        if formats.is_for_people(out):
            probabilities = probabilities.round(_DECIMALS)
        columns[name] = pa.array(probabilities, from_pandas=True)
    formats.write_new(out, list(columns), list(columns.values()), from_text)


def _expected_wrong(result: Consensus) -> float:
    return float(np.sum(1 - result.inference.probabilities.max(axis=1)))


def _report(result: Consensus) -> dict[str, object]:
    table = result.table
    order, figures = result.rater_figures()
    names = table.raters.texts
    raters = []
    for position, rater in enumerate(order):
        raters.append({"rater": names[rater]} | {name: column[position] for name, column in figures.items()})
    return {
        "items": len(table.items),
        "ratings": len(table.labels.codes),
        "expected_wrong": _expected_wrong(result),
        "shares": dict(zip(table.labels.texts, result.inference.shares, strict=True)),
        "raters": raters,
    }


def _print_summary(result: Consensus) -> None:
    table = result.table
    print(
        f"Items: {len(table.items):,}. Raters: {len(table.raters):,}. Ratings: {len(table.labels.codes):,}. "
        f"Labels: {len(table.labels):,}."
    )
    if not result.is_estimated:
        return
    print(f"Items whose label is expected to be wrong: {_expected_wrong(result):,.0f}.")
    if len(table.labels) <= _MOST_LABELS_SHOWN:
        pairs = zip(table.labels.texts, result.inference.shares, strict=True)
        shares = ", ".join(f"{label} {share:.3f}" for label, share in pairs)
        print(f"Shares of the true labels: {shares}.")


def _print_raters(result: Consensus) -> None:
    if not result.is_estimated:
        return
    order, figures = result.rater_figures()
    counts = figures.pop("ratings")
    if len(result.table.labels) > _MOST_LABELS_SHOWN:
        figures = {name: column for name, column in figures.items() if not name.startswith("recall_")}

    names = result.table.raters.texts
    rows: list[list[object]] = []
    for position, rater in enumerate(order):
        rows.append([names[rater], counts[position], *(f"{column[position]:.3f}" for column in figures.values())])
    header = ["rater", "ratings", *(name.replace("_", " ", 1) for name in figures)]
    n_hidden = len(rows) - 2 * _RATERS_AT_EACH_END
    if n_hidden > 1:
        rows[_RATERS_AT_EACH_END:-_RATERS_AT_EACH_END] = [["..."] * len(header)]
    print()
    print_table(header, rows)
    if n_hidden > 1:
        print(f"--json lists all {len(order):,} raters.")
