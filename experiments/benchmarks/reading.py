"""`read_table` beside each format's own library, both from the file to a data frame."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import uproot
from astropy.table import Table

from experiments.common import arguments, timed
from moe.tables import read_table, write_table


def read_group(path):
    with h5py.File(path) as file:
        return pd.DataFrame({name: dataset[:] for name, dataset in file["events"].items()})


def read_compound(path):
    with h5py.File(path) as file:
        return pd.DataFrame(file["events"][:])


def write_compound(rows, path):
    with h5py.File(path, "w") as file:
        file["events"] = rows.to_records(index=False)


def read_tree(path):
    with uproot.open(path) as file:
        return pd.DataFrame(file["events"].arrays(library="np"))


# Each format's writer, its library's reader, and the most cells that it is tried on.
FORMATS = {
    "csv": (write_table, lambda path: pyarrow.csv.read_csv(path).to_pandas(), np.inf),
    "parquet": (write_table, lambda path: pyarrow.parquet.read_table(path).to_pandas(), np.inf),
    "group.h5": (write_table, read_group, np.inf),
    "compound.h5": (write_compound, read_compound, np.inf),
    "fixed.h5": (lambda rows, path: rows.to_hdf(path, key="events"), pd.read_hdf, np.inf),
    "table.h5": (lambda rows, path: rows.to_hdf(path, key="e", format="t"), pd.read_hdf, np.inf),
    "npz": (write_table, lambda path: pd.DataFrame(dict(np.load(path))), np.inf),
    "root": (write_table, read_tree, np.inf),
    "fits": (write_table, lambda path: Table.read(path).to_pandas(), np.inf),
    "ecsv": (write_table, lambda path: Table.read(path).to_pandas(), 2e6),
    "xlsx": (write_table, lambda path: pd.read_excel(path, engine="calamine"), 5e5),
}


def measure(ending, n_rows, n_columns, folder, rng):
    write, read, most = FORMATS[ending]
    n_rows = int(n_rows * min(1, most / (max(args.cells))))
    rows = pd.DataFrame(rng.normal(size=(n_rows, n_columns - 1))).add_prefix("x")
    path = Path(folder, f"rows.{ending}")
    write(rows.assign(count=rng.integers(0, 1_000, n_rows)), path)
    del rows
    times = [[timed(lambda one=one: one(path)) for one in (read_table, read)] for _ in range(3)]
    path.unlink()
    ours, theirs = np.min(times, axis=0)
    return {"format": ending, "columns": n_columns, "rows": n_rows, "moe_s": ours, "own_s": theirs}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[4_000_000, 40_000_000])
    parser.add_argument("--columns", type=int, nargs="+", default=[10, 200])
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory(dir=args.out) as folder:
        table = pd.DataFrame(
            measure(ending, cells // n_columns, n_columns, folder, rng)
            for ending in args.only
            for n_columns in args.columns
            for cells in args.cells
        )
    table["ratio"] = table.moe_s / table.own_s
    table["growth"] = table.moe_s / table.groupby(["format", "columns"]).moe_s.shift()
    table.to_csv(args.out / "reading.csv", index=False)
    print(table.round(3).to_string(index=False))
