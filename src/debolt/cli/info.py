"""debolt info."""

from dataclasses import asdict
from pathlib import Path

from debolt.channels.learnt import LearntRate, learnt_rates
from debolt.cli.denoisers import saved_denoiser, summary
from debolt.cli.estimate import print_rates
from debolt.cli.options import ModelOptions
from debolt.cli.printing import print_json
from debolt.io.files.archive import format_version
from debolt.io.files.atomic import check_output, replacing
from debolt.io.noise import labelled, stored
from debolt.priors.estimator import PriorEstimator
from debolt.runtime.errors import InputError
from debolt.runtime.messages import join_names


def run(path: Path, plot: Path | None, as_json: bool) -> None:
    """Describe a model file."""
    denoiser = saved_denoiser(path, ModelOptions())
    model = denoiser.fit_.row_model()
    if plot is not None:
        _draw(model, plot, path)
    if as_json:
        print_json(_facts(model, format_version(path), denoiser.fit_.is_of_patches))
        return
    names = f" ({join_names(model.column_names_)})" if model.column_names_ else ""
    print(f"Model: {summary(denoiser)}")
    print(f"A row: {'×'.join(map(str, model.row_shape_))} values{names}")
    print(f"Columns: {model.schema_.describe()}")
    print(f"Noise: {_describe_noise(model)}")
    print_rates(_learnt_rates(model))
    print(f"Format version: {format_version(path)}")


def _facts(model: PriorEstimator, version: int, is_of_patches: bool) -> dict[str, object]:
    return {
        "format_version": version,
        "prior": model.name,
        "patches": is_of_patches,
        "visible": model.schema_.visible,
        **model.prior_.describe(),
        "columns": model.n_features_in_,
        "row_shape": model.row_shape_,
        "column_names": model.column_names_,
        "noise": stored.to_facts(model.noise_),
        "learnt_noise": [asdict(rate) for rate in _learnt_rates(model)],
        "needs_noise": model.needs_noise_,
    }


def _learnt_rates(model: PriorEstimator) -> list[LearntRate]:
    if model.noise_ is None:
        return []
    schema = model.schema_
    noise = labelled.by_position(model.noise_, schema.names)
    return learnt_rates(noise, schema.names or [str(column + 1) for column in range(len(schema))])


def _describe_noise(model: PriorEstimator) -> str:
    if model.noise_ is not None:
        return model.noise_.describe()
    if model.needs_noise_:
        return "error bars that belong to the data, or a custom noise, which must be given again"
    return "none"


def _draw(model: PriorEstimator, out: Path, path: Path) -> None:
    from debolt.tasks import plots

    check_output(out, [path])
    if not isinstance(model, plots.HasFilters) or out.suffix.lower() not in plots.SUFFIXES:
        raise InputError(
            f"--plot draws a Boltzmann machine, as {', '.join(plots.SUFFIXES)}. {path} holds a {model.name}."
        )
    with replacing(out) as draft:
        plots.machine_figure(model).savefig(draft, dpi=110)
