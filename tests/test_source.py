"""The source as a whole: the order of its imports, its classes' names, and its docstrings."""

import ast
import doctest
import graphlib
import importlib
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

import longstride

pytestmark = pytest.mark.usefixtures("in_this_process")

ROOT = Path(longstride.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")
}
# Each may import only those after it. docs/architecture.md has the same list.
ORDER = """
    __main__ __init__ cli api stages dispatch tuning experiments exporting deploy studies report
    runtime learners integrations agents variant search exploration stats macros envs
    staleness inputs plugins trust seeds errors version
""".split()  # noqa: SIM905


def imported_by(name):
    for node in ast.walk(ast.parse(FILES[name].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("longstride"):
            inside = (f"{node.module}.{each.name}" for each in node.names)
            names = (each.removeprefix("longstride.") for each in (node.module, *inside))
            yield from FILES.keys() & names


def test_no_package_imports_upward_and_no_modules_import_each_other():
    imports = {name: set(imported_by(name)) for name in FILES}
    level = {name: ORDER.index(name.partition(".")[0]) for name in FILES}
    assert [(a, b) for a in imports for b in imports[a] if level[b] < level[a]] == []
    graphlib.TopologicalSorter(imports).prepare()  # which raises on a cycle


def test_no_two_classes_share_a_name():
    modules = defaultdict(list)
    for name, path in FILES.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ClassDef):
                modules[node.name].append(name)
    assert {name: each for name, each in modules.items() if len(each) > 1} == {}


@pytest.mark.parametrize(
    "name", sorted(set(longstride.__all__) - {"InputError", "StudyError", "__version__"})
)
def test_a_public_name_documents_its_arguments_and_result_and_has_an_example(name):
    public = getattr(longstride, name)
    docstring = inspect.cleandoc(public.__doc__)
    arguments = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = re.findall(r"^ {4}\**(\w+): +\S", arguments, re.MULTILINE)
    # The entries for **keywords may name the keywords themselves.
    parameters = inspect.signature(public).parameters.values()
    required = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    assert [each for each in required if each not in explained] == []
    assert inspect.isclass(public) or "\nReturns:\n" in docstring
    assert ">>> " in docstring


@pytest.mark.parametrize("name", sorted(n for n in FILES if ">>>" in FILES[n].read_text("utf-8")))
def test_the_examples_in_docstrings_hold(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"longstride.{name}"))
    assert (failed, bool(attempted)) == (0, True)
