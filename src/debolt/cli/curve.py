"""debolt curve."""

from dataclasses import fields
from pathlib import Path

from debolt.cli.options import DataOptions, ModelOptions, listed
from debolt.cli.printing import json_text, print_table
from debolt.io.files.atomic import check_output, replacing
from debolt.io.noise.syntax import as_distortion
from debolt.io.options import ReadOptions, Scope
from debolt.io.tables import formats
from debolt.io.tables.column import as_array
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.tasks import plots
from debolt.tasks.curves import Curve, curve_of_rows
from debolt.tasks.denoising.reading import read_rows_job


def run(
    data: DataOptions,
    options: ModelOptions,
    distortion: str,
    betas: str | None,
    test: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    reading = ReadOptions(**data.arguments | {"noise": as_distortion(distortion)}, scope=Scope.NOISY)
    slopes = None if betas is None else listed(betas, float, "--beta")
    jobs = [read_rows_job(data.data, reading)]
    if test is not None:
        jobs.append(read_rows_job(test, reading, jobs[0].rows.schema))
    if out is not None:
        check_output(out, [path for job in jobs for path in job.files])
        if out.suffix.lower() not in (*plots.SUFFIXES, ".csv", ".json"):
            raise InputError(f"a curve is written as {', '.join(plots.SUFFIXES)}, .csv or .json, not as {out}")
    prior, parameters = options.named_prior
    held_out = jobs[1].rows if test else None
    parameters["n_jobs"] = options.threads
    curve = curve_of_rows(jobs[0].rows, held_out, slopes, prior or "auto", options.seed, False, parameters)
    points = [{f.name: getattr(point, f.name) for f in fields(point) if f.name != "model"} for point in curve.points]
    content = json_text({"points": points, "upper_bound": True, "held_out_rows": curve.held_out_rows})
    if out is not None:
        with replacing(out) as draft:
            if out.suffix.lower() == ".json":
                draft.write_text(content + "\n")
            elif out.suffix.lower() == ".csv":
                formats.write_new(
                    draft, list(points[0]), [as_array([own[name] for own in points]) for name in points[0]]
                )
            else:
                plots.curve_figure(curve).savefig(draft, dpi=120)
    if not all(point.converged for point in curve.points):
        progress.note("Warning: annealing hasn't converged at every β. Those points are marked.")
    if as_json:
        print(content)
    else:
        _print_curve(curve)
    for job in jobs:
        job.report_failures()


def _print_curve(curve: Curve) -> None:
    rows = [
        [
            f"{point.beta:g}",
            point.prior,
            f"{point.distortion:.4g} ± {point.distortion_error:.2g}",
            f"{point.rate:.3f} ± {point.rate_error:.3f}" + " NOT CONVERGED" * (not point.converged),
            "" if point.code_bits is None else f"{point.code_distortion:.4g} at {point.code_bits} bits",
        ]
        for point in curve.points
    ]
    print_table(["β", "prior", "distortion a row", "rate, bits a row", "a random codebook's distortion"], rows)
    print(f"Each point is an upper bound on the true curve, measured on {curve.held_out_rows:,} held-out rows.")
