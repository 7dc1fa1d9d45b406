"""The language of cuts and of derived columns, as in "Ze < 30 and log10(Ne) > 4.8".

Python parses it, and only arithmetic, comparisons and a few functions are worked out. As in SQL,
a comparison with a blank is neither true nor false.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, Protocol

from moe.errors import InputError

FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "missing")
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NODES = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.List, ast.Tuple),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Invert, ast.USub, ast.UAdd),
    *(ast.BinOp, *_ARITHMETIC, ast.Compare, *_COMPARISONS, ast.In, ast.NotIn),
)
_TOKENS = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|`(?P<name>[^`]*)`|(?P<both>&&?)|(?P<either>\|\|?)"""
    r"|(?<![<>=!])=(?!=)|(?P<remark>#)|(?<![\w.])(?P<dotted>[^\W\d]\w*(\.\w+)+)"
)
_MOST_CHARACTERS = 2_000


class Algebra(Protocol):
    """The operations of the language, on values of one kind. A fault is a TypeError."""

    def from_constant(self, value: object) -> Any: ...
    def apply(self, function: str, operand: Any) -> Any: ...
    def calculate(self, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any: ...
    def compare(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any: ...
    def as_truth(self, operand: Any, only_0_and_1: bool) -> Any: ...
    def negate(self, truth: Any) -> Any: ...
    def both(self, left: Any, right: Any) -> Any: ...


class Expression:
    """A parsed expression. Names with spaces go in backticks.

    Args:
        column: gives the table's spelling of a name, or raises.

    Attributes:
        columns: those that the expression reads.
    """

    def __init__(self, text: str, column: Callable[[str], str]) -> None:
        self.text = text
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"An expression may have up to {_MOST_CHARACTERS} characters.")
        quoted: dict[str, str] = {}
        self._may_mean_bits = False

        def respell(match: re.Match[str]) -> str:
            if (name := match["dotted"] or match["name"]) is not None:
                quoted[key := f"quoted__{len(quoted)}"] = name
                return key
            if match["remark"]:
                # Python would take the rest of the condition for a comment.
                raise self._syntax_error()
            self._may_mean_bits |= match[0] in ("&", "|")
            return match["text"] or (
                " and " if match["both"] else " or " if match["either"] else "=="
            )

        try:
            self._tree = ast.parse(_TOKENS.sub(respell, text).strip(), mode="eval")
        except (SyntaxError, ValueError, RecursionError):
            raise self._syntax_error() from None
        nodes = list(ast.walk(self._tree))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        if not all(isinstance(node, _NODES) for node in nodes) or any(
            getattr(call.func, "id", None) not in FUNCTIONS or len(call.args) != 1 for call in calls
        ):
            raise self._syntax_error()
        self.columns: list[str] = []
        for node in nodes:
            if isinstance(node, ast.Name) and not any(node is call.func for call in calls):
                node.id = column(quoted.get(node.id, node.id))
                self.columns.append(node.id)
        if not self.columns:
            raise self._syntax_error()

    def _evaluate(self, node: ast.expr, algebra: Algebra, columns: dict[str, Any]) -> Any:
        def value(child: ast.expr) -> Any:
            return self._evaluate(child, algebra, columns)

        def truth(child: ast.expr, bits: bool = self._may_mean_bits) -> Any:
            if is_constant(child):
                raise TypeError("each side of and, or, & and | must be a condition on a column")
            return algebra.as_truth(value(child), only_0_and_1=bits)

        def either(left: Any, right: Any) -> Any:
            return algebra.negate(algebra.both(algebra.negate(left), algebra.negate(right)))

        def compare(left: Any, sign: ast.cmpop, right: ast.expr) -> Any:
            listed = isinstance(right, ast.List | ast.Tuple)
            if not isinstance(sign, (ast.In, ast.NotIn, *((ast.Eq, ast.NotEq) if listed else ()))):
                return algebra.compare(_COMPARISONS[type(sign)], left, value(right))
            if not listed and not is_constant(right):
                raise TypeError("in takes a list, as in kind in ['p', 'Fe']")
            members = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
            matches = [algebra.compare(operator.eq, left, value(member)) for member in members]
            found = functools.reduce(either, matches or [algebra.compare(operator.ne, left, left)])
            return found if isinstance(sign, ast.In | ast.Eq) else algebra.negate(found)

        match node:
            case ast.Name(name):
                return columns[name]
            case ast.Constant(constant):
                return algebra.from_constant(constant)
            case ast.Call(ast.Name(function), [argument]):
                return algebra.apply(function, value(argument))
            case ast.UnaryOp(ast.Not() | ast.Invert() as sign, operand):
                return algebra.negate(truth(operand, isinstance(sign, ast.Invert)))
            case ast.UnaryOp(sign, operand):
                factor = algebra.from_constant(-1 if isinstance(sign, ast.USub) else 1)
                return algebra.calculate(operator.mul, factor, value(operand))
            case ast.BinOp(left, sign, right):
                return algebra.calculate(_ARITHMETIC[type(sign)], value(left), value(right))
            case ast.BoolOp(word, parts):
                join = algebra.both if isinstance(word, ast.And) else either
                return functools.reduce(join, map(truth, parts))
            case ast.Compare(left, signs, rights):
                links = zip([left, *rights], signs, rights, strict=False)
                return functools.reduce(
                    algebra.both, (compare(value(a), s, b) for a, s, b in links)
                )
        raise self._syntax_error()

    def _syntax_error(self) -> InputError:
        raise NotImplementedError


def is_constant(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))
