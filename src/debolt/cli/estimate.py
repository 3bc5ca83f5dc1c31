"""debolt estimate."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from debolt.analysis.shares import Share, estimate
from debolt.cli.options import DataOptions, listed, split_name
from debolt.cli.printing import print_json, print_table
from debolt.cli.reading import read_source
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.estimators.rows import read_rows
from debolt.files import sheets


def run(data: DataOptions, parity: bool, crosstab: bool, as_json: bool) -> None:
    named = split_name(data.data)[0].suffix.lower() in sheets.SUFFIXES
    source = read_source(data if named else replace(data, columns=None))
    noise: Any = source.noise
    values, names = read_rows(source.values if source.counts else source.rows()).values, source.labels
    if not named:
        first = 0 if source.counts else 1  # Classical bits count from 0.
        columns = (
            np.arange(values.shape[1])
            if data.columns is None
            else np.array(listed(data.columns, int, "--columns")) - first
        )
        if columns.min() < 0 or columns.max() >= values.shape[1] or len(set(columns)) < len(columns):
            raise InputError(f"--columns takes different numbers from {first} to {values.shape[1] - 1 + first}")
        noise, values = noise.reordered(columns, values.shape[1]), values[:, columns]
        names = [str(column + first) for column in columns]
    shares = estimate(
        values,
        noise,
        by=_groups(source, data.by),
        parity=parity,
        crosstab=crosstab,
        names=names,
        sample_weight=source.weights,
    )
    if as_json:
        print_json({"estimates": [asdict(share) for share in shares]})
    else:
        print_shares(shares)
    source.report_failures()


def print_shares(shares: list[Share]) -> None:
    grouped = any(share.group is not None for share in shares)
    print_table(
        ["name", *["group"] * grouped, "value", "standard error", "95% interval", "rows"],
        [
            [
                s.name,
                *[s.group] * grouped,
                _to_its_error(s.value, s),
                f"{s.standard_error:.2g}",
                f"{_to_its_error(s.low, s)} to {_to_its_error(s.high, s)}",
                s.rows,
            ]
            for s in shares
        ],
    )


def _to_its_error(value: float, share: Share) -> str:
    """With enough digits to show a tenth of the standard error."""
    extra = np.log10(abs(value) / share.standard_error) if value and share.standard_error > 0 else 2
    return f"{value:.{int(np.clip(np.nan_to_num(extra) + 2.5, 2, 15))}g}"


def _groups(source: Source, by: str | None) -> list[str] | None:
    if by is None or source.table is None:
        return None
    columns = source.table.columns(by)
    if set(columns) & set(source.columns):
        raise InputError("a column can't be both noisy and a --by column, which must be free of noise")
    labels = zip(*(source.table.texts(column) for column in columns), strict=True)
    return [", ".join(text.strip() or "(blank)" for text in row) for row in labels]
