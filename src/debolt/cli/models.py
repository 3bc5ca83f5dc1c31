"""The commands that start from a model file: denoise-model, sample, score and info."""

from pathlib import Path
from typing import Any

from debolt.cli.denoisers import saved_denoiser, summary
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output, check_rows_output, keeping, write_rows
from debolt.cli.printing import print_json, table_text
from debolt.images.denoiser import PatchDenoiser
from debolt.io import results
from debolt.io.files.archive import format_version
from debolt.io.files.atomic import check_output, replacing
from debolt.io.noise import stored
from debolt.io.noise.labelled import with_names
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.tables import formats
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.denoising.images import PatchJob
from debolt.tasks.model_denoising import BetaChoice, denoise_model


def run_denoise_model(
    path: Path,
    out: Path,
    noise: list[str] | None,
    beta: float | None,
    level: float | None,
    data: str | None,
    samples: int | None,
    options: ModelOptions,
) -> None:
    if sum(given is not None for given in (noise, beta, level, data)) != 1:
        raise InputError("give exactly one of --noise, --beta, --distortion-level and --data")
    denoiser, (prior, parameters) = saved_denoiser(path, DataOptions(""), options), options.named_prior
    model, inputs, clean = denoiser.fit_.row_model(), [path], None
    if prior not in (None, model.name):
        raise InputError(
            f"--covariance, --steps and --device are for a Boltzmann machine, and {path} holds a {model.name}"
        )
    resolved = noise_for_schema(noise, model.schema_)
    inputs += resolved.files
    if resolved.channel is not None:
        progress.note(f"Noise: {with_names(resolved.channel, model.schema_.names).describe()}.")
    if data is not None:
        job = denoiser.read(data, None)
        inputs += job.files
        clean = job.tiles(model) if isinstance(job, PatchJob) else job.rows
        for failure in job.failures:
            progress.note(f"Left out: {failure}")
    check_model_output(out, inputs)
    result = denoise_model(
        model,
        noise,
        beta=beta,
        distortion_level=level,
        data=clean,
        n_samples=samples,
        n_jobs=options.threads,
        **parameters,
    )
    written = Denoiser.around(result if denoiser.model_ is model else PatchDenoiser.around(result))
    with keeping(written):
        written.save(out)
    if level is not None or data is not None:
        print(choice_text(result.beta_choice_))
    print(f"Wrote {out}: {summary(written)}.")


def choice_text(choice: BetaChoice) -> str:
    if choice.noise is None:
        trials = [("short fit", trial) for trial in choice.trials] + [
            ("full fit", own) for own in [choice.chosen] if own
        ]
        rows = [[kind, f"{trial.beta:.4g}", f"{trial.distortion:.4g}"] for kind, trial in trials]
        lines = [table_text(["", "β", "distortion a row"], rows), f"Chose β = {choice.beta:.4g}."]
    else:
        rows = [
            ["the model as it is", f"{choice.likelihood_before:.6g}", f"{choice.frechet_before:.4g}"],
            ["denoised", f"{choice.likelihood_after:.6g}", f"{choice.frechet_after:.4g}"],
        ]
        lines = [
            f"Noise in its samples: {choice.noise.describe()}.",
            table_text(["On rows kept aside", "log-likelihood", "Fréchet distance"], rows),
            f"That noise is about like β = {choice.beta:.4g}."
            if choice.beta
            else "Denoising doesn't surely improve both, so the model is kept as it is.",
        ]
    if choice.talk_level is not None:
        gives = "which no β reaches" if choice.talk_beta is None else f"which gives β = {choice.talk_beta:.4g}"
        rows_used = "the model's samples" if choice.frechet_before is None else "the clean rows"
        level = f"from one-sweep reconstructions of {rows_used}, is D = {choice.talk_level:.4g}"
        lines.append(f"The talk's own level, {level}, {gives}.")
    return "\n".join(lines)


def run_sample(path: Path, out: Path, count: int, options: ModelOptions) -> None:
    denoiser = saved_denoiser(path, DataOptions(""), options)
    model = denoiser.fit_.row_model()
    check_rows_output(out, [path], model.schema_)
    if denoiser.model_ is not model:
        progress.note("This model is of patches, so it draws patches. For whole images, fit with --prior boltzmann.")
    if formats.is_table(out):
        samples = model.sample(count)
    else:
        codes = model.schema_.like_data(model.sample_codes(count))
        samples = results.with_labels(codes, model.schema_).reshape(-1, *model.row_shape_)
    write_rows(out, samples, model.column_names_, from_text=model.schema_.conventions.from_text)
    print(f"Wrote {out}.")


def run_score(path: Path, data: DataOptions, options: ModelOptions, effort: float, as_json: bool) -> None:
    denoiser = saved_denoiser(path, data, options)
    job = denoiser.read(data.data, data.noise or None)
    model = denoiser.fit_.row_model()
    if not data.noise and not model.denoised_ and (model.noise_ or model.needs_noise_):
        progress.note("The rows are scored as clean. If they are noisy, as the model's own were, give --noise.")
    result, unit = (
        job.likelihood(denoiser.fit_, effort),
        "row" if denoiser.model_ is denoiser.fit_.row_model() else "patch",
    )
    mean, low, high = result.mean, *sorted((result.low, result.high))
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
        print(f"Log-likelihood: {mean:.4f} nats a {unit}, exact. log Z = {result.log_partition:.4f}.")
    else:
        kind = "an estimate, not a bound" if result.converged else "NOT CONVERGED"
        print(f"Log-likelihood: {mean:.3f} ± {result.standard_error:.3f} nats a {unit}: {kind}.")
        print(f"Annealing forward and in reverse gave {low:.3f} to {high:.3f}. log Z = {result.log_partition:.3f}.")
    job.report_failures()


def _draw(model: Any, out: Path, path: Path) -> None:
    from debolt.tasks import plots

    check_output(out, [path])
    if not hasattr(model, "components_") or out.suffix.lower() not in plots.SUFFIXES:
        raise InputError(
            f"--plot draws a Boltzmann machine, as {', '.join(plots.SUFFIXES)}. {path} holds a {model.name}."
        )
    with replacing(out) as draft:
        plots.machine_figure(model).savefig(draft, dpi=110)


def run_info(path: Path, plot: Path | None, as_json: bool) -> None:
    denoiser = saved_denoiser(path, DataOptions(""), ModelOptions())
    model, version = denoiser.fit_.row_model(), format_version(path)
    if plot is not None:
        _draw(model, plot, path)
    if as_json:
        shape = {"columns": model.n_features_in_, "row_shape": model.row_shape_, "column_names": model.column_names_}
        noise = {"noise": stored.to_facts(model.noise_), "needs_noise": model.needs_noise_}
        kind = {"format_version": version, "prior": model.name, "patches": denoiser.model_ is not model}
        print_json(kind | {"visible": model.schema_.visible} | model.prior_.describe() | shape | noise)
        return
    own = (
        "error bars that belong to the data, or a custom law, which must be given again"
        if model.needs_noise_
        else "none"
    )
    names = f" ({join_names(model.column_names_)})" if model.column_names_ else ""
    print(f"Model: {summary(denoiser)}")
    print(f"A row: {'×'.join(map(str, model.row_shape_))} values{names}")
    print(f"Columns: {model.schema_.describe()}")
    print(f"Noise: {model.noise_.describe() if model.noise_ else own}")
    print(f"Format version: {version}")
