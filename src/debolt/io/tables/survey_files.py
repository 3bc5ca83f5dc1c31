"""Reading and writing the files of Stata, SPSS and SAS, by pyreadstat."""

import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.base import MAX_CELLS, check_size
from debolt.io.tables.casts import has_spaces
from debolt.io.tables.column import is_string
from debolt.io.tables.metadata import Code, Omissions
from debolt.io.tables.survey_variables import Variable, fits_stata_integers
from debolt.runtime.errors import InputError
from debolt.runtime.extras import require

if TYPE_CHECKING:
    import pandas as pd
    from pyreadstat import metadata_container

PROGRAMS = {".dta": "stata", ".sav": "spss", ".zsav": "spss", ".por": "spss", ".sas7bdat": "sas", ".xpt": "sas"}

_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_WRITTEN_INSTEAD = {".por": ".sav", ".sas7bdat": ".xpt"}  # SAS itself can't open the .sas7bdat of other programs.
_WITHOUT_MISSING_CODES = (".xpt", ".por")  # pyreadstat reads all their missing values as plain ones.
_ARROW_TYPES = {"int8": pa.int8(), "int16": pa.int16(), "int32": pa.int32(), "float": pa.float32()}
_STATA_VERSION = 14  # the first with Unicode
_XPORT_5_LIMITS = {"name": 8, "label": 40, "text": 200}  # bytes


@dataclass(frozen=True)
class Survey:
    """A file's variables, with its label, notes, SAS member name, and SPSS's sets of multiple responses.

    `unread_codes` names the variables whose missing values may have had codes that pyreadstat doesn't give.
    """

    variables: list[Variable]
    label: str = ""
    notes: list[str] = field(default_factory=list)
    member_name: str = ""
    response_sets: list[str] = field(default_factory=list)
    unread_codes: list[str] = field(default_factory=list)

    def add_losses(self, losses: Omissions) -> None:
        """Record what the file had that no output is given."""
        if self.response_sets:
            losses.add("sets of multiple responses", *self.response_sets)
        if self.unread_codes:
            losses.add("any codes that tell kinds of missing value apart", *self.unread_codes)


def read(path: Path) -> Survey:
    """Read a file's stored codes, with their labels and formats."""
    require("pyreadstat", path)
    import pyreadstat

    try:
        frame, metadata = _read_frame(path)
        value_labels: dict[str, dict] = metadata.variable_value_labels
        catalog = _catalog_of(path)
        if catalog is not None:
            label_sets = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
            value_labels = {name: label_sets.get(key, {}) for name, key in metadata.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"can't read {path}: {error}") from None
    if frame.empty:
        raise InputError(f"{path} has no rows of data")

    program = PROGRAMS[path.suffix.lower()]
    variables = [_variable(frame[name], metadata, value_labels.get(name, {}), program) for name in frame]
    unread_codes = []
    if path.suffix.lower() in _WITHOUT_MISSING_CODES:
        unread_codes = [variable.name for variable in variables if variable.values.null_count]
    return Survey(
        variables,
        label=metadata.file_label or "",
        notes=metadata.notes,
        member_name=metadata.table_name or "",
        response_sets=list(metadata.mr_sets or ()),
        unread_codes=unread_codes,
    )


def check_writable(path: Path, names: list[str]) -> None:
    """Refuse a format that can't be written, and names that it doesn't allow, by trying them."""
    require("pyreadstat", path)
    import pyreadstat

    suffix = path.suffix.lower()
    if suffix in _WRITTEN_INSTEAD:
        raise InputError(f"{path} can't be written as {suffix}: name it {_WRITTEN_INSTEAD[suffix]}")

    def refusal(trial_names: list[str]) -> str | None:
        variables = [Variable(name, PROGRAMS[suffix], pa.array([0.0])) for name in trial_names]
        try:
            with tempfile.TemporaryDirectory() as folder:
                _write_file(Path(folder) / path.name, Survey(variables))
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            return str(error)
        return None

    if PROGRAMS[suffix] != "stata" and len({name.casefold() for name in names}) < len(names):
        raise InputError(f"{path} needs every column to have its own name, whatever its case")
    if refusal(names) is None:
        return
    for name in names:
        reason = refusal([name])
        if reason is not None:
            raise InputError(f"{path} can't have a column named {name!r} ({reason}). Rename it, or write Parquet.")
    raise InputError(f"{path} can't hold these columns: {refusal(names)}")


