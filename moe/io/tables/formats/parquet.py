"""Parquet files, and folders of them that may be partitioned as Hive does it."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet

from moe.errors import InputError
from moe.io.tables.arrays import Array
from moe.io.tables.cells import is_text
from moe.io.tables.formats.base import ArraySource
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns

_GROUP_CELLS = 2**21
# What these libraries note in a file only describes its columns.
_OWN_NOTES = (b"pandas", b"ARROW:schema")


class ParquetFile(ArraySource):
    endings = (".parquet", ".pq")
    nullable = True

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        self._folder = _open_folder(path) if path.is_dir() else None
        if self._folder is None:
            with pyarrow.parquet.ParquetFile(path) as file:
                self.schema, n_rows = file.schema_arrow, file.metadata.num_rows
        else:
            self.schema, n_rows = self._folder.schema, self._folder.count_rows()
        self._set_columns(
            Array(field.name, (n_rows,), field.name, is_list=pa.types.is_nested(field.type))
            for field in self.schema
        )

    def list_extras(self, read: Collection[str]) -> list[str]:
        notes = set(self.schema.metadata or ()) - set(_OWN_NOTES)
        return ["its metadata"] if notes or any(field.metadata for field in self.schema) else []

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        first = next(batches)
        labels = [name for name in first.column_names if is_text(first[name])]
        with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=labels) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_table(batch)

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        (source,) = sources
        schema = pa.schema([*source.schema, *new.schema], source.schema.metadata)
        batches = source._read(source.names, max(1_024, _GROUP_CELLS // len(schema)))
        joined = ([*old, *new.take(len(old[0])).columns] for old in batches)
        cls.write((pa.table(columns, schema=schema) for columns in joined), path)
        return []

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        if self._folder is not None:
            batches = self._folder.to_batches(columns=keys, batch_size=size, batch_readahead=1)
            yield from (batch.columns for batch in batches)
        elif size >= self.n_rows:
            with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False) as file:
                yield file.read(keys).select(keys).columns
        else:
            with pyarrow.parquet.ParquetFile(
                self.path, buffer_size=2**20, pre_buffer=False
            ) as file:
                for batch in file.iter_batches(size, columns=keys):
                    yield batch.select(keys).columns


def _open_folder(path: Path) -> Any:
    from pyarrow import dataset

    endings = ParquetFile.endings
    files = [str(file) for file in sorted(path.rglob("[!._]*")) if file.suffix.lower() in endings]
    if not (files := [file for file in files if Path(file).is_file()]):
        raise InputError(f'{path} is a folder. Name its files, as in "{path}/*.csv".')
    # As text, the values in the folders' names keep their spelling, as cells of text do.
    names = dataset.dataset(files, partitioning="hive", partition_base_dir=str(path)).schema.names
    schemas = [pyarrow.parquet.read_schema(file) for file in files]
    stored = pa.unify_schemas(schemas, promote_options="permissive")
    keys = pa.schema([(name, pa.string()) for name in names if name not in stored.names])
    return dataset.dataset(
        files,
        pa.schema([*stored, *keys], stored.metadata),
        partitioning=dataset.partitioning(keys, flavor="hive"),
        partition_base_dir=str(path),
    )
