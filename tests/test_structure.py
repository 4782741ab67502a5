"""The convention for underscores, as far as ruff and import-linter cannot hold it."""

import ast

from support import TESTS

MODULES = list((TESTS.parent / "src").rglob("*.py"))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_module_is_named_as_private():
    assert MODULES
    assert not [path for path in MODULES if is_private(path.stem) or is_private(path.parent.name)]


def test_no_module_imports_a_private_name():
    assert not [
        f"{path}: {alias.name}"
        for path in MODULES
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if is_private(alias.name)
    ]
