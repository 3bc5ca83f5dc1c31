"""debolt sample."""

from pathlib import Path

from debolt.cli.denoisers import saved_denoiser
from debolt.cli.options import ModelOptions
from debolt.cli.outputs import check_rows_output, write_rows
from debolt.io import results
from debolt.io.tables import formats
from debolt.runtime import progress


def run(path: Path, out: Path, count: int, options: ModelOptions) -> None:
    """Write rows that are drawn from a model. Only a table has the data's own words and symbols."""
    fit = saved_denoiser(path, options).fit_
    model = fit.row_model()
    schema = model.schema_
    check_rows_output(out, [path], schema)
    if fit.is_of_patches:
        progress.note("This model is of patches, so it draws patches. For whole images, fit with --prior boltzmann.")
    if formats.is_table(out):
        samples = model.sample(count)
    else:
        codes = schema.like_data(model.sample_codes(count))
        samples = results.with_labels(codes, schema).reshape(-1, *schema.shape)
    write_rows(out, samples, model.column_names_, from_text=schema.conventions.from_text)
    print(f"Wrote {out}.")