def write(path: Path, survey: Survey, losses: Omissions) -> None:
    """Write variables that follow the conventions of the path's program, and record what the file lacks."""
    import pyreadstat

    if path.suffix.lower() == ".xpt" and _ends_with_blank_row(survey):
        raise InputError(f"{path.name} would lose its last row, since SAS takes one of empty text for padding")
    for variable in survey.variables:
        if variable.program != "stata" and has_spaces(variable.values, r" $"):
            losses.add("spaces around text", variable.name)
    try:
        _write_file(path, survey)
        written = _call_reader(path, metadataonly=True)[1]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"can't write {path.name}: {error}") from None

    # Each format has its own limits on the length of a label, past which it is cut without a word.
    for variable, label in zip(survey.variables, written.column_labels, strict=True):
        value_labels = written.variable_value_labels.get(variable.name, {})
        new_labels = {text.strip() for text in [label or "", *value_labels.values()]}
        if not {text.strip() for text in [variable.label, *variable.value_labels.values()]} <= new_labels:
            losses.add("the ends of long labels", variable.name)
    if survey.notes and not written.notes:
        losses.add("the file's notes")
    survey.add_losses(losses)


def _ends_with_blank_row(survey: Survey) -> bool:
    for variable in survey.variables:
        if not is_string(variable.values) or (variable.values[-1].as_py() or "").strip():
            return False
    return True


def _call_reader(path: Path, **options: object) -> "tuple[pd.DataFrame, metadata_container]":
    import pyreadstat

    suffix = path.suffix.lower()
    if suffix not in _WITHOUT_MISSING_CODES:
        options["user_missing"] = True
    reader = getattr(pyreadstat, _READERS[suffix])
    with warnings.catch_warnings(action="ignore"):
        try:
            return reader(str(path), disable_datetime_conversion=True, **options)
        except UnicodeDecodeError:
            if suffix != ".xpt":
                raise
            # A transport file doesn't name its encoding, and this is SAS's default.
            return reader(str(path), disable_datetime_conversion=True, encoding="WINDOWS-1252", **options)


def _read_frame(path: Path) -> "tuple[pd.DataFrame, metadata_container]":
    metadata = _call_reader(path, metadataonly=True)[1]
    n_columns = metadata.number_columns or 1
    check_size(path, metadata.number_rows or 0, n_columns)
    # Some files don't say how many rows they have.
    frame, metadata = _call_reader(path, row_limit=MAX_CELLS // n_columns + 1)
    check_size(path, len(frame), n_columns)
    return frame, metadata


def _catalog_of(path: Path) -> Path | None:
    """Find the labels of a SAS data set: a catalog of its name, or SAS's default one, or the only one there."""
    if path.suffix.lower() != ".sas7bdat":
        return None
    catalogs = {file.stem.lower(): file for file in path.parent.iterdir() if file.suffix.lower() == ".sas7bcat"}
    if len(catalogs) == 1:
        return catalogs.popitem()[1]
    return catalogs.get(path.stem.lower(), catalogs.get("formats"))


def _variable(
    cells: "pd.Series", metadata: "metadata_container", value_labels: dict[Code, str], program: str
) -> Variable:
    name = str(cells.name)
    stored_type = metadata.readstat_variable_types[name]
    tags = None
    if stored_type == "string":
        values = pa.array(cells.to_numpy(object), pa.string(), from_pandas=True)
    else:
        is_tag = cells.isin(metadata.missing_user_values.get(name, [])).to_numpy()
        if is_tag.any() or any(isinstance(code, str) for code in value_labels):
            tags = pa.array(np.where(is_tag, cells.to_numpy(object), None), pa.string())
        numbers = cells.mask(is_tag).to_numpy(np.float64, na_value=np.nan)
        values = pa.array(numbers, from_pandas=True).cast(_ARROW_TYPES.get(stored_type, pa.float64()))
    missing_ranges: list = metadata.missing_ranges.get(name, [])
    return Variable(
        name,
        program,
        values,
        tags,
        label=metadata.column_names_to_labels[name] or "",
        display_format=metadata.original_variable_types[name] or "",
        value_labels=value_labels,
        missing_ranges=missing_ranges,
        measure=metadata.variable_measure[name],
        display_width=metadata.variable_display_width[name],
    )


def _series(variable: Variable) -> "pd.Series":
    """pyreadstat takes a variable's type from its cells, and its extended missing values as letters among them."""
    import pandas as pd

    values = variable.values
    if is_string(values):
        return pd.Series(values.fill_null("").to_pylist(), dtype=object)
    if variable.program != "stata" or not fits_stata_integers(values):
        values = values.cast(pa.float64())
    has_tags = variable.tags is not None and variable.tags.null_count < len(values)
    if not has_tags and pa.types.is_integer(values.type):
        return values.cast(pa.int32()).to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)
    if variable.tags is None or not has_tags:
        return pd.Series(values.to_numpy(zero_copy_only=False))

    # Plain objects would be taken for text if the first hundred were all letters or missing.
    numbers = values.drop_null().unique()
    letters = variable.tags.drop_null().unique()
    codes = pc.coalesce(pc.index_in(values, numbers), pc.add(pc.index_in(variable.tags, letters), len(numbers)), -1)
    categories = pd.Index(numbers.to_pylist() + letters.to_pylist(), dtype=object)
    return pd.Series(pd.Categorical.from_codes(np.asarray(codes), categories))


