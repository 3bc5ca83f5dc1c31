"""debolt estimate."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from debolt.cli.options import DataOptions, listed
from debolt.cli.printing import print_json, print_table
from debolt.core.schema import join_names
from debolt.io.files.names import split_name
from debolt.io.sources.reading import Instructions, numbered_columns, read_source
from debolt.io.tables import fasta, formats
from debolt.runtime import progress
from debolt.tasks.shares import Share, estimate


@dataclass(frozen=True)
class Question:
    by: str | None
    on: str | None
    weights: str | None
    parity: bool
    crosstab: bool


def run(data: DataOptions, question: Question, as_json: bool) -> None:
    others = [names for names in (question.by, question.on, question.weights) if names]
    path, told = split_name(data.data)[0], Instructions(**data.told, by=others)
    if formats.is_table(path) or fasta.is_alignment(path):
        source = read_source(data.data, replace(told, informed=False))
    else:
        source = read_source(data.data, replace(told, columns=None))
        source = numbered_columns(source, None if data.columns is None else listed(data.columns, int, "--columns"))
    shares = estimate(
        source.rows(),
        source.noise,
        by=source.groups(question.by),
        on=source.others(question.on) if question.on else None,
        parity=question.parity,
        crosstab=question.crosstab,
        kind=source.visible,
        names=source.labels,
        sample_weight=source.others(question.weights).squeeze(axis=1) if question.weights else None,
        repeats=source.weights,
        blank="none",
    )
    if against := [share.name for share in shares if not share.noise_fits]:
        progress.note(
            f"Warning: the data contradicts the noise. No clean values could give what is seen of {join_names(against)}."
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
    digits = int(np.clip(np.nan_to_num(extra) + 2.5, 2, 15))
    return f"{float(f'{value:.{digits}g}'):.15g}"
