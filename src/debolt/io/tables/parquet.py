"""Parquet, as one file or as a folder of them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debolt.io.tables.base import Edits, check_size
from debolt.io.tables.casts import exact_cast
from debolt.io.tables.column import Reading, as_array, is_string
from debolt.io.tables.metadata import ColumnMetadata, Contents, Omissions, TypedTable
from debolt.runtime.errors import InputError

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

SUFFIXES = (".parquet",)

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_ASTROPY_SCHEMA = b"table_meta_yaml"
# Keys under which programs describe the file's own layout. They would be wrong in any other file.
_LAYOUT_KEYS = ("pandas", "ARROW:", "PARQUET:", "org.apache.spark.", "parquet.", "writer.", "table::", "table_meta_")
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4", "UNKNOWN": "LZ4"}


@dataclass(frozen=True)
class _Part:
    """One file of a table: its path within the folder, its own columns, and how it stores them."""

    path: Path
    table: pa.Table
    footer: "FileMetaData"
    rounded_times: list[str]


class ParquetTable(TypedTable):
    """A Parquet file, or the rows of all the files in a folder, with every column that any of them has."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        try:
            self._parts = _read_parts(path)
            self._table = _joined(self._parts)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"can't read {path} as Parquet: {error}") from None
        if not all(self._table.shape):
            raise InputError(f"{path} has no rows of data")
        super().__init__(str(path), self._table.column_names, self._table.shape, reading)

    def writes(self, path: Path) -> bool:
        """Say whether `path` names Parquet, as a file or as a folder."""
        return path.suffix.lower() in SUFFIXES or self._writes_folder(path)

    def why_not_data(self, column: int) -> str | None:
        """Pass a data frame's index through, which is stored as columns."""
        pandas_metadata = self._table.schema.pandas_metadata or {}
        if self.names[column] in pandas_metadata.get("index_columns", ()):
            return "the index"
        return super().why_not_data(column)

    def why_fixed(self, column: int) -> str | None:
        """Refuse new values in a column that the folders' names hold."""
        if any(self.names[column] in _partition_keys(part.path) for part in self._parts):
            return "it names the partitions"
        return None

    def column_metadata(self, column: int) -> ColumnMetadata:
        """Return a field's metadata, with what astropy stored about it."""
        field = self._table.field(column)
        keywords = _decoded(field.metadata)
        astropy_entry = self._astropy_columns.get(field.name, {})
        unit = keywords.pop("unit", astropy_entry.get("unit", ""))
        description = keywords.pop("description", astropy_entry.get("description", ""))
        value_labels = {}
        with suppress(KeyError, TypeError, ValueError):  # Another program may use the key in its own way.
            value_labels = {code: str(label) for code, label in json.loads(str(keywords["value_labels"]))}
            del keywords["value_labels"]
        return ColumnMetadata(str(unit), str(description), value_labels, keywords)

    def keywords(self) -> dict[str, object]:
        """Return the schema's metadata."""
        return _decoded(self._table.schema.metadata)

    def add_conversion_losses(self, losses: Omissions, edits: Edits) -> None:
        """Record the order of ordered categories, and nanoseconds that weren't read."""
        for field in self._table.schema:
            if pa.types.is_dictionary(field.type) and field.type.ordered:
                losses.add("the order of categories", field.name)
        self._add_rounded_times(losses)

    def write(self, path: Path, edits: Edits) -> None:
        """Write the table with new values, as one file or with each row in the file that it came from."""
        losses = Omissions()
        self._add_rounded_times(losses)
        changes = {self._table.field(column).name: array for column, array in edits.items()}
        if self._writes_folder(path):
            self._write_folder(path, changes, losses)
        else:
            _write_like(path, _edited(self._table, changes), self._parts, losses)
        losses.report(path)

    def _writes_folder(self, path: Path) -> bool:
        return self._path.is_dir() and path.suffix in ("", self._path.suffix)

    def _write_folder(self, folder: Path, changes: dict[str, pa.Array], losses: Omissions) -> None:
        folder.unlink(missing_ok=True)
        start = 0
        for part in self._parts:
            part_changes = {}
            for name, array in changes.items():
                cells = array.slice(start, len(part.table))
                is_stored = name in part.table.column_names
                if is_stored or (cells.null_count < len(cells) and name not in _partition_keys(part.path)):
                    part_changes[name] = cells
            target = folder / part.path
            target.parent.mkdir(parents=True, exist_ok=True)
            _write_like(target, _edited(part.table, part_changes), [part], losses)
            start += len(part.table)

    def _add_rounded_times(self, losses: Omissions) -> None:
        for part in self._parts:
            for name in part.rounded_times:
                losses.add("nanoseconds", name)

    @cached_property
    def _astropy_columns(self) -> dict[str, dict[str, str]]:
        """astropy keeps units in one YAML document, which only those who have it installed can have a use for."""
        document = (self._table.schema.metadata or {}).get(_ASTROPY_SCHEMA)
        if document is not None:
            with suppress(ImportError):
                from astropy.table.meta import get_header_from_yaml

                header = get_header_from_yaml(document.decode().splitlines())
                return {entry["name"]: entry for entry in header["datatype"]}
        return {}

    def _array(self, column: int) -> pa.Array:
        array = as_array(self._table[column])
        if pa.types.is_string_view(array.type):  # Few of Arrow's functions take views.
            return array.cast(pa.large_string())
        return array


