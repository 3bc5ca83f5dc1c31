"""What `debolt denoise` says of its result."""

from contextlib import suppress

from debolt.cli.estimate import print_rates, print_shares
from debolt.core.kinds import Kind
from debolt.io.rows import Rows
from debolt.runtime.errors import InputError
from debolt.selection.remaining_error import ErrorRange
from debolt.tasks.denoising.images import ImagesResult
from debolt.tasks.denoising.job import Diagnostics
from debolt.tasks.denoising.tables import TableResult
from debolt.tasks.shares import estimate_rows

_MAX_SHARES = 30  # More would push the rest of the report off the screen.
_MAX_SUMMARISED = 10**6  # cells. With more, the estimates would add noticeably to the run.


def print_diagnostics(diagnostics: Diagnostics) -> None:
    """Print any noise that was learnt, and the error that remains or why it isn't known."""
    print_rates(diagnostics.learnt_noise)
    if diagnostics.remaining_error is not None:
        print(_in_words(diagnostics.remaining_error))
    elif diagnostics.contradiction:
        print("The data contradicts the noise, so the error that remains isn't known.")


def print_table_report(result: TableResult) -> None:
    """Print what was imputed, the error that remains, and a table's clean shares or means."""
    rows = result.job.rows
    error = result.diagnostics.remaining_error
    n_imputed = 0 if rows.cells.table is None else _count_imputed(rows)
    if n_imputed:
        noun = "values" if n_imputed > 1 else "value"
        print(f"Imputed {n_imputed:,} missing {noun}.")
    print_diagnostics(result.diagnostics)
    if rows.cells.table is None or error is None:
        return
    if rows.cells.values.size > _MAX_SUMMARISED:
        print("Denoised rows are shrunk, so don't count or correlate them: use `debolt estimate`.")
        return
    with suppress(InputError):  # Some noises can't be inverted.
        shares = estimate_rows(rows, columns=rows.noisy_columns)
        what = "means" if error.kind is Kind.CONTINUOUS else "shares"
        print(f"Clean {what}, from the noisy data. Denoised rows are shrunk, so don't count or correlate them.")
        print_shares(shares[:_MAX_SHARES])
        if len(shares) > _MAX_SHARES:
            print(f"`debolt estimate` gives the other {len(shares) - _MAX_SHARES:,}.")


def print_images_report(result: ImagesResult) -> None:
    """Print the error that remains in images, and what that figure leaves out."""
    print_diagnostics(result.diagnostics)
    if result.diagnostics.remaining_error is None:
        if result.job.strength != 1:
            print("The error that remains is estimated only at a strength of 1.")
        elif result.had_noise and not result.diagnostics.contradiction:
            print("Under this noise, the error that remains can't be estimated well enough to give a figure.")
        return
    noise = result.job.noise.channel
    has_jpeg = any(file.suffix.lower() in (".jpg", ".jpeg") for file in result.job.images.stored)
    if has_jpeg and noise is not None and noise.white_level > 0:
        print("JPEG's own errors aren't counted, and it smears noise across pixels, so the true error may be higher.")


def _count_imputed(rows: Rows) -> int:
    is_imputed = rows.cells.values != rows.cells.values
    if rows.schema.empty is not None:
        is_imputed &= ~rows.schema.empty
    n_odd_dates = sum(dates.is_odd.sum() for dates in rows.cells.dates.values())
    return int(is_imputed.sum() - n_odd_dates)


def _in_words(error: ErrorRange) -> str:
    if error.before == 0 and error.kind is not Kind.CONTINUOUS:
        return f"No noisy cell was changed. The share that is wrong is from 0 to {error.high:.2g}."
    what = "remaining error, root mean square" if error.kind is Kind.CONTINUOUS else "share that is wrong"
    value = f"{error.value:.4g}" if error.value > 0 else "too small to measure"
    text = (
        f"Estimated {what}: {value} (from {error.low:.4g} to {error.high:.4g}), against the noise's {error.before:.4g}."
    )
    if error.blanks is not None:
        text += f" In the missing values, the model expects {error.blanks:.4g}."
    return text
