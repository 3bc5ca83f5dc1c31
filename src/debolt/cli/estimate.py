"""debolt estimate."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from debolt import progress
from debolt.analysis.shares import Share, estimate
from debolt.cli.options import DataOptions, listed
from debolt.cli.printing import print_json, print_table
from debolt.columns import in_brief
from debolt.files import fasta, sheets
from debolt.files.names import split_name
from debolt.sources.reading import Instructions, numbered_columns, read_source


def run(data: DataOptions, by: str | None, parity: bool, crosstab: bool, as_json: bool) -> None:
    if split_name(data.data)[0].suffix.lower() in (*sheets.SUFFIXES, *fasta.SUFFIXES):
        source = read_source(data.data, Instructions(**data.told, by=by, informed=False))
    else:
        source = read_source(data.data, replace(Instructions(**data.told, by=by), columns=None))
        source = numbered_columns(source, None if data.columns is None else listed(data.columns, int, "--columns"))
    questions: dict[str, Any] = {"by": source.groups(by), "parity": parity, "crosstab": crosstab}
    shares = estimate(
        source.rows(),
        source.noise,
        kind=source.visible,
        names=source.labels,
        sample_weight=source.weights,
        blank="none",
        **questions,
    )
    if against := [share.name for share in shares if not share.noise_fits]:
        progress.note(
            f"Warning: the data contradicts the noise. No clean values could give what is seen of {in_brief(against)}."
        )
    if as_json:
        print_json({"estimates": [asdict(share) for share in shares], "noise_fits": not against})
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
                f"{_to_its_error(s.low, s)} to {_to_its_error(s.high, s)}" if s.noise_fits else "contradicts the noise",
                s.rows,
            ]
            for s in shares
        ],
    )


def _to_its_error(value: float, share: Share) -> str:
    """With enough digits to show a tenth of the standard error."""
    extra = np.log10(abs(value) / share.standard_error) if value and share.standard_error > 0 else 2
    return f"{value:.{int(np.clip(np.nan_to_num(extra) + 2.5, 2, 15))}g}"
