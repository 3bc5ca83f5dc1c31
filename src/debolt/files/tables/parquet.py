"""Parquet, as one file or as a folder of partitions."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from debolt.errors import InputError
from debolt.files.tables.base import Edits, Table, check_size
from debolt.files.tables.column import Reading, as_array

SUFFIXES = (".parquet",)


class ParquetTable(Table):
    def __init__(self, path: Path, reading: Reading) -> None:
        from pyarrow import dataset

        try:
            files = dataset.dataset(path, format="parquet", partitioning="hive")
            check_size(path, files.count_rows(), len(files.schema))
            self._path, self._table = path, files.to_table()
            self._parts = [(Path(own.path), own.count_rows(), own.physical_schema) for own in files.get_fragments()]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"can't read {path} as Parquet: {error}") from None
        if not all(self._table.shape):
            raise InputError(f"{path} has no rows of data")
        super().__init__(str(path), self._table.column_names, self._table.shape, reading)

    def writes(self, path: Path) -> bool:
        return path.suffix.lower() in SUFFIXES or (self._path.is_dir() and not path.suffix)

    def why_not_data(self, column: int) -> str | None:
        """A data frame's index is stored as columns."""
        index = (self._table.schema.pandas_metadata or {}).get("index_columns", ())
        return "the index" if self.names[column] in index else super().why_not_data(column)

    def why_fixed(self, column: int) -> str | None:
        return None if self.names[column] in self._parts[0][2].names else "it names the partitions"

    def write(self, path: Path, edits: Edits) -> None:
        from pyarrow.parquet import write_table

        table, start = self._table, 0
        for column, array in edits.items():
            field = table.schema.field(column)
            same = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            kept = array.type == same or (array.type == pa.string() and same == pa.large_string())
            array = _encoded(array.cast(same), table[column].chunk(0)) if kept else array
            table = table.set_column(
                column, field.with_type(array.type).with_nullable(field.nullable or array.null_count > 0), array
            )
            table = table if kept else _as_floats_to_pandas(table, field.name)
        if self._path.is_dir():
            path.unlink()
        for file, rows, schema in self._parts:
            target = path / file.relative_to(self._path) if self._path.is_dir() else path
            target.parent.mkdir(parents=True, exist_ok=True)
            write_table(table.slice(start, rows).select([own for own in schema.names if own in self.names]), target)
            start += rows

    def _line(self, row: int) -> str:
        return f"{self.source}, row {row + 1}"

    def _array(self, column: int) -> Any:
        return as_array(self._table[column])


def is_partitioned(path: Path) -> bool:
    return path.is_dir() and any(path.rglob("*.parquet"))


def write(path: Path, names: list[str], columns: list[Any]) -> None:
    from pyarrow.parquet import write_table

    write_table(pa.table(columns, names), path)


def _encoded(array: Any, like: Any) -> Any:
    """With the same dictionary, if `like` has one, since its order may matter."""
    if not pa.types.is_dictionary(like.type):
        return array
    labels = pa.concat_arrays([like.dictionary, array.drop_null()]).unique()
    indices = pa.compute.index_in(array, labels).cast(like.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, labels, ordered=like.type.ordered)


def _as_floats_to_pandas(table: Any, name: str) -> Any:
    """pandas would otherwise turn a column back into the type that it had."""
    if not (facts := table.schema.pandas_metadata):
        return table
    for own in (own for own in facts["columns"] if own["field_name"] == name):
        own.update(pandas_type="float64", numpy_type="float64", metadata=None)
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(facts).encode()})
