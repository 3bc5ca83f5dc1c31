"""debolt denoise."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from debolt.cli import image_outputs, reports, row_outputs
from debolt.cli.denoisers import new_denoiser, saved_denoiser, summary
from debolt.cli.options import DataOptions, ModelOptions
from debolt.cli.outputs import keeping
from debolt.cli.printing import print_json
from debolt.core.kinds import Kind
from debolt.images.inputs import ImageSet
from debolt.io import results
from debolt.io.files.atomic import check_output, replacing
from debolt.io.files.counts import circuit_names, write_distribution, write_distributions
from debolt.io.files.names import split_name
from debolt.io.options import MODEL_NOISE
from debolt.io.results import Quantity
from debolt.runtime import progress
from debolt.runtime.arrays import Array
from debolt.runtime.errors import InputError
from debolt.tasks.denoising.counts import CountsJob
from debolt.tasks.denoising.denoiser import Denoiser
from debolt.tasks.denoising.images import ImagesResult, PatchJob
from debolt.tasks.denoising.job import NO_DRAWS, Job, Result
from debolt.tasks.denoising.tables import TableJob, TableResult, WholeImagesJob

_NO_PROBABILITIES = "--probabilities is for binary columns, and the data has none: use --uncertainty"


@dataclass(frozen=True)
class Request:
    """What to write, as the options of the same names say."""

    out: Path
    model: Path | None
    uncertainty: Path | None
    probabilities: bool
    json: bool
    draws: int | None = None
    compare: Path | None = None

    @property
    def outputs(self) -> list[Path]:
        """Every file of values that is asked for."""
        return [path for path in (self.out, self.uncertainty) if path is not None]

    @property
    def needs_moments(self) -> bool:
        """Whether it takes more than an estimate of each cell."""
        return self.uncertainty is not None or self.probabilities


def run(data: DataOptions, options: ModelOptions, request: Request) -> None:
    """Denoise a file, and write and report the result."""
    _check_options(options, request)
    path, part = split_name(data.data)
    if path.suffix.lower() == ".json" and part is None and len(circuit_names(path)) > 1:
        _run_circuits(path, data, options, request)
        return
    denoiser, job = _prepared(data, options, request)
    result = _denoised(denoiser, job, request)
    progress.note(f"Model: {summary(denoiser)}.")
    is_worth_keeping = request.model is None and not denoiser.fit_.is_of_patches
    if request.compare is not None and isinstance(result, TableResult):
        result.batches = list(result.batches)  # They are needed twice.
    with keeping(denoiser if is_worth_keeping else None):
        _write(denoiser, result, request)
        if request.compare is not None:
            from debolt.cli import compare

            compare.draw(result, request.compare)
    _report(denoiser, result, request)
    job.report_failures()


def _check_options(options: ModelOptions, request: Request) -> None:
    prior, _ = replace(options, device=None).named_prior
    if request.model and (prior or options.patch):
        raise InputError("--model is already fitted, so it takes none of the options that shape a new model")
    if request.uncertainty and request.uncertainty.resolve() == request.out.resolve():
        raise InputError("--uncertainty and -o name the same file")
    if request.compare and request.compare.resolve() in [path.resolve() for path in request.outputs]:
        raise InputError("--compare names the same file as another output")
    if request.compare and request.draws:
        raise InputError("--compare shows one estimate of each image, so it doesn't go with --draws")
    if request.draws and request.needs_moments:
        raise InputError("--draws shows the uncertainty itself, so it takes neither --uncertainty nor --probabilities")


def _run_circuits(path: Path, data: DataOptions, options: ModelOptions, request: Request) -> None:
    """Correct each circuit's counts separately, and write the distributions to one file."""
    prepared = {name: _prepared(replace(data, data=f"{path}:{name}"), options, request) for name in circuit_names(path)}
    distributions = {}
    findings = []
    for name, (denoiser, job) in prepared.items():
        distributions[name] = _denoised(denoiser, job, request).estimates()
        findings.append({"circuit": name, "prior": denoiser.prior_name_, "noise_fits": denoiser.noise_fits_})
        progress.note(f"Model of circuit {name}: {summary(denoiser)}.")
        if denoiser.contradiction_:
            progress.note(f"Warning: circuit {name} contradicts the noise: {denoiser.contradiction_}.")
    with replacing(request.out) as draft:
        write_distributions(draft, distributions)
    if request.json:
        print_json({"circuits": findings})
    else:
        print(f"Wrote {request.out}.")


def _prepared(data: DataOptions, options: ModelOptions, request: Request) -> tuple[Denoiser, Job]:
    """Read the data, and refuse what can't be done or written."""
    job: Job
    if request.model is not None:
        denoiser = saved_denoiser(request.model, options, data)
        job = denoiser.read(data.source, data.noise or MODEL_NOISE)
        _check_outputs(job, request, [*job.files, request.model])
        return denoiser, job
    denoiser = new_denoiser(data, options)
    job = denoiser.read_for_fitting(data.source)
    if job.is_clean and isinstance(job, TableJob) and job.is_noisy_signal:
        denoiser.set_params(noise="gaussian:auto")
        job = denoiser.read_for_fitting(data.source)
    if job.is_clean:
        example = ", as in flip:0.02" if _image_files(job) else ""
        pointer = ""
        if isinstance(job, TableJob):
            pointer = " To look for wrong cells, run `debolt check`."
        raise InputError(
            "there is nothing to remove: no column that is modelled has a missing value. "
            f"Say what the noise is with --noise{example}.{pointer}"
        )
    _check_outputs(job, request, job.files)
    return denoiser, job


