"""debolt denoise."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from debolt.cli import image_outputs
from debolt.cli.denoisers import new_denoiser, saved_denoiser, summary
from debolt.cli.estimate import print_shares
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_rows_output, keeping, stream_rows, write_rows
from debolt.cli.printing import print_json
from debolt.core.kinds import ColumnKinds, Kind
from debolt.core.schema import Schema
from debolt.io.files import numpy_files
from debolt.io.files.atomic import check_output, replacing
from debolt.io.files.counts import circuit_names, write_distribution, write_distributions
from debolt.io.files.names import split_name
from debolt.io.rows import Rows
from debolt.io.sources.source import Source
from debolt.io.tables import fasta, formats
from debolt.io.tables.base import DRAW
from debolt.io.tables.fasta import FastaTable
from debolt.priors.estimator import MODEL_NOISE
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.selection.remaining_error import ErrorRange
from debolt.tasks.denoiser import Denoiser, Result
from debolt.tasks.shares import estimate

_MOST_SHARES = 30
_MOST_SUMMARISED = 10**6  # cells


@dataclass(frozen=True)
class Request:
    out: Path
    model: Path | None
    uncertainty: Path | None
    probabilities: bool
    json: bool
    draws: int | None = None

    @property
    def outputs(self) -> list[Path]:
        return [self.out, *([self.uncertainty] if self.uncertainty else [])]


def run(data: DataOptions, options: ModelOptions, request: Request) -> None:
    if request.model and (replace(options, device=None).named_prior[0] or options.patch):
        raise InputError("--model is already fitted, so it takes none of the options that shape a new model")
    if request.uncertainty and request.uncertainty.resolve() == request.out.resolve():
        raise InputError("--uncertainty and -o name the same file")
    if request.draws and (request.uncertainty or request.probabilities):
        raise InputError("--draws shows the doubt itself, so it takes neither --uncertainty nor --probabilities")
    path, part = split_name(data.data)
    if path.suffix.lower() == ".json" and part is None and len(circuit_names(path)) > 1:
        _run_circuits(path, data, options, request)
        return
    denoiser, source = _prepared(data, options, request)
    spread = bool(request.uncertainty or request.probabilities)
    result = denoiser.result(source, spread) if request.model else denoiser.fit_result(source, spread)
    progress.note(f"Model: {summary(denoiser)}.")
    with keeping(None if request.model or result.images else denoiser):
        _write_result(denoiser, source, result, request)
    _print_result(denoiser, source, result, request)
    source.report_failures()


def _run_circuits(path: Path, data: DataOptions, options: ModelOptions, request: Request) -> None:
    """Correct each circuit's counts separately, and write the distributions to one file."""
    jobs = {name: _prepared(replace(data, data=f"{path}:{name}"), options, request) for name in circuit_names(path)}
    distributions = {}
    reports = []
    for name, (denoiser, source) in jobs.items():
        result = denoiser.result(source) if request.model else denoiser.fit_result(source)
        assert result.distribution is not None
        distributions[name] = result.distribution
        reports.append({"circuit": name, "prior": denoiser.prior_name_, "noise_fits": not result.contradiction})
        progress.note(f"Model of circuit {name}: {summary(denoiser)}.")
        if result.contradiction:
            progress.note(f"Warning: circuit {name} contradicts the noise: {result.contradiction}.")
    with replacing(request.out) as draft:
        write_distributions(draft, distributions)
    if request.json:
        print_json({"circuits": reports})
    else:
        print(f"Wrote {request.out}.")


def _prepared(data: DataOptions, options: ModelOptions, request: Request) -> tuple[Denoiser, Source]:
    """Read the data, and refuse what can't be done or written."""
    denoiser = saved_denoiser(request.model, data, options) if request.model else new_denoiser(data, options)
    source = denoiser.read(data.data, data.noise or MODEL_NOISE)
    source.inputs += [request.model] if request.model else []
    if not request.model and source.is_clean:
        example = ", as in flip:0.02" * bool(source.images)
        raise InputError(
            "there is nothing to remove: no column that is modelled has a missing value. "
            f"Say what the noise is with --noise{example}."
        )
    if source.images:
        image_outputs.check_outputs(source, request.outputs)
    else:
        _check_outputs(source, request)
    return denoiser, source


