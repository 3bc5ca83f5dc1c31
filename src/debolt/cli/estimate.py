"""debolt estimate."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from debolt.channels.learnt import LearntRate
from debolt.cli.options import DataOptions, listed
from debolt.cli.printing import print_json, print_table
from debolt.io.files.names import split_name
from debolt.io.options import ReadOptions, Scope
from debolt.io.rows import Rows
from debolt.io.source import open_source
from debolt.io.tables import fasta, formats
from debolt.io.tables.base import Table
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names
from debolt.tasks.denoising.reading import note_noise, read_rows_job
from debolt.tasks.denoising.tables import TableJob
from debolt.tasks.estimation.share import Share
from debolt.tasks.estimation.variables import read_variables
from debolt.tasks.learnt_noise import learnt_from_source, rates_of, with_noise_from_source
from debolt.tasks.shares import check_regression, estimate_rows, regress

_MAX_SENTENCES = 3  # More are easier to compare in a table.


@dataclass(frozen=True)
class Question:
    """What to estimate, as the options of the same names say."""

    by: str | None
    on: str | None
    weights: str | None
    parity: bool
    crosstab: bool
    seed: int

    def read_options(self, data: DataOptions) -> ReadOptions:
        """Say how to read the data, whose groups and weights aren't estimated."""
        set_aside = [names for names in (self.by, self.weights) if names]
        return ReadOptions(**data.arguments, scope=Scope.NOISY, set_aside=set_aside)


def run(data: DataOptions, question: Question, as_json: bool) -> None:
    """Print a file's clean shares, means or coefficients."""
    if question.on:
        coefficients, rows = _coefficients(data, question, question.on)
        _print(coefficients, rows, as_json)
        return
    if not data.noise:
        raise InputError("shares and means need a --noise. Only a regression, with --on, can go without.")
    path, _ = split_name(data.data)
    options = question.read_options(data)
    if not (formats.is_table(path) or fasta.is_alignment(path)):
        positions = listed(data.columns, int, "--columns") or []
        options = replace(options, columns=None, positions=positions)
    job = read_rows_job(data.data, options)
    note_noise(job)
    learnt = learnt_from_source(job.rows, options, question.seed)
    rows = with_noise_from_source(job.rows, learnt)
    shares = estimate_rows(
        rows,
        by=_group_labels(rows, question.by),
        parity=question.parity,
        crosstab=question.crosstab,
        sample_weight=_weights(rows, question.weights),
    )
    _print(shares, rows, as_json)
    job.report_failures()


def _coefficients(data: DataOptions, question: Question, on: str) -> tuple[list[Share], Rows]:
    check_regression(question.parity, question.crosstab)
    options = question.read_options(data)
    variables = read_variables(open_source(data.data, options), options, on, question.seed)
    rows = variables.rows
    if data.noise:
        note_noise(TableJob(rows))
    shares = regress(variables, _group_labels(rows, question.by), _weights(rows, question.weights), question.seed)
    return shares, rows


def _print(shares: list[Share], rows: Rows, as_json: bool) -> None:
    against = [share.name for share in shares if not share.noise_fits]
    if against:
        progress.note(
            "Warning: the data contradicts the noise. "
            f"No clean values could give what is observed of {join_names(against)}."
        )
    rates = rates_of(rows)
    if as_json:
        facts = {"estimates": [asdict(share) for share in shares], "noise_fits": not against}
        if rates:
            facts["noise"] = [asdict(rate) for rate in rates]
        print_json(facts)
    else:
        print_rates(rates)
        print_shares(shares)


def _set_aside(rows: Rows, names: str) -> tuple[Table, list[int]]:
    table = rows.cells.table
    assert table is not None  # Reading refuses these options for other data.
    columns = table.columns(names)
    if set(columns) & set(rows.cells.table_columns):
        raise InputError(f"{names} must be free of noise, so no noise can fall on it")
    return table, columns


def _group_labels(rows: Rows, names: str | None) -> list[str] | None:
    """Give each row's label, from these columns of its table."""
    if not names:
        return None
    table, columns = _set_aside(rows, names)
    cells_by_row = zip(*map(table.texts, columns), strict=True)
    return [", ".join(text.strip() or "(blank)" for text in cells) for cells in cells_by_row]


def _weights(rows: Rows, name: str | None) -> Array | None:
    """Give each row's survey weight, from this column of its table."""
    if not name:
        return None
    table, columns = _set_aside(rows, name)
    weights = table.numbers(columns)
    table.check_stand_ins(columns, weights)
    return weights.squeeze()


def print_rates(rates: Sequence[LearntRate]) -> None:
    """Print the rate of each noise that was learnt: in sentences or, if they are many, in a table."""
    if len(rates) <= _MAX_SENTENCES:
        for rate in rates:
            print(rate.describe())
        return
    rows = []
    for rate in rates:
        value = f"{rate.rate:.1%}" if rate.rate else "can't tell"
        rows.append([rate.column, value, f"{rate.low:.1%} to {rate.high:.1%}"])
    print_table(["column", "changed by noise", "95% interval"], rows)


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
