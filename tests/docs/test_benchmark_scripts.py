"""The benchmarks do not run in the tests, so a rename could break them unnoticed."""

import ast
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[2] / "benchmarks").rglob("*.py"))
PACKAGES = {"fmus", "harness", "specs", "surrogates"}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_names_that_a_benchmark_imports_exist(script):
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in PACKAGES:
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
