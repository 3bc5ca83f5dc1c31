"""debolt fit."""

from pathlib import Path

from debolt.cli.denoisers import new_denoiser, summary
from debolt.cli.estimate import print_rates
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output, keeping
from debolt.runtime import progress


def run(data: DataOptions, options: ModelOptions, out: Path, resume: bool) -> None:
    """Learn a model of a file's clean data, and write it."""
    denoiser = new_denoiser(data, options)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    job = denoiser.read_for_fitting(data.source)
    check_model_output(out, job.files)
    try:
        denoiser.fit(job, checkpoint=checkpoint, resume=resume)
    except KeyboardInterrupt:
        if checkpoint.exists():
            progress.note("Stopped. Run the same command with --resume to go on.")
        raise
    with keeping(denoiser):
        denoiser.save(out)
    checkpoint.unlink(missing_ok=True)
    print(f"Wrote {out}: {summary(denoiser)}.")
    print_rates(denoiser.learnt_noise_)
    if denoiser.contradiction_:
        progress.note(f"Warning: the data contradicts the noise: {denoiser.contradiction_}.")
    job.report_failures()
