"""debolt denoise."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.analysis.remaining_error import ErrorRange
from debolt.analysis.shares import estimate
from debolt.cli import picture_files
from debolt.cli.denoisers import new_denoiser, saved_denoiser, summary
from debolt.cli.estimate import print_shares
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_rows_output, stream_rows, write_rows
from debolt.cli.printing import print_json
from debolt.columns import Kind
from debolt.denoiser.estimator import Denoiser, Result
from debolt.errors import InputError
from debolt.estimators.base import OWN_NOISE
from debolt.files import sheets
from debolt.files.atomic import replacing
from debolt.files.counts import write_distribution
from debolt.files.sheet_table import SheetTable
from debolt.sources.source import Source


@dataclass(frozen=True)
class Request:
    out: Path
    model: Path | None
    uncertainty: Path | None
    probabilities: bool
    json: bool

    @property
    def outputs(self) -> list[Path]:
        return [self.out, *([self.uncertainty] if self.uncertainty else [])]


def run(data: DataOptions, options: ModelOptions, request: Request) -> None:
    if request.model and (replace(options, device=None).named_prior[0] or options.patch):
        raise InputError("--model is already fitted, so it takes none of the options that shape a new model")
    if request.uncertainty and request.uncertainty.resolve() == request.out.resolve():
        raise InputError("--uncertainty and -o name the same file")
    denoiser = saved_denoiser(request.model, data, options) if request.model else new_denoiser(data, options)
    source = denoiser.read(data.data, data.noise or OWN_NOISE)
    source.inputs += [request.model] if request.model else []
    if not request.model and source.is_clean:
        raise InputError("there is nothing to remove: the data has no blanks. Say what the noise is with --noise.")
    if source.pictures:
        picture_files.check_outputs(source, request.outputs)
    else:
        _check_outputs(source, request)
    spread = bool(request.uncertainty or request.probabilities)
    result = denoiser.result(source, spread) if request.model else denoiser.fit_result(source, spread)
    progress.note(f"Model: {summary(denoiser)}.")
    _write_result(denoiser, source, result, request)
    _print_result(denoiser, source, result, request)
    source.report_failures()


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
        check_rows_output(path, source.inputs, source.values.shape[1:], bits=True)


def _write_result(denoiser: Denoiser, source: Source, result: Result, request: Request) -> None:
    bits = denoiser.row_model_.columns_.kinds == {Kind.BITS} and not request.probabilities
    if result.distribution is not None:
        with replacing(request.out) as draft:
            write_distribution(draft, result.distribution)
    elif result.batches and request.out.suffix.lower() == ".npy" and not request.uncertainty:
        guesses = (moments.mean > 0.5 if bits else moments.mean for _, moments in result.batches)
        stream_rows(request.out, guesses, source.rows().shape, np.uint8 if bits else np.float64)
    elif request.uncertainty or request.probabilities:
        mean, spread = denoiser.moments(source, result)
        clean = [(own > 0.5).astype(np.uint8) for own in _each(mean)] if bits else mean
        _write(source, request.out, clean, bits, not request.probabilities)
        if request.uncertainty:
            _write(source, request.uncertainty, spread, False, False)
    else:
        _write(source, request.out, denoiser.best_guess(source, result), bits, True)


def _each(values: Any) -> Any:
    """Rows, or pictures."""
    return values if isinstance(values, list) else np.asarray(values)


def _write(source: Source, path: Path, values: Any, bits: bool, denoised: bool) -> None:
    if source.pictures:
        picture_files.write(source, path, values, measurements=not denoised)
    elif isinstance(source.table, SheetTable) and path.suffix.lower() in sheets.SUFFIXES:
        with replacing(path) as draft:
            source.table.write(draft, source.columns, np.asarray(values), bits, denoised)
    else:
        write_rows(path, np.asarray(values), source.names, source.part)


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
    if error is not None:
        print(_in_words(error))
    elif result.contradiction:
        print("The data contradicts the noise, so the error that remains isn't known.")
    if error is not None and any(file.suffix.lower() in (".jpg", ".jpeg") for file in source.pictures):
        print("JPEG's own errors aren't counted, and it smears noise across pixels, so the true error may be higher.")
    if source.table is not None and error is not None:
        what = "means" if error.kind is Kind.REALS else "shares"
        print(f"Clean {what}, from the noisy data. Denoised rows are shrunk, so don't count or correlate them.")
        print_shares(estimate(source.rows(), source.noise, names=source.labels, blank="none"))


def _in_words(error: ErrorRange) -> str:
    what = "remaining error, root mean square" if error.kind is Kind.REALS else "share of wrong bits"
    value = f"{error.value:.4g}" if error.value > 0 else "too small to measure"
    text = f"Estimated {what}: {value} (from {error.low:.4g} to {error.high:.4g}), "
    text += f"against the noise's {error.before:.4g}."
    return text + ("" if error.blanks is None else f" In the blanks, the model expects {error.blanks:.4g}.")
