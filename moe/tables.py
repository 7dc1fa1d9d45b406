"""Reading and writing tables, and labelled rows in memory or on disk. It does not import Keras."""

from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table, read_table
from moe.io.tables.writer import write_table

__all__ = ["ReadOptions", "Sample", "Stream", "Table", "read_table", "write_table"]
