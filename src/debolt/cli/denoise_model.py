"""debolt denoise-model."""

from dataclasses import dataclass, replace
from pathlib import Path

from debolt.cli.denoisers import new_denoiser, saved_denoiser, summary
from debolt.cli.options import Arguments, DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output, keeping
from debolt.cli.printing import table_text
from debolt.io.noise.labelled import with_names
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import Data
from debolt.priors.estimator import PriorEstimator
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.denoising.images import PatchJob
from debolt.tasks.model_denoising.checks import ACCURACY, GAIN, LIKELIHOOD, ModelCheck
from debolt.tasks.model_denoising.strength import BetaChoice
from debolt.tasks.model_denoising.task import denoise_model, names_samples

_ON_SAMPLES = {
    LIKELIHOOD: "log-likelihood of the old model's, with the noise put back",
    GAIN: "log-likelihood of the new model's",
    ACCURACY: "two-sample accuracy, with the noise put back",
}


@dataclass(frozen=True)
class Strength:
    """The four ways to say how much to remove, as the options of the same names. Exactly one is given."""

    noise: list[str] | None
    beta: float | None
    distortion_level: float | None
    data: str | None


def run(path: Path, out: Path, strength: Strength, samples: int | None, options: ModelOptions, image: bool) -> None:
    """Denoise the model, or the model's samples, in one file. Write the result to another."""
    if sum(value is not None for value in vars(strength).values()) != 1:
        raise InputError("give exactly one of --noise, --beta, --distortion-level and --data")
    if names_samples(path):
        check_model_output(out, [path])
        arguments: Arguments = {"model": path, "data": strength.data, "student": _student(path, options)}
    else:
        arguments = _arguments_for_model(path, out, strength, options, image)

    result = denoise_model(
        noise=strength.noise,
        beta=strength.beta,
        distortion_level=strength.distortion_level,
        n_samples=samples,
        random_state=options.seed,
        n_jobs=options.threads,
        **arguments,
    )
    written = result if isinstance(result, Denoiser) else Denoiser.around(result)
    with keeping(written):
        written.save(out)
    print(report_text(result.check_, getattr(result, "beta_choice_", None)))
    print(f"Wrote {out}: {summary(written)}.")


def report_text(check: ModelCheck, choice: BetaChoice | None) -> str:
    """Lay out the evidence for any β that was chosen, and what was checked."""
    lines = []
    if choice is not None:
        lines += _choice_lines(choice, check.on_clean_rows)
    return "\n".join(lines + _check_lines(check))


def _student(path: Path, options: ModelOptions) -> str | PriorEstimator:
    """Give the prior that the options would ask for in `fit`."""
    return new_denoiser(DataOptions(str(path)), options).prior


def _arguments_for_model(path: Path, out: Path, strength: Strength, options: ModelOptions, image: bool) -> Arguments:
    """Open a model file and any clean rows, and give them with the student's options as `denoise_model` takes them."""
    if options.prior is not None:
        denoiser = saved_denoiser(path, replace(options, device=None))
        parameters: Arguments = {"student": _student(path, options)}
    else:
        denoiser = saved_denoiser(path, options)
        _, parameters = options.named_prior
    model = denoiser.fit_.row_model()
    unsuited = sorted(parameters.keys() - {"student", *model.get_params()})
    if unsuited or ("covariance" in parameters and "n_steps" not in model.get_params()):
        raise InputError(
            "--covariance is for a Boltzmann machine, and --steps and --device for that or a neural prior. "
            f"{path} holds a {model.name}."
        )
    noise = noise_for_schema(strength.noise, model.schema_)
    if noise.channel is not None:
        progress.note(f"Noise: {with_names(noise.channel, model.schema_.names).describe()}.")
    clean, clean_files = _clean_rows(denoiser, strength.data, image)
    check_model_output(out, [path, *noise.files, *clean_files])
    return {"model": denoiser, "data": clean, **parameters}


def _clean_rows(denoiser: Denoiser, data: str | None, image: bool) -> tuple[Data, list[Path]]:
    """Read any clean data as the model's rows, and give the files that it came from."""
    if data is None:
        return None, []
    job = denoiser.read(DataOptions(data, image=image).source, None)
    rows = job.tiles(denoiser.fit_.row_model()) if isinstance(job, PatchJob) else job.rows
    for failure in job.failures:
        progress.note(f"Left out: {failure}")
    return rows, job.files


def _search_lines(choice: BetaChoice) -> list[str]:
    trials = [("short fit", trial) for trial in choice.trials]
    if choice.chosen is not None:
        trials.append(("full fit", choice.chosen))
    rows = [[length, f"{trial.beta:.4g}", f"{trial.distortion:.4g}"] for length, trial in trials]
    return [table_text(["", "β", "distortion a row"], rows), f"Chose β = {choice.beta:.4g}."]


def _choice_lines(choice: BetaChoice, on_clean_rows: bool) -> list[str]:
    if choice.noise is None:
        lines = _search_lines(choice)
    else:
        lines = [f"Noise in its samples: {choice.noise.describe()}."]
        if choice.beta:
            lines.append(f"That noise is about like β = {choice.beta:.4g}.")
    if choice.reconstruction_level is not None:
        outcome = (
            "which no β reaches"
            if choice.reconstruction_beta is None
            else f"which gives β = {choice.reconstruction_beta:.4g}"
        )
        rows = "the clean rows" if on_clean_rows else "the model's samples"
        level = f"from one-sweep reconstructions of {rows}, is D = {choice.reconstruction_level:.4g}"
        lines.append(f"Li and Chen's own level, {level}, {outcome}.")
    return lines


def _check_lines(check: ModelCheck) -> list[str]:
    rows = []
    for name, measure in check.measures.items():
        label = name if check.on_clean_rows else _ON_SAMPLES[name]
        rows.append([label, f"{measure.before:.5g}", f"{measure.after:.5g}", f"{measure.margin:.2g}"])
    source = "rows" if check.on_clean_rows else "samples"
    header = [f"On {source} kept aside ({check.n_rows:,})", "before", "after", "within chance"]
    lines = [table_text(header, rows)]
    if check.has_stand_in and LIKELIHOOD in check.measures:
        lines.append("A log-likelihood before is that of a mixture fitted to the samples as they are.")
    if any(measure.has_bound for measure in check.measures.values()):
        lines.append("A neural prior's log-likelihoods are lower bounds.")
    if check.teacher_error:
        lines.append(f"Allowed for the model's own error, which is about {check.teacher_error:.0%} of the noise.")
    if not check.on_clean_rows:
        lines.append(
            "Only clean rows can show that the new model is better: `debolt score` it on some, or give --data."
        )
    if check.is_kept:
        lines.append("Denoising doesn't surely improve it, so the model is kept as it is.")
    return lines