def _check_outputs(source: Source, request: Request) -> None:
    if source.counts is not None and (
        request.out.suffix.lower() != ".json" or request.uncertainty or request.probabilities
    ):
        raise InputError("counts give a corrected distribution: write it to a .json file, with no other output")
    for path in request.outputs:
        if source.counts is None and path.suffix.lower() == ".json":
            raise InputError(
                f"{path} would hold counts, and denoised rows are too shrunk to count: use `debolt estimate`"
            )
        if isinstance(source.table, FastaTable) and path == request.out:
            source.table.check_output(path)
        if isinstance(source.table, FastaTable) and fasta.is_alignment(path) and path == request.out:
            check_output(path, source.inputs)
            continue
        if source.table is not None and _keeps_table(source, path):
            check_output(path, source.inputs)
            formats.check_writable(path, source.table, source.columns, request.draws)
            continue
        texts = {at: ["text"] for at, own in enumerate(getattr(source.values, "dtypes", ())) if own.kind == "O"}
        shape = source.values.shape[1:]
        check_rows_output(path, source.inputs, Schema(shape, ColumnKinds.all_binary(int(np.prod(shape))), None, texts))
    if request.draws and (source.counts is not None or DRAW in getattr(source.table, "names", ())):
        raise InputError(f"--draws is for rows, which it numbers in a new column named {DRAW}")


def _write_result(denoiser: Denoiser, source: Source, result: Result, request: Request) -> None:
    columns, bits = result.rows and result.rows.columns, denoiser.bits_of(source) if source.columns else {}
    kinds = columns.kinds.present if columns else {own.kind for own in result.images or ()}
    binary = kinds == {Kind.BINARY} and not request.probabilities
    if request.probabilities and Kind.BINARY not in kinds:
        raise InputError("--probabilities is for bits, and the data has none: use --uncertainty")
    if result.distribution is not None:
        with replacing(request.out) as draft:
            write_distribution(draft, result.distribution)
    elif request.draws:
        _write_draws(source, request.out, denoiser.drawn(source, request.draws), bits)
    elif (
        result.rows
        and columns
        and request.out.suffix.lower() == ".npy"
        and not request.uncertainty
        and not source.transposed
        and not columns.categories
        and not request.probabilities
    ):
        rows = result.rows
        guesses = (rows.guessed(own, columns.kinds, part) for part, own in result.batches or ())
        dtype = (
            np.uint8
            if binary and columns.empty is None
            else np.float32
            if source.values.dtype == np.float32
            else np.float64
        )
        stream_rows(request.out, guesses, source.rows().shape, dtype)
    else:
        result = replace(result, batches=[*result.batches]) if result.batches and request.uncertainty else result
        mean, spread = denoiser.moments(result) if request.uncertainty or request.probabilities else (None, None)
        if request.probabilities:
            _write(source, request.out, mean, {}, False)
        else:
            _write(source, request.out, denoiser.best_guess(result), bits, True)
        if request.uncertainty:
            _write(source, request.uncertainty, spread, {}, False, spreads=True)


def _write(
    source: Source, path: Path, values: Any, bits: dict[int, Any], denoised: bool, spreads: bool = False
) -> None:
    """Beside `spreads`, a table's other numbers are left out, so that none is taken for one."""
    table = source.table
    if source.images:
        image_outputs.write(source, path, values, measurements=not denoised)
    elif table is not None and _keeps_table(source, path):
        edits = table.edits(source.columns, values, bits, denoised, formats.is_for_people(path))
        formats.write(path, table, edits | (table.emptied(source.columns) if spreads else {}), alone=spreads)
    elif isinstance(table, FastaTable) and fasta.is_alignment(path):
        with replacing(path) as draft:
            table.write_tables(draft, source.columns, [values])
    else:
        rows = np.asarray(values) if isinstance(values, list) else values
        _write_array(source, path, rows.T if source.transposed else rows, source.names, whole_archive=not spreads)


def _write_array(source: Source, path: Path, rows: Any, names: list[str] | None, whole_archive: bool) -> None:
    """With `whole_archive`, one .npz that is made from another has all that one's other arrays too."""
    if whole_archive and numpy_files.is_archive(source.path) and numpy_files.is_archive(path):
        with replacing(path) as draft:
            numpy_files.replace_array(draft, np.asarray(rows), source.path, source.part)
    else:
        write_rows(path, rows, names, source.part)


