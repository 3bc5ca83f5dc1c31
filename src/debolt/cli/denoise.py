"""debolt denoise."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.analysis.readout import corrected_distribution
from debolt.analysis.remaining_error import RemainingError, remaining_error, self_taught_error
from debolt.analysis.shares import estimate
from debolt.channels import Flip, Gaussian
from debolt.channels.base import scan
from debolt.cli import picture_files
from debolt.cli.choices import estimator_options, new_estimator, note_model, open_model
from debolt.cli.estimate import print_shares
from debolt.cli.fit import fit_rows
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_rows_output, stream_rows, write_rows
from debolt.cli.reading import read_source
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.estimators.rows import read_rows
from debolt.files import sheets
from debolt.files.atomic import replacing
from debolt.files.counts import write_distribution
from debolt.pictures.denoiser import PatchDenoiser


@dataclass(frozen=True)
class Request:
    out: Path
    model: Path | None
    uncertainty: Path | None
    probabilities: bool

    @property
    def outputs(self) -> list[Path]:
        return [self.out, *([self.uncertainty] if self.uncertainty else [])]


def run(data: DataOptions, options: ModelOptions, request: Request) -> None:
    model, source = _model_and_source(data, options, request)
    if request.uncertainty and request.uncertainty.resolve() == request.out.resolve():
        raise InputError("--uncertainty and -o name the same file")
    if source.pictures:
        picture_files.check_outputs(source, request.outputs)
    else:
        _check_outputs(source, request)
    if model is None:
        model = new_estimator(source, options)
    error = None
    if isinstance(model, PatchDenoiser):
        error = _by_patches(model, source, request)
    else:
        if request.model is None:
            fit_rows(model, source)
            note_model(model)
        if source.counts:
            _counts(model, source, request)
        else:
            error = _by_rows(model, source, request)
    print(f"Wrote {' and '.join(map(str, request.outputs))}.")
    if error is not None:
        print(_in_words(error, source))
    if source.table is not None and isinstance(source.noise, Flip | Gaussian):
        what = "shares" if source.noise.binary else "means"
        print(f"Clean {what}, from the noisy data. Denoised rows are shrunk, so don't count or correlate them.")
        print_shares(estimate(source.values, source.noise, names=source.labels))
    source.report_failures()


def _model_and_source(data: DataOptions, options: ModelOptions, request: Request) -> tuple[Any, Source]:
    if request.model is None:
        source = read_source(data)
        if source.noise is None and not any(
            np.isnan(block).any() for _, block in scan(read_rows(source.rows()).values)
        ):
            raise InputError("there is nothing to remove: the data has no blanks. Say what the noise is with --noise.")
        return None, source
    if estimator_options(replace(options, device=None))[0] or options.patch:
        raise InputError("--model is already fitted, so it takes none of the options that shape a new model")
    model, inner = open_model(request.model, options)
    source = read_source(data, inner)
    source.inputs.append(request.model)
    if source.noise is None:
        if inner.needs_noise_:
            raise InputError(
                "this model was fitted with error bars that belong to the data: give these rows' own with --noise"
            )
        source.noise = inner.noise_
        progress.note(f"Noise, as the model remembers it: {inner.noise_.describe() if inner.noise_ else 'none'}.")
    return model, source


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


def _by_rows(model: Any, source: Source, request: Request) -> RemainingError | None:
    rows = source.rows()
    bits = model.prior_.binary and not request.probabilities
    if request.out.suffix.lower() == ".npy" and not request.uncertainty:
        means = (moments.mean for _, moments in model.posterior_batches(rows, source.noise))
        guesses = (mean > 0.5 if bits else mean for mean in means)
        stream_rows(request.out, guesses, rows.shape, np.uint8 if bits else np.float64)
    elif request.uncertainty or request.probabilities:
        mean, spread = model.posterior(rows, source.noise)
        _write(source, request, (mean > 0.5).astype(np.uint8) if bits else mean, spread, bits)
    else:
        _write(source, request, model.denoise(rows, source.noise), None, bits)
    measure = remaining_error if request.model else self_taught_error
    return source.noise and measure(model, read_rows(rows).values, source.noise)


def _by_patches(model: PatchDenoiser, source: Source, request: Request) -> RemainingError | None:
    pictures = source.usable_pictures(model.patch, model.model_.row_shape_[2] if request.model else None)
    results = model.posterior(pictures, source.noise) if request.model else model.fit_posterior(pictures)
    if request.model is None:
        note_model(model)
    bits = model.model_.prior_.binary and not request.probabilities
    guesses = [(result.mean > 0.5).astype(np.uint8) if bits else result.mean for result in results]
    _write(
        source,
        request,
        guesses,
        [np.sqrt(result.variance) for result in results] if request.uncertainty else None,
        bits,
    )
    return model.remaining_error_


def _write(source: Source, request: Request, clean: Any, spread: Any, bits: bool) -> None:
    for path, values, as_bits in ((request.out, clean, bits), (request.uncertainty, spread, False)):
        if path is None:
            continue
        denoised = path == request.out and not request.probabilities
        if source.pictures:
            picture_files.write(source, path, values, measurements=not denoised)
        elif source.table is not None and path.suffix.lower() in sheets.SUFFIXES:
            with replacing(path) as draft:
                source.table.write(draft, source.columns, values, as_bits, denoised)
        else:
            write_rows(path, np.asarray(values), source.names, source.part)


def _counts(model: Any, source: Source, request: Request) -> None:
    assert source.counts is not None
    counts = source.counts
    result = corrected_distribution(model, counts.strings, counts.shots, source.noise, own=request.model is None)
    with replacing(request.out) as draft:
        write_distribution(draft, result.strings, result.probabilities, counts.registers)


def _in_words(error: RemainingError, source: Source) -> str:
    if source.level is not None:
        error = replace(error, level_doubt=2 * source.level.sigma * source.level.doubt)
    if not np.isfinite(error.high):
        return "There is too little data to estimate the error that remains."
    what, power = ("share of wrong bits", 1.0) if error.binary else ("remaining error, root mean square", 0.5)
    figures = error.value, error.low, error.high, error.before
    middle, low, high, before = (f"{max(figure, 0) ** power:.{3 if error.binary else 4}g}" for figure in figures)
    estimate = f"{middle} (from {low} to {high})" if error.value > 0 else f"too small to measure (from 0 to {high})"
    text = f"Estimated {what}: {estimate}, down from {before}."
    if any(file.suffix.lower() in (".jpg", ".jpeg") for file in source.pictures):
        text += (
            "\nJPEG's own errors aren't counted, and it smears noise across pixels, so the true error may be higher."
        )
    return text