def is_partitioned(path: Path) -> bool:
    """Say whether `path` is a folder of Parquet files."""
    return path.is_dir() and any(path.rglob("*.parquet"))


def write(path: Path, contents: Contents) -> None:
    """Write a new file, with each column's metadata on its field."""
    from pyarrow.parquet import write_table

    fields = []
    for name, column, metadata in zip(contents.names, contents.columns, contents.metadata, strict=True):
        described = {
            "unit": metadata.unit,
            "description": metadata.description,
            "value_labels": list(metadata.value_labels.items()),
        }
        keywords = metadata.keywords | {key: value for key, value in described.items() if value}
        fields.append(pa.field(name, column.type, metadata=_encoded(keywords)))
    schema = pa.schema(fields, _encoded(contents.keywords))
    write_table(pa.table(contents.columns, schema=schema), path)


def _decoded(metadata: dict[bytes, bytes] | None) -> dict[str, object]:
    keywords: dict[str, object] = {}
    for key, value in (metadata or {}).items():
        name = key.decode(errors="backslashreplace")
        if not name.startswith(_LAYOUT_KEYS):
            keywords[name] = value.decode(errors="backslashreplace")
    return keywords


def _encoded(keywords: Mapping[str, object]) -> dict[str, str] | None:
    """Parquet's metadata is text, so other values become JSON."""
    metadata = {}
    for key, value in keywords.items():
        if not isinstance(value, str):
            value = json.dumps(value, default=str, skipkeys=True)
        metadata[str(key)] = value
    return metadata or None


def _data_files(folder: Path) -> list[Path]:
    """List a folder's Parquet files in the order in which Arrow and pandas read them."""
    files = []
    for file in sorted(folder.rglob("*"), key=Path.as_posix):
        is_hidden = any(name.startswith((".", "_")) for name in file.relative_to(folder).parts)
        if is_hidden or not file.is_file():
            continue
        with file.open("rb") as stream:  # Hive gives its files no extension.
            if file.suffix.lower() in SUFFIXES or stream.read(4) == b"PAR1":
                files.append(file)
    if not files:
        raise InputError(f"{folder} has no rows of data")
    return files


def _read_parts(path: Path) -> list[_Part]:
    from pyarrow.parquet import read_metadata

    places = {path: Path(path.name)}
    if path.is_dir():
        places = {file: file.relative_to(path) for file in _data_files(path)}
    footers = {file: read_metadata(file) for file in places}

    all_names = set()
    for file, footer in footers.items():
        names = footer.schema.to_arrow_schema().names
        if len(set(names)) < len(names):
            raise InputError(f"{file} has two columns of one name")
        all_names.update(names)
    check_size(path, sum(footer.num_rows for footer in footers.values()), len(all_names))
    return [_read_part(file, places[file], footer) for file, footer in footers.items()]


def _read_part(file: Path, place: Path, footer: "FileMetaData") -> _Part:
    """Read one file. An INT96 time has nanoseconds in any year, and Arrow's have either those or the range."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file, coerce_int96_timestamp_unit="us") as reader:
        table = reader.read()
    names = [leaf.path for leaf in footer.schema if leaf.physical_type == "INT96" and leaf.path in table.column_names]
    if not names:
        return _Part(place, table, footer, [])
    with ParquetFile(file) as reader:
        fine_table = reader.read(names)

    rounded_times = []
    for name in names:
        microseconds = np.asarray(table[name].cast(pa.int64()).fill_null(0))
        nanoseconds = np.asarray(fine_table[name].cast(pa.int64()).fill_null(0))
        # Both sides wrap round alike where nanoseconds overflow.
        if np.array_equal(microseconds * 1000, nanoseconds):
            continue
        if np.abs(nanoseconds // 1000 - microseconds).max() <= 1:
            table = table.set_column(table.column_names.index(name), fine_table.field(name), fine_table[name])
        else:
            rounded_times.append(name)
    return _Part(place, table, footer, rounded_times)


def _partition_keys(place: Path) -> dict[str, str | None]:
    """Read the columns that folders such as year=2020 stand for."""
    keys: dict[str, str | None] = {}
    for folder in place.parent.parts:
        name, equals_sign, value = folder.partition("=")
        if equals_sign and value == _MISSING_PARTITION:
            keys[unquote(name)] = None
        elif equals_sign:
            keys[unquote(name)] = unquote(value)
    return keys


def _joined(parts: list[_Part]) -> pa.Table:
    """Stack the parts, with missing values where one lacks a column, and add the partitions' columns."""
    table = parts[0].table
    if len(parts) > 1:
        table = pa.concat_tables([part.table for part in parts], promote_options="permissive")
        for index, field in enumerate(table.schema):
            if table[index].null_count and not field.nullable:
                table = table.set_column(index, field.with_nullable(True), table[index])

    keys = [_partition_keys(part.path) for part in parts]
    part_of_row = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
    for part_keys in keys:
        for name in part_keys:
            if name not in table.column_names:
                values = _partition_values([other_keys.get(name) for other_keys in keys])
                table = table.append_column(name, values.take(part_of_row))
    return table


