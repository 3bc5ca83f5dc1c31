"""Each command's options. The work is imported only when it is asked for, so that `--help` is quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from debolt.cli.options import DataOptions, ModelOptions
from debolt.runtime.errors import DeboltError
from debolt.runtime.messages import on_command_line

app = typer.Typer(
    help="Learn what clean data looks like from noisy data alone.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_NOISES = (
    "flip:0.1, flip:P(0→1),P(1→0), flip:@rates.csv, flip:@calibration.json, confusion:@matrix.csv, gaussian:25 (in the "
    "data's units), gaussian:@errors.csv, gaussian:{}_err, gaussian:auto, laplace:0.3 or poisson:GAIN,READ,OFFSET. "
    "Repeat it as COLUMNS=NOISE for a noise on some columns."
)
Data = Annotated[str, Argument(help="A file, file.npz:array, file.xlsx:sheet, or a folder of images.")]
Model = Annotated[Path, Argument(help="A model file.")]
Out = Annotated[Path, Option("--out", "-o", help="The file to write. Its extension picks the format.")]
Noise = Annotated[list[str] | None, Option(help=_NOISES)]
Kinds = Annotated[
    list[str] | None, Option(help="COLUMNS=category, ordered or real. By default, inferred from the values.")
]
Seed = Annotated[int, Option(help="One seed gives one result.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Columns = Annotated[str | None, Option(help="The table's columns to use, as A,B. The rest pass through.")]
Blank = Annotated[
    str | None, Option(help="Codes for a missing value, as 99,-9999, or 'none'. For images, also @mask.png.")
]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark, where a table leaves it in doubt.")]
Header = Annotated[Literal["yes", "no"] | None, Option(help="Whether a table's first line is a header.")]
Transpose = Annotated[bool, Option("--transpose", help="Each line of the file is a column of the data.")]
BitOrder = Annotated[Literal["left", "right"], Option(help="At which end of a string of counts bit 0 is.")]
Qubits = Annotated[str | None, Option(help="The qubit that each classical bit measured, from bit 0, as 3,5,8.")]
Hidden = Annotated[str | None, Option(help="A Boltzmann machine's hidden layers, as 500,784,500.")]
Covariance = Annotated[Literal["full", "diagonal"] | None, Option(help="Of a Gaussian Boltzmann machine.")]
Prior = Annotated[
    str | None,
    Option(
        help="independent, gaussian, factor, mixture, boltzmann, table or neural. By default, held-out rows choose."
    ),
]
AsImage = Annotated[
    bool, Option("--image", help="A .npy or .npz array is one image or stack. A FITS file's images, and not its table.")
]
Patch = Annotated[int | None, Option(min=2, help="Learn on N×N patches of images.")]
Components = Annotated[int | None, Option(min=1, help="A mixture's size. By default, chosen from the data.")]
Steps = Annotated[int | None, Option(min=1, help="A Boltzmann machine's or a neural prior's training steps.")]
Threads = Annotated[int | None, Option(min=1, help="By default, every core.")]
Device = Annotated[
    str | None, Option(help="Where PyTorch runs a Boltzmann machine or a neural prior: cuda, cuda:1 or cpu.")
]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to spread the work over.")]


@contextmanager
def _running(threads: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Show progress, and turn whatever the user can mend into one line."""
    from debolt.cli.cluster import cluster
    from debolt.runtime import parallel, progress

    try:
        with on_command_line(), progress.shown(), parallel.threads(threads), cluster(scheduler):
            yield
        return
    except DeboltError as error:
        message = str(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    except MemoryError as error:
        message = f"out of memory. {error}"
    except Exception as error:
        if os.environ.get("DEBOLT_TRACEBACK"):
            raise
        message = f"debolt failed with {type(error).__name__}: {error}. DEBOLT_TRACEBACK=1 shows where."
    typer.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    raise typer.Exit(1)


@app.command()
def demo(
    out: Annotated[Path, Option("--out", "-o", help="The folder for the image.")] = Path("debolt-demo"),
    seed: Seed = 0,
) -> None:
    """Add noise to digits, learn from the noisy ones alone, and denoise them."""
    with _running():
        from debolt.cli.demo import run

        run(out, seed)


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.")],
    noise: Noise = None,
    hidden: Hidden = None,
    covariance: Covariance = None,
    prior: Prior = None,
    patch: Patch = None,
    image: AsImage = False,
    components: Components = None,
    steps: Steps = None,
    columns: Columns = None,
    kind: Kinds = None,
    blank: Blank = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    bit_order: BitOrder = "right",
    qubits: Qubits = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint beside the model file.")] = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Learn a model of the clean data."""
    with _running(threads):
        from debolt.cli.fit import run

        options = ModelOptions(prior, hidden, covariance, patch, components, steps, seed, threads, device)
        run(
            DataOptions(data, noise, columns, blank, decimal, qubits, kind, header, transpose, bit_order, image),
            options,
            out,
            resume,
        )


@app.command()
def denoise(
    data: Data,
    out: Out,
    noise: Noise = None,
    model: Annotated[Path | None, Option(help="A fitted model. Without one, learn from DATA itself.")] = None,
    uncertainty: Annotated[Path | None, Option(help="Also write each cell's posterior standard deviation.")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="For binary columns, write P(1) and not 0 or 1.")
    ] = False,
    draws: Annotated[
        int | None, Option(min=1, help="Write this many posterior draws, for multiple imputation.")
    ] = None,
    strength: Annotated[
        float, Option(help="For images: multiplies the noise's standard deviation. Above 1 is smoother.")
    ] = 1.0,
    compare: Annotated[
        Path | None, Option(help="For images: draw the input, the output and what was removed (.png, .pdf, .svg).")
    ] = None,
    time: Annotated[
        str | None, Option(help="The column that orders the rows. By default, one is used if held-out cells gain.")
    ] = None,
    group: Annotated[
        str | None, Option(help="The column that says whose row it is. By default, found as --time is.")
    ] = None,
    kind: Kinds = None,
    hidden: Hidden = None,
    covariance: Covariance = None,
    prior: Prior = None,
    patch: Patch = None,
    image: AsImage = False,
    components: Components = None,
    steps: Steps = None,
    columns: Columns = None,
    blank: Blank = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    bit_order: BitOrder = "right",
    qubits: Qubits = None,
    json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Write an estimate of the clean data, with missing values imputed."""
    with _running(threads, scheduler):
        from debolt.cli.denoise import Request, run

        options = ModelOptions(prior, hidden, covariance, patch, components, steps, seed, threads, device, strength)
        reading = DataOptions(data, noise, columns, blank, decimal, qubits, kind, header, transpose, bit_order, image)
        run(
            replace(reading, time=time, group=group),
            options,
            Request(out, model, uncertainty, probabilities, json, draws, compare),
        )


@app.command()
def check(
    data: Annotated[str, Argument(help="A table's file, file.xlsx:sheet, or an array of rows.")],
    out: Annotated[Path | None, Option("--out", "-o", help="The table to write. Without one, it is printed.")] = None,
    n: Annotated[
        int | None, Option("-n", min=1, help="How many cells. By default, those likelier to be wrong than right.")
    ] = None,
    columns: Annotated[str | None, Option(help="The table's columns to use, as A,B.")] = None,
    kind: Kinds = None,
    blank: Annotated[str | None, Option(help="Codes for a missing value, as 99,-9999, or 'none'.")] = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """List a table's suspect cells, each with a suggestion and the probability that it is wrong."""
    with _running(threads, scheduler):
        from debolt.cli.check import run

        reading = DataOptions(
            data, columns=columns, blank=blank, decimal=decimal, kind=kind, header=header, transpose=transpose
        )
        run(reading, out, n, seed)


@app.command("denoise-model")
def denoise_model(
    model: Annotated[Path, Argument(help="A model file, or a file or folder of any model's samples.")],
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.")],
    noise: Annotated[
        list[str] | None, Option(help="What the model's error is taken to be, as flip:0.1 or gaussian:25.")
    ] = None,
    beta: Annotated[float | None, Option(help="In nats a unit of Hamming distortion or squared error.")] = None,
    distortion_level: Annotated[float | None, Option(help="Find the β with this mean distortion a row.")] = None,
    data: Annotated[
        str | None, Option(help="Clean rows: the noise is what the model's samples have and they lack.")
    ] = None,
    prior: Annotated[
        str | None,
        Option(help="The prior that learns, as for `fit`. By default a model's own kind, and for samples as for data."),
    ] = None,
    image: AsImage = False,
    covariance: Covariance = None,
    samples: Annotated[int | None, Option(min=1, help="How many of the model's samples to learn from.")] = None,
    steps: Steps = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Denoise any trained model from its own samples."""
    with _running(threads):
        from debolt.cli.denoise_model import Strength, run

        options = ModelOptions(prior, covariance=covariance, steps=steps, seed=seed, threads=threads, device=device)
        run(model, out, Strength(noise, beta, distortion_level, data), samples, options, image)


@app.command()
def sample(
    model: Model,
    out: Out,
    n: Annotated[int, Option("-n", min=1, help="How many rows.")] = 16,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Draw clean rows from a model. -o grid.png draws image-shaped rows."""
    with _running(threads):
        from debolt.cli.sample import run

        run(model, out, n, ModelOptions(seed=seed, threads=threads, device=device))


@app.command()
def score(
    model: Model,
    data: Data,
    noise: Noise = None,
    effort: Annotated[float, Option(min=0.01, help="Scales the work of annealed importance sampling.")] = 1.0,
    image: AsImage = False,
    columns: Columns = None,
    blank: Blank = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    bit_order: BitOrder = "right",
    qubits: Qubits = None,
    json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Print the mean log-likelihood a row. DATA is clean unless --noise is given."""
    with _running(threads, scheduler):
        from debolt.cli.score import run

        options = ModelOptions(seed=seed, threads=threads, device=device)
        run(
            model,
            DataOptions(data, noise, columns, blank, decimal, qubits, None, header, transpose, bit_order, image),
            options,
            effort,
            json,
        )


@app.command()
def curve(
    data: Data,
    distortion: Annotated[str, Option(help="hamming, hamming:A,B (A for 0→1, B for 1→0) or squared.")],
    beta: Annotated[str | None, Option(help="Slopes, as 1,2,3. By default, spread along the curve.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="A plot (.png, .pdf, .svg), .csv or .json.")] = None,
    test: Annotated[str | None, Option(help="Rows to measure on. By default a quarter of DATA is held out.")] = None,
    prior: Annotated[
        str | None, Option(help="boltzmann, mixture or table. By default, the best. neural is tried beside those.")
    ] = None,
    hidden: Hidden = None,
    covariance: Covariance = None,
    components: Components = None,
    steps: Steps = None,
    columns: Columns = None,
    kind: Kinds = None,
    blank: Blank = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    bit_order: BitOrder = "right",
    json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Measure an upper bound on the rate-distortion curve."""
    with _running(threads, scheduler):
        from debolt.cli.curve import Request, run

        options = ModelOptions(prior, hidden, covariance, None, components, steps, seed, threads, device)
        run(
            DataOptions(data, None, columns, blank, decimal, None, kind, header, transpose, bit_order),
            options,
            Request(distortion, beta, test, out, json),
        )


@app.command()
def estimate(
    data: Data,
    noise: Annotated[list[str] | None, Option(help=_NOISES)] = None,
    columns: Annotated[
        str | None, Option(help="The columns asked about, as A,B, or a regression's outcome. For counts, bit numbers.")
    ] = None,
    by: Annotated[str | None, Option(help="Group by these columns, which must be free of noise.")] = None,
    on: Annotated[
        str | None, Option(help="Regress on these columns, which may be noisy or have missing values.")
    ] = None,
    weights: Annotated[str | None, Option(help="The column of survey weights.")] = None,
    parity: Annotated[bool, Option("--parity", help="The mean of (−1)^(sum of the columns).")] = False,
    crosstab: Annotated[bool, Option("--crosstab", help="The share of each combination of the columns.")] = False,
    kind: Kinds = None,
    blank: Blank = None,
    decimal: Decimal = None,
    header: Header = None,
    transpose: Transpose = False,
    bit_order: BitOrder = "right",
    qubits: Qubits = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Estimate clean shares, means or a regression's coefficients, with standard errors."""
    with _running():
        from debolt.cli.estimate import Question, run

        run(
            DataOptions(data, noise, columns, blank, decimal, qubits, kind, header, transpose, bit_order),
            Question(by, on, weights, parity, crosstab, seed),
            json,
        )


@app.command()
def consensus(
    ratings: Annotated[str, Argument(help="A table with a row for each rating, or a column for each rater.")],
    out: Out,
    item: Annotated[str | None, Option(help="The column that names the items. By default, item.")] = None,
    rater: Annotated[str | None, Option(help="The column that names the raters. By default, rater.")] = None,
    label: Annotated[str | None, Option(help="The column of labels. By default, label.")] = None,
    columns: Annotated[
        str | None,
        Option(help="Where each rater has a column, those columns, as A,B. By default, all but identifiers."),
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write every label's probability.")] = False,
    blank: Annotated[str | None, Option(help="Codes for a missing rating, as NA,99, or 'none'.")] = None,
    header: Header = None,
    transpose: Transpose = False,
    json: Json = False,
) -> None:
    """Write each item's true label from several raters or tests, and print who is reliable."""
    with _running():
        from debolt.cli.consensus import run
        from debolt.io.ratings.reading import RatingColumns

        data = DataOptions(ratings, blank=blank, header=header, transpose=transpose)
        run(data, RatingColumns(item, rater, label, columns), out, probabilities, json)


@app.command()
def reproduce(
    experiment: Literal["olivetti", "lfw"],
    data: Annotated[Path | None, Option(help="The faces as .npz, in place of a download.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="The folder to write. By default, named for the experiment.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A rough run of a minute or two.")] = False,
    seed: Seed = 0,
) -> None:
    """Rerun an experiment of Li and Chen (2020), and measure it."""
    with _running():
        from debolt.cli.reproduce import run

        run(experiment, data, out or Path(f"debolt-{experiment}"), quick, seed)


@app.command()
def info(
    model: Model,
    plot: Annotated[Path | None, Option(help="Draw a machine's filters and training curve (.png, .pdf, .svg).")] = None,
    json: Json = False,
) -> None:
    """Describe a model file."""
    with _running():
        from debolt.cli.info import run

        run(model, plot, json)
