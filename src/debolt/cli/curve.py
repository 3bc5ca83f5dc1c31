"""debolt curve."""

from dataclasses import fields
from pathlib import Path

from debolt.channels import DISTORTIONS, as_channel
from debolt.cli.options import DataOptions, ModelOptions, listed
from debolt.cli.printing import json_text, print_table
from debolt.io.files.atomic import check_output, replacing
from debolt.io.sources.reading import Instructions, read_source
from debolt.io.tables import formats
from debolt.io.tables.column import as_array
from debolt.runtime import progress
from debolt.runtime.errors import InputError
from debolt.tasks import plots
from debolt.tasks.curves import Curve, rate_distortion


def run(
    data: DataOptions,
    options: ModelOptions,
    distortion: str,
    betas: str | None,
    test: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    kind = as_channel(distortion, DISTORTIONS)
    slopes = None if betas is None else listed(betas, float, "--beta")
    told = Instructions(**data.told | {"noise": kind}, informed=False)
    sources = [read_source(name, told) for name in (data.data, test) if name]
    if out is not None:
        check_output(out, [path for source in sources for path in source.inputs])
        if out.suffix.lower() not in (*plots.SUFFIXES, ".csv", ".json"):
            raise InputError(f"a curve is written as {', '.join(plots.SUFFIXES)}, .csv or .json, not as {out}")
    prior, parameters = options.named_prior
    parameters |= {} if sources[0].visible == "found" else {"visible": sources[0].visible}
    held_out = sources[1].each_row() if test else None
    curve = rate_distortion(
        sources[0].each_row(),
        kind,
        slopes,
        test=held_out,
        prior=prior or "auto",
        random_state=options.seed,
        n_jobs=options.threads,
        **parameters,
    )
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
    for source in sources:
        source.report_failures()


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
