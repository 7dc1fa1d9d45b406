"""ROOT's TTree and RNTuple, through uproot."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from moe.io.tables.arrays import Array, list_fields, to_numpy
from moe.io.tables.formats.base import (
    ArraySource,
    CannotCopy,
    choose_tables,
    import_extra,
    list_tables,
)
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns
from moe.parallel import in_parallel

# Readers unpack a basket whole, however few of its rows they need.
_BASKET_ROWS = 2**15
# uproot cannot add a branch to a tree, nor write every kind of branch again. New columns then go
# to a friend of the tree, which has its name and this ending, and is read as a part of it.
_FRIEND = "_predictions"


class RootFile(ArraySource):
    endings = (".root",)

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        with _open(path) as file:
            self._trees = [name for name in (key, key + _FRIEND) if name in file]
            self._set_columns(array for name in self._trees for array in _list_arrays(file, name))

    @classmethod
    def find_tables(cls, path: Path, pattern: str | None) -> list[str]:
        with _open(path) as file:
            trees = _list_trees(file)
        friends = {name + _FRIEND for name in trees} - {pattern}
        return choose_tables(path, [name for name in trees if name not in friends], pattern)

    def list_extras(self, read: Collection[str]) -> list[str]:
        with _open(self.path) as file:
            kinds = file.classnames(cycle=False)
        others = [
            name
            for name, kind in kinds.items()
            if name.removesuffix(_FRIEND) not in read and not kind.startswith("TDirectory")
        ]
        return [f"the objects {list_tables(others)}"] if others else []

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        uproot = _import()
        baskets = (
            _to_branches(batch.slice(start, _BASKET_ROWS))
            for batch in batches
            for start in range(0, max(1, len(batch)), _BASKET_ROWS)
        )
        with uproot.recreate(path, compression=uproot.ZSTD(1)) as file:
            _write_tree(file, "events", baskets)

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        remarks = []
        with _open(sources[0].path) as original:
            # Each source's last tree is written again with the new columns, or else gets a friend.
            rewritten = {s._trees[-1] for s in sources if _can_rewrite(original[s._trees[-1]])}
            with _copy_without(original, rewritten, path) as file:
                for source in sources:
                    if (name := source._trees[-1]) in rewritten:
                        _rewrite(original[name], file, name, new)
                    else:
                        name += _FRIEND
                        sizes = np.diff(
                            [*range(0, max(1, source.n_rows), _BASKET_ROWS), source.n_rows]
                        )
                        _write_tree(file, name, (_to_branches(new.take(size)) for size in sizes))
                    if name != source.key:
                        remarks.append(
                            f'uproot cannot write "{source.key}" again as it is, so the new '
                            f'columns are in a friend: {source.key}->AddFriend("{name}").'
                        )
        return remarks

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        with _open(self.path) as file:
            trees = {name: file[name] for name in self._trees}
            fields = [trees[tree][name] for tree, name in keys]
            longest = max(_count_basket_rows(trees[tree], name) for tree, name in keys)
            step = -(-size // longest) * longest
            for first in range(0, self.n_rows, step):
                last = min(first + step, self.n_rows)
                arrays = in_parallel(partial(_read_field, first, last), fields)
                for start in range(0, last - first, size):
                    yield [array[start : start + size] for array in arrays]


def _import() -> ModuleType:
    return import_extra("uproot", "root")


def _open(path: Path) -> Any:
    uproot = _import()
    return uproot.open({path: None}, array_cache=None, handler=uproot.MultithreadedFileSource)


def _list_trees(file: Any) -> list[str]:
    kinds = file.classnames(cycle=False).items()
    return [key for key, kind in kinds if kind.endswith(("TTree", "Tuple", "tuple", "tupleD"))]


def _is_tree(table: Any) -> bool:
    return isinstance(table, _import().TTree)


def _list_arrays(file: Any, tree_name: str) -> Iterator[Array]:
    """A split branch is named as in "evt/px", and the fields of a record as in "p.x"."""
    uproot, tree = _import(), file[tree_name]
    if not _is_tree(tree):
        for name in tree.keys(recursive=False):
            array = Array(name, (tree.num_entries,), (tree_name, name))
            yield from _list_record_fields(array, _read_field(0, 0, tree[name]).type)
        return
    for name, branch in tree.iteritems(recursive=True, full_paths=True):
        array, how = Array(name, (branch.num_entries,), (tree_name, name)), branch.interpretation
        if branch.branches:
            continue
        if _holds_numbers(branch):
            yield from list_fields(array, how.to_dtype)
        elif isinstance(how, uproot.AsStridedObjects):
            yield from _list_record_fields(array, _read_field(0, 0, branch).type)
        elif isinstance(how, uproot.AsStrings):
            yield array
        elif isinstance(how, uproot.AsJagged) and type(how.content) is uproot.AsDtype:
            yield replace(array, is_list=True)
        else:
            yield replace(array, fault=f"({branch.typename})")


def _list_record_fields(array: Array, kind: pa.DataType) -> Iterator[Array]:
    if pa.types.is_struct(kind):
        for field in kind:
            name, step = f"{array.name}.{field.name}", methodcaller("field", field.name)
            yield from _list_record_fields(array.select(name, array.shape, step), field.type)
    elif pa.types.is_fixed_size_list(kind) and not pa.types.is_nested(kind.value_type):
        yield replace(array, shape=(*array.shape, kind.list_size))
    else:
        yield replace(array, is_list=pa.types.is_nested(kind))


def _holds_numbers(field: Any) -> bool:
    uproot = _import()
    how = type(getattr(field, "interpretation", None))
    return how in (uproot.AsDtype, uproot.AsDouble32, uproot.AsFloat16)


def _read_field(start: int, stop: int, field: Any) -> Any:
    import awkward

    if _holds_numbers(field):
        return field.array(entry_start=start, entry_stop=stop, library="np")
    values = field.array(entry_start=start, entry_stop=stop)
    return awkward.to_arrow(values, extensionarray=False)


def _count_basket_rows(tree: Any, name: str) -> int:
    if _is_tree(tree):
        return int(np.diff(tree[name].entry_offsets).max(initial=1))
    return max([1, *(cluster.num_entries for cluster in tree.cluster_summaries)])


def _can_rewrite(tree: Any) -> bool:
    """Whether uproot would write the same branches, with nothing that describes them lost."""
    if not _is_tree(tree):
        kinds = (_read_field(0, 0, tree[name]).type for name in tree.keys(recursive=False))
        return not any("struct" in str(kind) or "union" in str(kind) for kind in kinds)
    if any(tree.member(n, none_if_missing=True) for n in ("fAliases", "fFriends", "fUserInfo")):
        return False
    return all(
        branch.classname == "TBranch"
        and (branch.count_branch is None or branch.count_branch.title.endswith("/I"))
        and re.fullmatch(
            rf"{re.escape(branch.name)}(\[\w+\]|(\[\d+\])*)/[BbSsIiLlFDOC]", branch.title
        )
        for branch in tree.branches
    )


def _copy_without(original: Any, trees: set[str], path: Path) -> Any:
    """A copy of the file that lacks these trees, open for writing."""
    uproot = _import()
    if trees == set(_list_trees(original)):
        file = uproot.recreate(path, compression=original.file.compression)
        others = {key for key in original.keys(cycle=False) if key not in trees}
        if others:
            file.copy_from(original, filter_name=others.__contains__, require_matches=False)
        return file
    # uproot copies no tree, so the file is copied as bytes. A deleted tree's room stays taken.
    shutil.copyfile(original.file.file_path, path)
    try:
        file = uproot.update(path)
    except AssertionError:
        raise CannotCopy("uproot cannot add to it") from None
    file.compression = original.file.compression
    for key in original.keys(cycle=True):
        if key.rpartition(";")[0] in trees:
            del file[key]
    return file


def _rewrite(tree: Any, file: Any, name: str, new: NewColumns) -> None:
    names = tree.keys(recursive=False)

    def read_basket(start: int) -> dict[str, Any]:
        stop = min(start + _BASKET_ROWS, tree.num_entries)
        own = {n: tree[n].array(entry_start=start, entry_stop=stop) for n in names}
        return own | _to_branches(new.take(stop - start))

    baskets = map(read_basket, range(0, max(1, tree.num_entries), _BASKET_ROWS))
    if _is_tree(tree):
        counters = {
            b.name: b.count_branch.name for b in tree.branches if b.count_branch is not None
        }
        _write_tree(file, name, baskets, title=tree.title, counter_name=counters.get)
    else:
        written = file.mkrntuple(name, next(baskets), tree.header.ntuple_description)
        for basket in baskets:
            written.extend(basket)


def _write_tree(file: Any, name: str, baskets: Iterator[dict[str, Any]], **settings: Any) -> None:
    import awkward

    first = next(baskets)
    kinds = {column: awkward.type(values).content for column, values in first.items()}
    tree = file.mktree(name, kinds, **settings)
    if len(next(iter(first.values()))):
        tree.extend(first)
    for basket in baskets:
        tree.extend(basket)


def _to_branches(rows: pa.Table) -> dict[str, Any]:
    import awkward

    return {
        name: awkward.from_arrow(pa.array(values, pa.string()), generate_bitmasks=False)
        if values.dtype == object
        else values
        for name, values in to_numpy(rows).items()
    }
