"""debolt fit."""

from pathlib import Path
from typing import Any

import numpy as np

from debolt import progress
from debolt.cli.choices import new_estimator, summary
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import check_model_output
from debolt.cli.reading import read_source
from debolt.cli.source import Source
from debolt.pictures.denoiser import PatchDenoiser


def run(data: DataOptions, options: ModelOptions, out: Path, resume: bool) -> None:
    source = read_source(data)
    check_model_output(out, source.inputs)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    model = new_estimator(source, options)
    try:
        if isinstance(model, PatchDenoiser):
            model.fit(source.usable_pictures(model.patch))
        else:
            fit_rows(model, source, checkpoint=checkpoint, resume=resume)
    except KeyboardInterrupt:
        if checkpoint.exists():
            progress.note("Stopped. Run the same command with --resume to go on.")
        raise
    model.save(out)
    checkpoint.unlink(missing_ok=True)
    print(f"Wrote {out}: {summary(model)}.")
    source.report_failures()


def fit_rows(model: Any, source: Source, **options: Any) -> None:
    model.fit(source.values if source.counts else source.rows(), sample_weight=source.weights, **options)
    if source.names is not None and len(set(source.names)) == len(source.names):
        model.feature_names_in_ = np.array(source.names, object)
    verdicts = [getattr(check, "verdict", None) for check in getattr(model, "history_", [])]
    if setbacks := verdicts.count("diverged") + verdicts[:-1].count("unstable"):
        progress.note(
            f"Training went astray {setbacks} time{'s' * (setbacks > 1)}, and was taken back to a lower rate."
        )
