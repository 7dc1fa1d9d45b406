"""Imports point one way."""

import ast
from pathlib import Path

import moe

# A module may import its own part, and those before it.
ORDER = (
    *(
        "errors",
        "randomness",
        "checks",
        "method_names",
        "limits",
        "temporary_files",
        "files",
        "parallel",
        "backend",
        "cluster",
        "gaussian",
    ),
    *("io.tables", "data", "tables", "parts", "losses", "layers", "training", "inspection"),
    *(
        "callbacks",
        "regions",
        "nature",
        "fitting",
        "io",
        "estimators",
        "physics",
        "datasets",
        "evaluation",
    ),
    *("workflows", "cli", "__main__"),
)


def find_place(module):
    places = (k for k, part in enumerate(ORDER) if f"{module}.".startswith(f"moe.{part}."))
    return next(places, -1)


def test_no_module_imports_from_a_later_part():
    root, backwards, count = Path(moe.__file__).parent, [], 0
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("moe"):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                backwards += [(module, n) for n in names if find_place(n) > find_place(module)]
                count += 1
    assert count > 500 and not backwards
