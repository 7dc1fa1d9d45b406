"""Text that a spreadsheet would run as a formula, and the apostrophe that keeps it text."""

import pyarrow.compute as pc

from moe.io.tables.cells import Column

# Earlier apostrophes count too, so that taking one off always gives the cell back.
_FORMULA = r"(?s)^'*(\s*[-=+@]|[\t\r])."
_SIGNED_NUMBER = r"(?i)^'*\s*[-+]([\d.,][\d.,' ]*([ed][-+]?\d+)?%?|inf|infinity|nan|-)\s*$"


def escape_formulas(cells: Column) -> Column:
    """The cells, with an apostrophe before those like =1+1. Signed numbers stay as they are."""
    risky = _is_formula(cells)
    if not pc.any(risky).as_py():
        return cells
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescape_formulas(cells: Column) -> Column:
    """The cells as they were before `escape_formulas`."""
    marked = pc.starts_with(cells, "'")
    if not pc.any(marked).as_py():
        return cells
    return pc.if_else(pc.and_(marked, _is_formula(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _is_formula(cells: Column) -> Column:
    signed = pc.match_substring_regex(cells, _FORMULA)
    if not pc.any(signed).as_py():
        return signed
    return pc.and_not(signed, pc.match_substring_regex(cells, _SIGNED_NUMBER))
