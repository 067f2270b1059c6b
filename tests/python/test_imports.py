"""The package's modules import each other in one direction only."""

import ast
import graphlib
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

import pytest
from samples import ROOT


def imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def import_graph(folder: Path) -> dict[str, set[str]]:
    """Maps each module of the package in `folder` to the modules of that package which it imports."""
    names = {}
    for path in [*folder.rglob("*.py"), *folder.rglob("*.pyi")]:
        package = ".".join(path.parent.relative_to(folder.parent).parts)
        module = package if path.stem == "__init__" else f"{package}.{path.stem}"
        names[module] = set(imported_names(ast.parse(path.read_bytes()), package))
    # `from a import b` names either the module a.b or something in the module a.
    return {
        module: {name if name in names else name.rpartition(".")[0] for name in imported} & names.keys()
        for module, imported in names.items()
    }


def cycle_in(graph: dict[str, set[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def test_the_package_has_no_import_cycle() -> None:
    graph = import_graph(ROOT / "bindings/python/memplan")
    assert "memplan._script.values" in graph["memplan._script.interpreter"]
    assert not (cycle := cycle_in(graph)), " imports ".join(cycle)


@pytest.mark.parametrize(
    "code",
    [
        "import pkg.a",
        "from .. import a",
        "from pkg.a import name",
        "def f():\n    from ..a import name",
        "if TYPE_CHECKING:\n    from ..a import name",
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path: Path, code: str) -> None:
    (tmp_path / "pkg/inner").mkdir(parents=True)
    (tmp_path / "pkg/a.py").write_text("from .inner import name")
    (tmp_path / "pkg/inner/__init__.py").write_text(code)
    assert set(cycle_in(import_graph(tmp_path / "pkg"))) == {"pkg.a", "pkg.inner"}