def _image_files(job: Job) -> ImageSet | None:
    if isinstance(job, PatchJob | WholeImagesJob) and job.images.stored:
        return job.images
    return None


def _check_outputs(job: Job, request: Request, inputs: list[Path]) -> None:
    """Refuse, before any work, whatever is asked for and can't be written."""
    if request.draws and not isinstance(job, TableJob):
        raise InputError(NO_DRAWS)
    if request.compare is not None:
        from debolt.cli import compare  # Matplotlib is slow to load.

        compare.check(job, request.compare, inputs, request.out)
    _check_files_of_values(job, request, inputs)


def _check_files_of_values(job: Job, request: Request, inputs: list[Path]) -> None:
    images = _image_files(job)
    if images is not None:
        image_outputs.check_outputs(images, request.outputs, inputs)
    elif isinstance(job, CountsJob):
        if request.out.suffix.lower() != ".json" or request.needs_moments:
            raise InputError("counts give a corrected distribution: write it to a .json file, with no other output")
        check_output(request.out, inputs)
    elif isinstance(job, TableJob):
        if request.probabilities and not job.rows.schema.kinds.is_binary.any():
            raise InputError(_NO_PROBABILITIES)
        for path in request.outputs:
            row_outputs.check_rows(job.rows, path, inputs, request.draws, is_std=path != request.out)
    elif isinstance(job, PatchJob):
        for path in request.outputs:
            row_outputs.check_array(job.images.stacked().shape[1:], path, inputs)


def _denoised(denoiser: Denoiser, job: Job, request: Request) -> Result:
    if request.model is None:
        return denoiser.fit_result(job, request.needs_moments)
    return denoiser.result(job, request.needs_moments)


def _write(denoiser: Denoiser, result: Result, request: Request) -> None:
    if isinstance(result, ImagesResult):
        _write_images(result, request)
    elif isinstance(result, TableResult) and request.draws:
        row_outputs.write_draws(result.job.rows, request.out, result.job.drawn_codes(denoiser.fit_, request.draws))
    elif isinstance(result, TableResult):
        _write_rows(result, request)
    else:
        with replacing(request.out) as draft:
            write_distribution(draft, result.estimates())


def _write_rows(result: TableResult, request: Request) -> None:
    rows = result.job.rows
    images = _image_files(result.job)

    def write(path: Path, values: Array, quantity: Quantity) -> None:
        if images is None:
            row_outputs.write_values(rows, path, values, quantity)
        else:
            image_outputs.write(
                images, path, results.to_values(rows, values, quantity), quantity is not Quantity.ESTIMATE
            )

    if not request.needs_moments:
        if images is None and row_outputs.can_stream(rows, request.out):
            row_outputs.stream_estimates(rows, request.out, result.batches)
        else:
            write(request.out, results.estimates(rows, result.batches), Quantity.ESTIMATE)
        return
    batches = list(result.batches)
    means, stds = results.means_and_stds(rows, batches)
    if request.probabilities:
        write(request.out, means, Quantity.MEAN)
    else:
        write(request.out, results.estimates(rows, batches), Quantity.ESTIMATE)
    if request.uncertainty is not None:
        write(request.uncertainty, stds, Quantity.STD)


def _write_images(result: ImagesResult, request: Request) -> None:
    images = result.job.images
    if request.probabilities and result.images[0].kind is not Kind.BINARY:
        raise InputError(_NO_PROBABILITIES)

    def write(path: Path, values: list[Array], quantity: Quantity) -> None:
        if images.stored:
            image_outputs.write(images, path, values, quantity is not Quantity.ESTIMATE)
        else:
            row_outputs.write_array(
                images.source, path, images.like_input(values, quantity is Quantity.ESTIMATE), quantity
            )

    if request.probabilities:
        write(request.out, [image.mean for image in result.images], Quantity.MEAN)
    else:
        write(request.out, [image.estimate for image in result.images], Quantity.ESTIMATE)
    if request.uncertainty is not None:
        write(request.uncertainty, [image.variance**0.5 for image in result.images], Quantity.STD)


def _report(denoiser: Denoiser, result: Result, request: Request) -> None:
    if denoiser.contradiction_:
        progress.note(f"Warning: the data contradicts the noise: {denoiser.contradiction_}. The result may be wrong.")
    if request.json:
        figures = None
        if denoiser.remaining_error_ is not None:
            figures = {name: value for name, value in asdict(denoiser.remaining_error_).items() if name != "kind"}
        facts = {"prior": denoiser.prior_name_, "runner_up": denoiser.choice_.runner_up}
        noise = [asdict(rate) for rate in denoiser.learnt_noise_]
        print_json(facts | {"noise": noise, "noise_fits": denoiser.noise_fits_, "remaining_error": figures})
        return
    written = [str(path) for path in (*request.outputs, request.compare) if path is not None]
    print(f"Wrote {' and '.join(written)}.")
    if isinstance(result, TableResult):
        reports.print_table_report(result)
    elif isinstance(result, ImagesResult):
        reports.print_images_report(result)
    else:
        reports.print_diagnostics(result.diagnostics)
