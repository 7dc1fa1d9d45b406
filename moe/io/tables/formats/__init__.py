"""The file formats, one to a module, and which ending means which."""

from pathlib import Path

from moe.io.tables.formats.base import Source
from moe.io.tables.formats.ecsv import EcsvFile
from moe.io.tables.formats.excel import ExcelFile
from moe.io.tables.formats.fits import FitsFile
from moe.io.tables.formats.hdf5 import Hdf5File
from moe.io.tables.formats.npz import NpzFile
from moe.io.tables.formats.parquet import ParquetFile
from moe.io.tables.formats.root import RootFile
from moe.io.tables.formats.text import TextFile

FORMATS: tuple[type[Source], ...] = (
    *(TextFile, ParquetFile, Hdf5File, NpzFile),
    *(RootFile, FitsFile, EcsvFile, ExcelFile),
)


def find_format(path: Path) -> type[Source]:
    """A folder is a Parquet data set, and a file with an unknown ending is text."""
    if path.is_dir():
        return ParquetFile
    name = path.name.lower()
    known = (kind for kind in FORMATS if name.endswith((*kind.endings, *kind.read_only_endings)))
    return next(known, TextFile)
