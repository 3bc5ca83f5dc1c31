"""The commands that start from a model file: denoise-model, sample, score and info."""

from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.analysis.model_denoising import BetaChoice, denoise_model
from debolt.cli.choices import estimator_options, open_model, summary
from debolt.cli.noise import parse_noise
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output, check_rows_output, write_rows
from debolt.cli.printing import print_json, table_text
from debolt.cli.reading import read_source
from debolt.cli.source import Source
from debolt.errors import InputError
from debolt.estimators.storage import stored_channel
from debolt.files.archive import FORMAT_VERSION
from debolt.pictures.denoiser import PatchDenoiser, check_pictures
from debolt.pictures.patches import as_pictures, windows


def run_denoise_model(
    path: Path,
    out: Path,
    noise: str | None,
    beta: float | None,
    level: float | None,
    data: str | None,
    samples: int | None,
    options: ModelOptions,
) -> None:
    if sum(given is not None for given in (noise, beta, level, data)) != 1:
        raise InputError("give exactly one of --noise, --beta, --distortion-level and --data")
    saved, model = open_model(path, options)
    kind, parameters = estimator_options(options)
    if kind not in (None, model.prior_.kind):
        raise InputError(
            f"--covariance, --steps and --device are for a Boltzmann machine, and {path} holds a {model.prior_.kind}"
        )
    inputs, channel, clean = [path], None, None
    if noise is not None:
        spec = parse_noise(noise)
        if spec.auto:
            raise InputError("gaussian:auto measures data, not a model: give a level, or let --data choose β")
        channel = spec.channel((1, *model.row_shape_), model.column_names_)
        inputs += spec.inputs
        progress.note(f"Noise: {channel.describe()}.")
    if data is not None:
        source = read_source(DataOptions(data), model)
        inputs, clean = inputs + source.inputs, _model_rows(saved, source)
        for failure in source.failures:
            progress.note(f"Left out: {failure}")
    check_model_output(out, inputs)
    result = denoise_model(
        model, channel, beta=beta, distortion_level=level, data=clean, n_samples=samples, **parameters
    )
    written = result if saved is model else PatchDenoiser.around(result)
    written.save(out)
    if level is not None or data is not None:
        print(choice_text(result.beta_choice_))
    print(f"Wrote {out}: {summary(written)}.")


def choice_text(choice: BetaChoice) -> str:
    assert choice.chosen is not None
    trials = [("short fit", trial) for trial in choice.trials] + [("full fit", choice.chosen)]
    rows = [[kind, f"{t.beta:.4g}", f"{t.distortion:.4g}", f"{t.frechet or 0:.4g}"] for kind, t in trials]
    width = 3 if choice.frechet_before is None else 4
    if choice.frechet_before is not None:
        rows.insert(0, ["the model as it is", "", "", f"{choice.frechet_before:.4g}"])
    lines = [table_text(["", "β", "distortion a row", "Fréchet distance"][:width], [row[:width] for row in rows])]
    lines.append(
        "No β helps, so the model is kept as it is." if choice.beta is None else f"Chose β = {choice.beta:.4g}."
    )
    if choice.talk_level is not None:
        gives = "which no β reaches" if choice.talk_beta is None else f"which gives β = {choice.talk_beta:.4g}"
        rows_used = "the model's samples" if choice.frechet_before is None else "the clean rows"
        level = f"from one-sweep reconstructions of {rows_used}, is D = {choice.talk_level:.4g}"
        lines.append(f"The talk's own level, {level}, {gives}.")
    return "\n".join(lines)


def run_sample(path: Path, out: Path, count: int, options: ModelOptions) -> None:
    saved, model = open_model(path, options)
    check_rows_output(out, [path], model.row_shape_, model.prior_.binary)
    if saved is not model:
        progress.note("This model is of patches, so it draws patches. For whole pictures, fit with --prior boltzmann.")
    write_rows(out, model.sample(count), model.column_names_)
    print(f"Wrote {out}.")


def run_score(path: Path, data: DataOptions, options: ModelOptions, effort: float, as_json: bool) -> None:
    saved, model = open_model(path, options)
    source = read_source(data, model)
    rows = source.values if source.counts else _model_rows(saved, source)
    result = model.likelihood(rows, source.noise, effort=effort)
    mean, shift = result.mean, 0.0
    if source.counts:
        shift = float(np.average(result.rows, weights=source.counts.shots)) - mean
    mean, low, high = mean + shift, *sorted((result.low + shift, result.high + shift))
    if not result.converged:
        progress.note("Warning: annealing hasn't converged, so this estimate can't be trusted. Raise --effort.")
    if as_json:
        kind = "exact" if result.exact else "estimate" if result.converged else "unconverged estimate"
        figures = {
            "log_likelihood": mean,
            "standard_error": result.standard_error,
            "log_partition": result.log_partition,
        }
        print_json(
            figures | {"exact": result.exact, "converged": result.converged, "kind": kind, "low": low, "high": high}
        )
    elif result.exact:
        print(f"Log-likelihood: {mean:.4f} nats a {_unit(saved)}, exact. log Z = {result.log_partition:.4f}.")
    else:
        kind = "an estimate, not a bound" if result.converged else "NOT CONVERGED"
        print(f"Log-likelihood: {mean:.3f} ± {result.standard_error:.3f} nats a {_unit(saved)}: {kind}.")
        print(f"Annealing forward and in reverse gave {low:.3f} to {high:.3f}. log Z = {result.log_partition:.3f}.")
    source.report_failures()


def run_info(path: Path, as_json: bool) -> None:
    saved, model = open_model(path, ModelOptions())
    if as_json:
        shape = {"columns": model.n_features_in_, "row_shape": model.row_shape_, "column_names": model.column_names_}
        noise = {"noise": stored_channel(model.noise_), "needs_noise": model.needs_noise_}
        kind = {"format_version": FORMAT_VERSION, "prior": model.prior_.kind, "patches": saved is not model}
        print_json(kind | model.prior_.describe() | shape | noise)
        return
    own = "error bars that belong to the data, and must be given again" if model.needs_noise_ else "none"
    print(f"Model: {summary(saved)}")
    print(
        f"A row: {'×'.join(map(str, model.row_shape_))} values"
        + (f" ({', '.join(model.column_names_)})" if model.column_names_ else "")
    )
    print(f"Noise: {model.noise_.describe() if model.noise_ else own}")
    print(f"Format version: {FORMAT_VERSION}")


def _unit(saved: Any) -> str:
    return "patch" if isinstance(saved, PatchDenoiser) else "row"


def _model_rows(saved: Any, source: Source) -> Any:
    """For a model of patches, the patches that tile each picture."""
    if not isinstance(saved, PatchDenoiser):
        return source.rows()
    side, _, channels = saved.model_.row_shape_
    pictures = as_pictures(source.usable_pictures(side, channels))
    check_pictures(pictures, side, channels)
    return np.concatenate(
        [windows(picture, side)[::side, ::side].reshape(-1, side, side, channels) for picture in pictures]
    )
