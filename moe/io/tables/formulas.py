"""Derived columns, such as area = length * width.

One piece of code works them out for a file, for a data frame and in an exported graph. So they
are in double precision, times count in seconds, and NaN stands for what is unknown.
"""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe import checks
from moe.errors import InputError, argument
from moe.io.tables import cells
from moe.io.tables.expressions import FUNCTIONS, Expression
from moe.io.tables.names import find_column
from moe.io.tables.quantities import read_quantities

# Gives a column as floats. With a label, it gives 1 where the column has that label, and else 0.
ReadColumn: TypeAlias = Callable[[str, str | None], Any]


class Formula(Expression):
    """The expression of one derived column.

    Attributes:
        inputs: the arguments with which it reads its columns. See `ReadColumn`.
        is_condition: whether its values are true and false.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text, str)
        self.inputs: list[tuple[str, str | None]] = []
        self(lambda *read: self.inputs.append(read) or np.ones(1))  # type: ignore[func-returns-value]
        match self._tree.body:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not() | ast.Invert()):
                self.is_condition = True
            case other:
                self.is_condition = (
                    isinstance(other, ast.Call) and ast.unparse(other.func) == "missing"
                )

    def __call__(self, read: ReadColumn, xp: Any = np) -> Any:
        """The values: NaN where undefined, as log(0) is, and infinite where an input is so.

        Args:
            xp: NumPy, or its stand-in for an export.
        """
        algebra = _Doubles(functools.cache(read), xp)
        try:
            with np.errstate(all="ignore"):
                columns = {name: _Column(name) for name in self.columns}
                values = algebra.as_numbers(self._evaluate(self._tree.body, algebra, columns))
        except (TypeError, OverflowError, RecursionError) as error:
            raise InputError(f'"{self.text}" cannot be worked out: {error}.') from error
        values = xp.where(xp.isinf(values), np.nan, values)
        for name, label in self.inputs:
            values = xp.where(xp.isinf(algebra.read(name, label)), np.inf, values)
        return values

    def _syntax_error(self) -> InputError:
        return InputError(
            f'"{self.text}" is not a formula of columns. Write one like "log10(size / width**2)", '
            f"with arithmetic, comparisons and {checks.listing(FUNCTIONS)}."
        )


class Formulas:
    """Derived columns by name. Each may read those before it."""

    def __init__(self, texts: Mapping[str, str] | None = None) -> None:
        texts = {} if texts is None else texts
        if not isinstance(texts, Mapping) or not all(
            isinstance(word, str) and word for pair in texts.items() for word in pair
        ):
            raise InputError(
                f'derive must give a formula for each name, as in {{"area": "length * width"}}, '
                f"not {texts!r}."
            )
        self.texts, self.formulas = dict(texts), dict[str, Formula]()
        for name, text in texts.items():
            formula = Formula(text)
            if later := [read for read in formula.columns if read in texts and read not in self]:
                raise InputError(
                    f'The formula for "{name}" reads "{later[0]}", which is not derived before it. '
                    f"A derived column needs a new name. Check {argument('derive')}."
                )
            self.formulas[name] = formula

    def __contains__(self, name: object) -> bool:
        return name in self.formulas

    def __bool__(self) -> bool:
        return bool(self.formulas)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulas, (self.texts,)

    def list_inputs(self, names: Iterable[str]) -> list[tuple[str, str | None]]:
        """How the derived ones among these columns read the stored ones. See `ReadColumn`."""
        found: dict[tuple[str, str | None], None] = {}
        for formula in (self.formulas[name] for name in self._list_needed(names)):
            found |= {read: None for read in formula.inputs if read[0] not in self}
        return list(found)

    def expand(self, names: Collection[str]) -> list[str]:
        """The stored columns that it takes to have these, in their order."""
        stored, found = [name for name in names if name not in self], []
        for name in names:
            inputs = self.list_inputs([name]) if name in self else ()
            found += [find_column(read, stored) or read for read, _ in inputs] or [name]
        return list(dict.fromkeys(found))

    def can_compute(self, name: str, stored: Sequence[str]) -> bool:
        return all(find_column(read, stored) for read in self.expand([name]))

    def select_for(self, stored: Sequence[str]) -> "Formulas":
        """Without the formulas whose results a table holds in place of their inputs."""
        given = [
            n for n in self.texts if find_column(n, stored) and not self.can_compute(n, stored)
        ]
        return (
            Formulas({n: text for n, text in self.texts.items() if n not in given})
            if given
            else self
        )

    def compute(self, names: Iterable[str], read: ReadColumn, xp: Any = np) -> dict[str, Any]:
        """The derived ones among these columns, and any that they read."""
        derived: dict[str, Any] = {}

        def read_any(name: str, label: str | None) -> Any:
            if name in derived and label is not None:
                raise TypeError(f'"{name}" holds numbers, so compare it with no quoted text')
            return derived[name] if name in derived else read(name, label)

        for name in self._list_needed(names):
            derived[name] = self.formulas[name](read_any, xp)
        return derived

    def _list_needed(self, names: Iterable[str]) -> list[str]:
        needed = set(names)
        for name in reversed(self.formulas):
            needed.update(self.formulas[name].columns if name in needed else ())
        return [name for name in self.formulas if name in needed]


def read_cells(batch: pa.Table, missing: tuple[str, ...]) -> ReadColumn:
    """Gives formulas the columns of a batch of stored cells."""

    def read(name: str, label: str | None) -> NDArray:
        column = batch[find_column(name, batch.column_names)]
        if label is None:
            return read_quantities(column, missing, None)
        labels = cells.as_labels(column, missing, [label])
        return pc.equal(labels, label).cast(pa.float64()).to_numpy()

    return read


@dataclass(frozen=True)
class _Column:
    """A column that is yet to be read, as numbers or by a label."""

    name: str


@dataclass(frozen=True)
class _Doubles:
    """The `Algebra` of formulas. True is 1 and false is 0."""

    read: ReadColumn
    xp: Any

    def as_numbers(self, operand: Any) -> Any:
        if isinstance(operand, str):
            raise TypeError("quoted text can only be compared with a column, by ==, != or in")
        return self.read(operand.name, None) if isinstance(operand, _Column) else operand

    def from_constant(self, value: object) -> Any:
        if isinstance(value, str) and value.strip():
            return cells.tidy_label(value)
        if not isinstance(value, int | float):
            raise TypeError(f"{value!r} is no value. Find blanks with missing(column)")
        return np.float64(value)

    def apply(self, function: str, operand: Any) -> Any:
        values = self.as_numbers(operand)
        if function == "missing":
            return self.xp.where(self.xp.isnan(values), 1.0, 0.0)
        return getattr(self.xp, function)(values)

    def calculate(self, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        left, right = self.as_numbers(left), self.as_numbers(right)
        if operation not in (operator.floordiv, operator.mod):
            return self._keep_unknown(operation(left, right), left, right)
        quotient = self.xp.floor(left / right)
        return quotient if operation is operator.floordiv else left - quotient * right

    def compare(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        for column, label in ((left, right), (right, left)):
            is_match = isinstance(column, _Column) and isinstance(label, str)
            if is_match and relation in (operator.eq, operator.ne):
                equal = self.read(column.name, label)
                return equal if relation is operator.eq else self.negate(equal)
        left, right = self.as_numbers(left), self.as_numbers(right)
        return self._keep_unknown(self.xp.where(relation(left, right), 1.0, 0.0), left, right)

    def as_truth(self, operand: Any, only_0_and_1: bool) -> Any:
        return self.compare(operator.ne, operand, np.float64(0))

    def negate(self, truth: Any) -> Any:
        return 1 - truth

    def both(self, left: Any, right: Any) -> Any:
        """False if either is false, even where the other is unknown."""
        return self.xp.where(left == 0, 0.0, self.xp.where(right == 0, 0.0, left * right))

    def _keep_unknown(self, result: Any, *operands: Any) -> Any:
        for operand in operands:
            result = self.xp.where(self.xp.isnan(operand), np.nan, result)
        return result