def _keeps_table(source: Source, path: Path) -> bool:
    table = source.table
    return table is not None and not isinstance(table, FastaTable) and (formats.is_table(path) or table.writes(path))


def _write_draws(source: Source, path: Path, tables: Iterable[Any], bits: dict[int, Any]) -> None:
    """Arrays get a first axis that counts the draws."""
    if (table := source.table) is not None and _keeps_table(source, path):
        for_people = formats.is_for_people(path)
        formats.write_draws(path, table, (table.edits(source.columns, own, bits, True, for_people) for own in tables))
    elif isinstance(table, FastaTable) and fasta.is_alignment(path):
        with replacing(path) as draft:
            table.write_tables(draft, source.columns, [*tables])
    elif formats.is_table(path):
        flat = [np.reshape(own, (len(own), -1)) for own in tables]
        rows = np.vstack([np.column_stack([own, np.full(len(own), at)]) for at, own in enumerate(flat, 1)])
        write_rows(path, rows, [*map(str, range(1, rows.shape[1])), DRAW])
    else:
        _write_array(source, path, np.stack([*tables]), None, whole_archive=True)


def _print_result(denoiser: Denoiser, source: Source, result: Result, request: Request) -> None:
    error = result.remaining_error
    if result.contradiction:
        progress.note(f"Warning: the data contradicts the noise: {result.contradiction}. The result may be wrong.")
    if request.json:
        facts = {"prior": denoiser.prior_name_, "runner_up": denoiser.choice_.runner_up}
        figures = error and {name: value for name, value in asdict(error).items() if name != "kind"}
        print_json(facts | {"noise_fits": not result.contradiction, "remaining_error": figures})
        return
    print(f"Wrote {' and '.join(map(str, request.outputs))}.")
    if source.table is not None and result.rows and (blanks := _count_blanks(result.rows)):
        print(f"Filled {blanks:,} blank{'s' * (blanks > 1)}.")
    if error is not None:
        print(_in_words(error))
    elif result.contradiction:
        print("The data contradicts the noise, so the error that remains isn't known.")
    elif result.images and (source.noise or {*denoiser.model_.found_} - {"", "none"}):
        print("Under this noise, the error that remains can't be estimated well enough to give a figure.")
    told = source.noise is not None and source.noise.level > 0
    if error is not None and told and any(file.suffix.lower() in (".jpg", ".jpeg") for file in source.images):
        print("JPEG's own errors aren't counted, and it smears noise across pixels, so the true error may be higher.")
    if source.table is not None and error is not None and source.values.size > _MOST_SUMMARISED:
        print("Denoised rows are shrunk, so don't count or correlate them: use `debolt estimate`.")
    elif source.table is not None and error is not None:
        with suppress(InputError):  # Some noises can't be inverted.
            shares = estimate(source.rows(), source.noise, names=source.labels, blank="none", kind=source.visible)
            what = "means" if error.kind is Kind.CONTINUOUS else "shares"
            print(f"Clean {what}, from the noisy data. Denoised rows are shrunk, so don't count or correlate them.")
            print_shares(shares[:_MOST_SHARES])
            if len(shares) > _MOST_SHARES:
                print(f"`debolt estimate` gives the other {len(shares) - _MOST_SHARES:,}.")


def _count_blanks(rows: Rows) -> int:
    filled = rows.values != rows.values
    if rows.unseen is not None:
        filled &= ~rows.unseen
    if rows.columns is not None and rows.columns.empty is not None:
        filled &= ~rows.columns.empty
    return int(filled.sum())


def _in_words(error: ErrorRange) -> str:
    what = "remaining error, root mean square" if error.kind is Kind.CONTINUOUS else "share that is wrong"
    value = f"{error.value:.4g}" if error.value > 0 else "too small to measure"
    text = f"Estimated {what}: {value} (from {error.low:.4g} to {error.high:.4g}), "
    text += f"against the noise's {error.before:.4g}."
    return text + ("" if error.blanks is None else f" In the blanks, the model expects {error.blanks:.4g}.")
