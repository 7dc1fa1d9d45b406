"""Conditions on rows. A row passes only if its condition is true, and so not if it is unknown."""

import ast
import copy
import keyword
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks
from moe.errors import InputError
from moe.io.tables import operands
from moe.io.tables.dates import UnclearDate
from moe.io.tables.expressions import FUNCTIONS, Algebra, Expression, is_constant


class Cut(Expression):
    """A condition on a table's columns, worked out exactly."""

    def __call__(self, frame: pd.DataFrame) -> NDArray:
        """Which rows pass."""
        try:
            columns = {name: operands.from_column(frame[name]) for name in set(self.columns)}
            with np.errstate(all="ignore"):
                passed = self._evaluate(self._tree.body, operands, columns)
        except (TypeError, ArithmeticError, RecursionError, UnicodeError, UnclearDate) as error:
            raise InputError(f'"{self.text}" cannot be worked out: {error}.') from error
        if passed.kind != "truth" and passed.known.any():
            raise self._syntax_error()
        return (passed.values == 1) & passed.known

    def split_terms(self) -> list["Cut"]:
        """The conditions that this one joins by "and"."""
        terms, found = [copy.deepcopy(self._tree.body)], []
        for term in terms:
            if isinstance(term, ast.BoolOp) and isinstance(term.op, ast.And):
                terms += term.values
                continue
            functions = [node.func for node in ast.walk(term) if isinstance(node, ast.Call)]
            for node in ast.walk(term):
                if isinstance(node, ast.Name) and node not in functions:
                    plain = node.id.isidentifier() and not keyword.iskeyword(node.id)
                    node.id = node.id if plain else f"`{node.id}`"
            # A bare number is a condition only beside "and".
            text = ast.unparse(term)
            is_condition = isinstance(term, ast.Compare | ast.BoolOp | ast.UnaryOp)
            found.append(Cut(text if is_condition else f"not not {text}", str))
        return found

    def _evaluate(self, node: ast.expr, algebra: Algebra, columns: dict[str, Any]) -> Any:
        result = super()._evaluate(node, algebra, columns)
        is_sum = isinstance(node, ast.BinOp) and is_constant(node)
        if is_sum and not np.isfinite(result.values.astype(float)).all():
            raise TypeError(f"{ast.unparse(node)} is no finite number")
        return result

    def _syntax_error(self) -> InputError:
        return InputError(
            f'"{self.text}" is not a condition on columns. Write one like "zenith < 30 and '
            f"primary == 'iron'\", with arithmetic and {checks.listing(FUNCTIONS)}."
        )