def _partition_values(texts: list[str | None]) -> pa.Array:
    """Return integers if they are spelt as integers are, so that a postcode such as 02139 stays text."""
    array = pa.array(texts, pa.string())
    for integer_type in (pa.int32(), pa.int64()):
        integers = exact_cast(array, integer_type)
        if integers is not None and integers.cast(pa.string()).equals(array):
            return integers
    return array


def _edited(table: pa.Table, changes: dict[str, pa.Array]) -> pa.Table:
    for name, array in changes.items():
        if name not in table.column_names:
            table = _with_declared_type(table.append_column(name, array), name)
            continue
        old_field = table.field(name)
        array = _like_column(array, table[name])
        field = old_field.with_type(array.type).with_nullable(old_field.nullable or array.null_count > 0)
        table = table.set_column(table.column_names.index(name), field, array)
        if array.type != old_field.type and not pa.types.is_dictionary(array.type):
            table = _with_declared_type(table, name)
    return table


def _like_column(array: pa.Array, stored: pa.ChunkedArray) -> pa.Array:
    """Give new values the stored column's encoding. Numbers of another type have it because they need it."""
    is_dictionary = pa.types.is_dictionary(stored.type)
    value_type = stored.type
    if is_dictionary:
        value_type = stored.type.value_type
    if is_string(array) and value_type in (pa.string(), pa.large_string(), pa.string_view()):
        array = array.cast(value_type)
    if not is_dictionary or array.type != value_type:
        return array

    # The dictionary keeps its order and its unused entries, which pandas takes for the categories.
    dictionaries = [chunk.dictionary for chunk in stored.chunks]
    labels = pa.concat_arrays([*dictionaries, array.drop_null()]).unique()
    indices = pc.index_in(array, labels)
    with suppress(pa.ArrowInvalid):
        indices = indices.cast(stored.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, labels, ordered=stored.type.ordered)


def _with_declared_type(table: pa.Table, name: str) -> pa.Table:
    """Tell pandas and Spark of a column's new type, since they trust their own copies of the schema."""
    metadata = dict(table.schema.metadata or {})
    # Without its copy, Spark reads the file's own schema.
    metadata.pop(_SPARK_SCHEMA, None)
    pandas_metadata = table.schema.pandas_metadata
    if pandas_metadata:
        dtype = np.dtype(table.field(name).type.to_pandas_dtype()).name
        for entry in pandas_metadata["columns"]:
            if entry.get("field_name", entry["name"]) == name:
                entry.update(pandas_type=dtype, numpy_type=dtype, metadata=None)
        metadata[b"pandas"] = json.dumps(pandas_metadata).encode()
    return table.replace_schema_metadata(metadata or None)


def _write_like(path: Path, table: pa.Table, parts: list[_Part], losses: Omissions) -> None:
    """Write a table with the row groups, compression and encoding of times that these files had."""
    from pyarrow.parquet import ParquetWriter, read_metadata

    leaves = {}
    group_sizes = []
    for part in parts:
        leaves.update({leaf.path: leaf for leaf in part.footer.schema})
        group_sizes += [part.footer.row_group(index).num_rows for index in range(part.footer.num_row_groups)]
    has_int96 = any(leaf.physical_type == "INT96" for leaf in leaves.values())
    has_other_times = any(leaf.logical_type.type == "TIMESTAMP" for leaf in leaves.values())

    with ParquetWriter(
        path,
        table.schema,
        compression=_compression(parts[0].footer),
        use_deprecated_int96_timestamps=has_int96 and not has_other_times,  # Arrow can't write both kinds.
        use_compliant_nested_type=not any(".list.item" in leaf_path for leaf_path in leaves),
    ) as writer:
        start = 0
        for size in filter(None, group_sizes):
            writer.write_table(table.slice(start, size), row_group_size=size)
            start += size

    for new_leaf in read_metadata(path).schema:
        old_leaf = leaves.get(new_leaf.path, new_leaf)
        if old_leaf.physical_type == "INT96" != new_leaf.physical_type:
            losses.add("the INT96 encoding of times", new_leaf.path)
        elif new_leaf.physical_type.endswith("BYTE_ARRAY") and old_leaf.logical_type.type != new_leaf.logical_type.type:
            losses.add("Parquet's logical types", new_leaf.path)


def _compression(footer: "FileMetaData") -> str | dict[str, str]:
    """Return a file's codec, or each column's if they differ."""
    if not footer.num_row_groups:
        return "SNAPPY"
    codecs = {}
    for index in range(footer.num_columns):
        chunk = footer.row_group(0).column(index)
        codecs[chunk.path_in_schema] = _CODECS.get(chunk.compression, chunk.compression)
    distinct = set(codecs.values())
    if len(distinct) == 1:
        return distinct.pop()
    return codecs
