"""debolt estimate."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from debolt.cli.options import DataOptions, listed
from debolt.cli.printing import print_json, print_table
from debolt.io.column_kinds import GivenKind
from debolt.io.files.names import split_name
from debolt.io.options import ReadOptions, Scope
from debolt.io.rows import Rows
from debolt.io.tables import fasta, formats
from debolt.io.tables.base import Table
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names
from debolt.tasks.denoising.reading import note_noise, read_rows_job
from debolt.tasks.estimation.share import Share
from debolt.tasks.shares import estimate_rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Question:
    """What to estimate, as the options of the same names say."""

    by: str | None
    on: str | None
    weights: str | None
    parity: bool
    crosstab: bool


def run(data: DataOptions, question: Question, as_json: bool) -> None:
    """Print a file's clean shares, means or coefficients."""
    others = [names for names in (question.by, question.on, question.weights) if names]
    path, _ = split_name(data.data)
    options = ReadOptions(**data.arguments, scope=Scope.NOISY, set_aside=others)
    if not (formats.is_table(path) or fasta.is_alignment(path)):
        positions = listed(data.columns, int, "--columns") or []
        options = replace(options, columns=None, positions=positions)
    job = read_rows_job(data.data, options)
    note_noise(job)
    shares = estimate_rows(
        job.rows,
        by=_group_labels(job.rows, question.by) if question.by else None,
        on=_other_columns(job.rows, question.on) if question.on else None,
        parity=question.parity,
        crosstab=question.crosstab,
        sample_weight=_other_columns(job.rows, question.weights).squeeze(axis=1) if question.weights else None,
    )
    against = [share.name for share in shares if not share.noise_fits]
    if against:
        progress.note(
            "Warning: the data contradicts the noise. "
            f"No clean values could give what is observed of {join_names(against)}."
        )
    if as_json:
        print_json({"estimates": [asdict(share) for share in shares], "noise_fits": not against})
    else:
        print_shares(shares)
    job.report_failures()


def _set_aside(rows: Rows, names: str) -> tuple[Table, list[int]]:
    table = rows.cells.table
    assert table is not None  # Reading refuses these options for other data.
    columns = table.columns(names)
    if set(columns) & set(rows.cells.table_columns):
        raise InputError(f"{names} must be free of noise, so no noise can fall on it")
    return table, columns


def _group_labels(rows: Rows, names: str) -> list[str]:
    """Give each row's label, from these columns of its table."""
    table, columns = _set_aside(rows, names)
    cells_by_row = zip(*map(table.texts, columns), strict=True)
    return [", ".join(text.strip() or "(blank)" for text in cells) for cells in cells_by_row]


def _other_columns(rows: Rows, names: str) -> "pd.DataFrame":
    """Give these columns of the rows' table, as numbers and labels."""
    import pandas as pd

    table, columns = _set_aside(rows, names)
    cells = {}
    for column in columns:
        if table.is_text(column) or rows.given_kinds.get(column) is GivenKind.CATEGORY:
            cells[table.names[column]] = table.labels(column)
        else:
            cells[table.names[column]] = table.cells(column).numbers
            table.check_stand_ins([column], table.numbers([column]))
    return pd.DataFrame(cells)


def print_shares(shares: list[Share]) -> None:
    """Print a table of estimates, with a column of groups if they have any."""
    header = ["name", "group", "value", "standard error", "95% interval", "rows"]
    rows = []
    for share in shares:
        interval = "contradicts the noise"
        if share.noise_fits:
            interval = f"{_to_its_error(share.low, share)} to {_to_its_error(share.high, share)}"
        value = _to_its_error(share.value, share)
        rows.append([share.name, share.group, value, f"{share.standard_error:.2g}", interval, share.rows])
    if all(share.group is None for share in shares):
        del header[1]
        rows = [[name, *figures] for name, _, *figures in rows]
    print_table(header, rows)


def _to_its_error(value: float, share: Share) -> str:
    """Write a value with enough digits to show a tenth of the standard error."""
    extra = np.log10(abs(value) / share.standard_error) if value and share.standard_error > 0 else 2
    digits = int(np.clip(np.nan_to_num(extra) + 2.5, 2, 15))
    return f"{float(f'{value:.{digits}g}'):.15g}"
