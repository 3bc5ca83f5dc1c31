"""debolt curve."""

from dataclasses import dataclass, fields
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


@dataclass(frozen=True)
class Request:
    """What to measure and write, as the options of the same names say."""

    distortion: str
    beta: str | None
    test: str | None
    out: Path | None
    json: bool


def run(data: DataOptions, options: ModelOptions, request: Request) -> None:
    """Measure a file's rate-distortion curve, and print or write it."""
    reading = ReadOptions(**data.arguments | {"noise": as_distortion(request.distortion)}, scope=Scope.NOISY)
    betas = listed(request.beta, float, "--beta")
    jobs = [read_rows_job(data.data, reading)]
    test_rows = None
    if request.test is not None:
        jobs.append(read_rows_job(request.test, reading, jobs[0].rows.schema))
        test_rows = jobs[1].rows
    if request.out is not None:
        _check_output(request.out, [path for job in jobs for path in job.files])

    prior, parameters = options.named_prior
    parameters["n_jobs"] = options.threads
    curve = curve_of_rows(jobs[0].rows, test_rows, betas, prior or "auto", options.seed, False, parameters)
    if request.out is not None:
        _write(curve, request.out)
    if not all(point.converged for point in curve.points):
        progress.note("Warning: annealed importance sampling hasn't converged at every β. Those points are marked.")
    if request.json:
        print(_as_json(curve))
    else:
        _print_curve(curve)
    for job in jobs:
        job.report_failures()


def _check_output(out: Path, inputs: list[Path]) -> None:
    check_output(out, inputs)
    if out.suffix.lower() not in (*plots.SUFFIXES, ".csv", ".json"):
        raise InputError(f"a curve is written as {', '.join(plots.SUFFIXES)}, .csv or .json, not as {out}")


def _figures(curve: Curve) -> dict[str, list[object]]:
    """Give each of the points' figures, by its name."""
    names = [field.name for field in fields(curve.points[0]) if field.name != "model"]
    return {name: [getattr(point, name) for point in curve.points] for name in names}


def _as_json(curve: Curve) -> str:
    figures = _figures(curve)
    points = [dict(zip(figures, values, strict=True)) for values in zip(*figures.values(), strict=True)]
    return json_text({"points": points, "upper_bound": True, "held_out_rows": curve.held_out_rows})


def _write(curve: Curve, out: Path) -> None:
    with replacing(out) as draft:
        if out.suffix.lower() == ".json":
            draft.write_text(_as_json(curve) + "\n")
        elif out.suffix.lower() == ".csv":
            figures = _figures(curve)
            formats.write_new(draft, list(figures), [as_array(values) for values in figures.values()])
        else:
            plots.curve_figure(curve).savefig(draft, dpi=120)


def _print_curve(curve: Curve) -> None:
    rows = []
    for point in curve.points:
        rate = f"{point.rate:.3f} ± {point.rate_error:.3f}"
        if not point.converged:
            rate += " NOT CONVERGED"
        codebook = ""
        if point.code_bits is not None:
            codebook = f"{point.code_distortion:.4g} at {point.code_bits} bits"
        rows.append(
            [f"{point.beta:g}", point.prior, f"{point.distortion:.4g} ± {point.distortion_error:.2g}", rate, codebook]
        )
    print_table(["β", "prior", "distortion a row", "rate, bits a row", "a random codebook's distortion"], rows)
    print(f"Each point is an upper bound on the true curve, measured on {curve.held_out_rows:,} held-out rows.")
