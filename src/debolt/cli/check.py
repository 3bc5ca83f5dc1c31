"""debolt check."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from debolt.cli.options import DataOptions
from debolt.cli.printing import print_table
from debolt.io.files.atomic import check_output
from debolt.io.options import ReadOptions
from debolt.io.source import open_source
from debolt.io.tables import formats
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names
from debolt.runtime.randomness import Stream
from debolt.tasks.checking.reading import read_columns
from debolt.tasks.checking.suspects import HEADER, list_suspects

_DECIMALS = 4  # of a probability. Its own error is far larger.


def run(data: DataOptions, out: Path | None, n: int | None, seed: int) -> None:
    """Write a table's suspect cells and say how many there are, or else print them."""
    options = ReadOptions(**data.arguments)
    source = open_source(data.data, options)
    if out is not None:
        _check_output(out, source.files)
    columns = read_columns(source, options)
    suspects = list_suspects(columns, n, Stream(seed))
    texts = [[_as_text(cell) for cell in suspects[name]] for name in ("column", "value", "suggestion")]
    probabilities = suspects["probability"].round(_DECIMALS)
    if out is not None:
        arrays = [pa.array(column, pa.string()) for column in texts]
        formats.write_new(out, HEADER, [pa.array(suspects["row"]), *arrays, pa.array(probabilities)])
    elif len(suspects):
        shown = [map(_visible, column) for column in texts]
        print_table(HEADER, list(zip(suspects["row"], *shown, probabilities, strict=True)))
    print(_summary(suspects, n_columns=len(columns), n_rows=len(columns[0].values)))


def _check_output(path: Path, inputs: list[Path]) -> None:
    check_output(path, inputs)
    if not formats.is_table(path):
        raise InputError(f"the suspect cells are a table, so end {path} with one of {', '.join(formats.SUFFIXES)}")
    if any(folder.samefile(source) for source in inputs for folder in path.resolve().parents):
        raise InputError(f"{path} would become part of the table that is checked. Choose another folder.")
    formats.check_new(path, HEADER, [], 0)


def _as_text(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(cell)


def _visible(text: str) -> str:
    """Quote text whose spaces or control characters wouldn't show."""
    if text != text.strip() or not text.isprintable():
        return repr(text)
    return text


def _summary(suspects: pd.DataFrame, n_columns: int, n_rows: int) -> str:
    checked = f"Checked {n_rows:,} × {n_columns:,} cells."
    if not len(suspects):
        return (
            f"{checked} No cell is likelier to be wrong than right. -n 20 lists the most suspect.\n"
            "If many of a column's labels may be wrong, use debolt denoise with --noise COLUMN=flip:auto."
        )
    counts = [f"{count:,} in {name}" for name, count in suspects["column"].value_counts().items()]
    expected = suspects["probability"].sum()
    return f"{checked} Suspect cells: {len(suspects):,} ({join_names(counts)}). Expect {expected:,.0f} to be wrong."
