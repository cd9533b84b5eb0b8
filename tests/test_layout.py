"""The package's imports are acyclic."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bayes_prior

ROOT = Path(bayes_prior.__file__).parent
PACKAGE_ORDER = [
    "inputs",
    "reference",
    "inference",
    "prevalence",
    "results",
    "ratings",
    "plot_data",
    "plots",
    "report",
    "cli",
]


def list_imports(source):
    """The top-level modules and packages of `bayes_prior` that `source` imports, at any depth."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Relative imports are not checked."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("bayes_prior.")}


def build_import_graph():
    graph = {}
    for path in ROOT.rglob("*.py"):
        name = path.relative_to(ROOT).parts[0].removesuffix(".py")
        graph.setdefault(name, set()).update(list_imports(path.read_text("utf-8")) - {name})
    return graph


def test_every_form_of_import_is_detected():
    source = "import bayes_prior.cli\ndef f():\n from bayes_prior import plots\n"
    source += "from bayes_prior.report.tables import Table"
    assert list_imports(source) == {"cli", "plots", "report"}


def test_every_package_is_in_the_order():
    assert {path.parent.name for path in ROOT.glob("*/*.py")} == set(PACKAGE_ORDER)


def test_a_package_imports_only_earlier_packages():
    """This includes imports through top-level modules, such as `errors` and `estimation`."""
    graph, dependencies = build_import_graph(), {}
    for name in TopologicalSorter(graph).static_order():  # A cycle raises `CycleError`.
        direct = graph.get(name, set())
        dependencies[name] = direct.union(*(dependencies[other] for other in direct))
    for index, package in enumerate(PACKAGE_ORDER):
        assert not dependencies[package] & set(PACKAGE_ORDER[index + 1 :]), package