def _write_file(path: Path, survey: Survey) -> None:
    import pandas as pd
    import pyreadstat

    variables = survey.variables
    frame = pd.DataFrame({variable.name: _series(variable) for variable in variables})
    column_labels = [variable.label or None for variable in variables]
    display_formats = {variable.name: variable.display_format for variable in variables if variable.display_format}
    suffix = path.suffix.lower()
    if suffix == ".dta":
        pyreadstat.write_dta(
            frame,
            str(path),
            survey.label,
            column_labels,
            version=_STATA_VERSION,
            variable_value_labels={variable.name: _stata_labels(variable) for variable in variables},
            missing_user_values={variable.name: _stata_letters(variable) for variable in variables},
            variable_format=display_formats,
        )
    elif suffix == ".xpt":
        pyreadstat.write_xport(
            frame,
            str(path),
            survey.label,
            column_labels,
            table_name=survey.member_name or None,
            file_format_version=_xport_version(survey),
            variable_format=display_formats,
        )
    else:
        # pyreadstat's annotations leave out the codes of text variables, which it takes.
        value_labels: dict[str, dict] = {variable.name: variable.value_labels for variable in variables}
        missing_ranges: dict[str, list] = {variable.name: variable.missing_ranges for variable in variables}
        pyreadstat.write_sav(
            frame,
            str(path),
            survey.label,
            column_labels,
            compress=suffix == ".zsav",
            row_compress=suffix == ".sav",
            note=survey.notes,
            variable_value_labels=value_labels,
            missing_ranges=missing_ranges,
            variable_display_width={variable.name: variable.display_width for variable in variables},
            variable_measure={variable.name: variable.measure for variable in variables},
            variable_format=display_formats,
        )


def _stata_labels(variable: Variable) -> dict:
    labels: dict[Code, str] = {}
    for code, label in variable.value_labels.items():
        if isinstance(code, float):
            code = int(code)
        labels[code] = label
    return labels


def _stata_letters(variable: Variable) -> list[str]:
    """List the extended missing values that a variable has, or has a label for."""
    letters = {code for code in variable.value_labels if isinstance(code, str)}
    if variable.tags is not None:
        letters.update(variable.tags.drop_null().unique().to_pylist())
    return sorted(letters)


def _xport_version(survey: Survey) -> Literal[5, 8]:
    """Version 5 is the one that regulators ask for and that most programs read, so it is used if it will do."""
    lengths = [("name", len(survey.member_name.encode())), ("label", len(survey.label.encode()))]
    for variable in survey.variables:
        lengths.append(("name", len(variable.name.encode())))
        lengths.append(("label", len(variable.label.encode())))
        if is_string(variable.values):
            lengths.append(("text", pc.max(pc.binary_length(variable.values)).as_py() or 0))
    if all(length <= _XPORT_5_LIMITS[what] for what, length in lengths):
        return 5
    return 8
