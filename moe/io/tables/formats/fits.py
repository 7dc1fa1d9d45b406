"""FITS tables, through astropy."""

import shutil
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from moe.io.tables.arrays import list_named_arrays, to_numpy
from moe.io.tables.formats.base import (
    ArraySource,
    CannotCopy,
    choose_tables,
    import_extra,
    list_tables,
)
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns

_BLOCK_BYTES = 2**23
# Each part of a FITS file is padded to a multiple of this.
_RECORD_BYTES = 2_880


class FitsFile(ArraySource):
    """A table goes by its extension's name, or by its number where that is no help."""

    endings = (".fits", ".fit", ".fits.gz")
    is_stored_by_row = True

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        with _open_fits(path) as (_, tables):
            hdu = tables[key]
            first, n_rows = hdu.data[:1], hdu.header["NAXIS2"]
            arrays = list_named_arrays({name: first[name] for name in hdu.columns.names})[0]
            _let_go(hdu)
        self._set_columns(replace(array, shape=(n_rows, *array.shape[1:])) for array in arrays)

    @classmethod
    def find_tables(cls, path: Path, pattern: str | None) -> list[str]:
        with _open_fits(path) as (_, tables):
            return choose_tables(path, list(tables), pattern)

    def read_units(self) -> dict[str, str]:
        with _open_fits(self.path) as (_, tables):
            return {column.name: column.unit for column in tables[self.key].columns if column.unit}

    def list_extras(self, read: Collection[str]) -> list[str]:
        with _open_fits(self.path) as (file, tables):
            keys = {id(hdu): key for key, hdu in tables.items()}
            others = [keys.get(id(hdu), hdu.name or "IMAGE") for hdu in file if hdu.size]
        others = [name for name in others if name not in read]
        return [f"the extensions {list_tables(others)}"] * bool(others) + ["its headers and units"]

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        rows = pa.concat_tables(batches)
        columns = {
            name: np.char.encode(values.astype(str)) if values.dtype == object else values
            for name, values in to_numpy(rows).items()
        }
        table = _import("table").Table(columns, meta={"EXTNAME": "EVENTS"}, copy=False)
        table.write(path, format="fits")

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        """astropy loses arrays of varying length when it adds a column, so bytes are copied."""
        with (
            _open_fits(sources[0].path) as (_, tables),
            pa.input_stream(sources[0].path) as old,
            pa.output_stream(path) as out,
        ):
            done = 0
            for hdu in (tables[source.key] for source in sources):
                if hdu.header["XTENSION"] != "BINTABLE":
                    raise CannotCopy("its table is in ASCII")
                place = hdu.fileinfo()
                _copy_bytes(old, out, place["hdrLoc"] - done)
                old.read(place["datLoc"] - place["hdrLoc"])
                _extend_hdu(hdu.header, old, out, new)
                old.read(place["datSpan"] - hdu.size)
                done = place["datLoc"] + place["datSpan"]
            shutil.copyfileobj(old, out)
        return []

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        with _open_fits(self.path) as (_, tables):
            hdu = tables[self.key]
            # Scaled integers, truth values and text are converted column by column, on first use.
            columns = [_mask_blanks(hdu.data[key], hdu.columns[key]) for key in keys]
            for start in range(0, self.n_rows, size):
                yield [column[start : start + size] for column in columns]
            _let_go(hdu)


def _import(module: str) -> ModuleType:
    return import_extra(f"astropy.{module}", "fits")


@contextmanager
def _open_fits(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The file, and its tables by key."""
    fits = _import("io.fits")
    with warnings.catch_warnings():
        # Few headers follow the standard in every letter.
        warnings.simplefilter("ignore", fits.verify.VerifyWarning)
        file = fits.open(path, character_as_bytes=True, lazy_load_hdus=False)
    with file:
        names = [hdu.name for hdu in file]
        yield (
            file,
            {
                hdu.name if hdu.name and names.count(hdu.name) == 1 else str(k): hdu
                for k, hdu in enumerate(file)
                if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.is_image
            },
        )


def _let_go(hdu: Any) -> None:
    """On closing a file, astropy would copy each column that is still mapped into memory."""
    for column in hdu.columns:
        del column.array


def _extend_hdu(header: Any, old: pa.NativeFile, out: pa.NativeFile, new: NewColumns) -> None:
    """Write the header, each row's own bytes with the new columns after them, and the heap."""
    header, width, n_rows = header.copy(), header["NAXIS1"], header["NAXIS2"]
    empty = _import("table").Table(new.take_fixed_width(0))
    added = _import("io.fits").table_to_hdu(empty, character_as_bytes=True).columns
    row = np.dtype([("", f"V{width}"), *added.dtype.newbyteorder(">").descr])
    for number, column in enumerate(added, header["TFIELDS"] + 1):
        header[f"TTYPE{number}"], header[f"TFORM{number}"] = column.name, str(column.format)
    header.update(NAXIS1=row.itemsize, TFIELDS=header["TFIELDS"] + len(added))
    if "THEAP" in header:
        header["THEAP"] += n_rows * (row.itemsize - width)
    for stale in ("CHECKSUM", "DATASUM"):
        header.remove(stale, ignore_missing=True)
    out.write(header.tostring().encode("ascii"))
    size = max(1, _BLOCK_BYTES // row.itemsize)
    for start in range(0, n_rows, size):
        count = min(size, n_rows - start)
        columns = [np.frombuffer(old.read(count * width), row[0])]
        for values in new.take_fixed_width(count).values():
            columns.append(np.where(values, ord("T"), ord("F")) if values.dtype == bool else values)
        out.write(np.rec.fromarrays(columns, row).tobytes())
    _copy_bytes(old, out, header["PCOUNT"])
    out.write(bytes(-(n_rows * row.itemsize + header["PCOUNT"]) % _RECORD_BYTES))


def _copy_bytes(old: pa.NativeFile, out: pa.NativeFile, count: int) -> None:
    for start in range(0, count, _BLOCK_BYTES):
        out.write(old.read(min(_BLOCK_BYTES, count - start)))


def _mask_blanks(values: NDArray, column: Any) -> NDArray:
    """An integer column may name the stored value that means no value."""
    values = np.asarray(values)
    if not isinstance(column.null, int):
        return values
    return np.ma.masked_equal(values, column.null * (column.bscale or 1) + (column.bzero or 0))
