"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "ampcore"
# A module may import from its own part of the package, and from those in earlier rows.
LAYERS = [
    ["_native", "_memory", "_progress"],
    ["_validation"],
    ["_vectors", "_threads"],
    ["_krylov", "_config", "_models", "_matrix"],
    ["_posterior"],
    ["_results", "priors", "channels", "matrices", "metrics"],
    ["_options", "_state_evolution"],
    ["_solvers", "_pursuits"],
    ["_gibbs"],
    ["_recover"],
    ["sklearn", "plot"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


@pytest.mark.parametrize("module", [m for m in MODULES if m != Path("__init__.py")], ids=str)
def test_a_module_imports_only_from_below(module):
    own, package = module.parts[0].removesuffix(".py"), ".".join(["ampcore", *module.parts[:-1]])
    used = {
        f"{resolve_name('.' * node.level + (node.module or ''), package)}.{name.name}".split(".")[1]
        for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.level
        for name in node.names
    }
    assert {part for part in used - {own} if LEVELS[part] >= LEVELS[own]} == set()
