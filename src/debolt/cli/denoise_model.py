"""debolt denoise-model."""

from dataclasses import dataclass
from pathlib import Path

from debolt.cli.denoisers import saved_denoiser, summary
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output, keeping
from debolt.cli.printing import table_text
from debolt.images.denoiser import PatchDenoiser
from debolt.io.noise.labelled import with_names
from debolt.io.noise.resolution import noise_for_schema
from debolt.io.options import Data
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.denoising.images import PatchJob
from debolt.tasks.model_denoising.beta_choice import BetaChoice
from debolt.tasks.model_denoising.task import denoise_model


@dataclass(frozen=True)
class Strength:
    """The four ways to say how much to remove, as the options of the same names. Exactly one is given."""

    noise: list[str] | None
    beta: float | None
    distortion_level: float | None
    data: str | None


def run(path: Path, out: Path, strength: Strength, samples: int | None, options: ModelOptions, image: bool) -> None:
    """Denoise the model in one file, and write the result to another."""
    if sum(value is not None for value in vars(strength).values()) != 1:
        raise InputError("give exactly one of --noise, --beta, --distortion-level and --data")
    denoiser = saved_denoiser(path, options)
    model = denoiser.fit_.row_model()
    _, parameters = options.named_prior
    if parameters and "n_steps" not in model.get_params():
        raise InputError(
            f"--covariance, --steps and --device are for a Boltzmann machine, and {path} holds a {model.name}"
        )
    noise = noise_for_schema(strength.noise, model.schema_)
    if noise.channel is not None:
        progress.note(f"Noise: {with_names(noise.channel, model.schema_.names).describe()}.")
    clean, clean_files = _clean_rows(denoiser, strength.data, image)
    check_model_output(out, [path, *noise.files, *clean_files])

    result = denoise_model(
        model,
        strength.noise,
        beta=strength.beta,
        distortion_level=strength.distortion_level,
        data=clean,
        n_samples=samples,
        n_jobs=options.threads,
        **parameters,
    )
    written = Denoiser.around(PatchDenoiser.around(result) if denoiser.fit_.is_of_patches else result)
    with keeping(written):
        written.save(out)
    if strength.distortion_level is not None or strength.data is not None:
        print(choice_text(result.beta_choice_))
    print(f"Wrote {out}: {summary(written)}.")


def choice_text(choice: BetaChoice) -> str:
    """Lay out the evidence for a β."""
    lines = _search_lines(choice) if choice.noise is None else _comparison_lines(choice, choice.noise.describe())
    if choice.talk_level is not None:
        outcome = "which no β reaches" if choice.talk_beta is None else f"which gives β = {choice.talk_beta:.4g}"
        rows = "the model's samples" if choice.frechet_before is None else "the clean rows"
        level = f"from one-sweep reconstructions of {rows}, is D = {choice.talk_level:.4g}"
        lines.append(f"Li and Chen's own level, {level}, {outcome}.")
    return "\n".join(lines)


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


def _comparison_lines(choice: BetaChoice, noise: str) -> list[str]:
    rows = [
        ["the model as it is", f"{choice.likelihood_before:.6g}", f"{choice.frechet_before:.4g}"],
        ["denoised", f"{choice.likelihood_after:.6g}", f"{choice.frechet_after:.4g}"],
    ]
    verdict = "Denoising doesn't surely improve both, so the model is kept as it is."
    if choice.beta:
        verdict = f"That noise is about like β = {choice.beta:.4g}."
    table = table_text(["On rows kept aside", "log-likelihood", "Fréchet distance"], rows)
    return [f"Noise in its samples: {noise}.", table, verdict]
