"""debolt score."""

from pathlib import Path

from debolt.cli.denoisers import saved_denoiser
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.printing import print_json
from debolt.core.queries import Likelihood
from debolt.runtime import progress


def run(path: Path, data: DataOptions, options: ModelOptions, effort: float, as_json: bool) -> None:
    """Print the mean log-likelihood of a file's rows under a model."""
    denoiser = saved_denoiser(path, options, data)
    job = denoiser.read(data.source, data.noise or None)
    model = denoiser.fit_.row_model()
    learnt_through_noise = not model.denoised_ and (model.noise_ is not None or model.needs_noise_)
    if learnt_through_noise and not data.noise:
        progress.note("The rows are scored as clean. If they are noisy, as the model's own were, give --noise.")
    result = job.likelihood(denoiser.fit_, effort)
    if not result.converged:
        progress.note(
            "Warning: annealed importance sampling hasn't converged, so this estimate can't be trusted. Raise --effort."
        )
    if as_json:
        print_json(_figures(result))
    else:
        _print_result(result, "patch" if denoiser.fit_.is_of_patches else "row")
    job.report_failures()


def _figures(result: Likelihood) -> dict[str, object]:
    kind = "exact"
    if result.is_bound:
        kind = "lower bound"
    elif not result.exact:
        kind = "estimate" if result.converged else "unconverged estimate"
    return {
        "log_likelihood": result.mean,
        "standard_error": result.standard_error,
        "log_partition": result.log_partition,
        "exact": result.exact,
        "converged": result.converged,
        "kind": kind,
        "low": min(result.low, result.high),
        "high": max(result.low, result.high),
    }


def _print_result(result: Likelihood, unit: str) -> None:
    if result.exact:
        print(f"Log-likelihood: {result.mean:.4f} nats a {unit}, exact. log Z = {result.log_partition:.4f}.")
        return
    if result.is_bound:
        print(f"Log-likelihood: at least {result.mean:.3f} ± {result.standard_error:.3f} nats a {unit}: a lower bound.")
        return
    kind = "an estimate, not a bound" if result.converged else "NOT CONVERGED"
    low, high = sorted((result.low, result.high))
    print(f"Log-likelihood: {result.mean:.3f} ± {result.standard_error:.3f} nats a {unit}: {kind}.")
    print(f"AIS forward and in reverse gave {low:.3f} to {high:.3f}. log Z = {result.log_partition:.3f}.")
