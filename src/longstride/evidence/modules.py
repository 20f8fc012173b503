"""Whose a module is, which others it imports, and which release of a package is installed."""

import ast
import contextlib
import functools
import importlib.metadata
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Homebrew, for one, reaches it through a symlink.
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and not Python's, ours or an installed library's."""
    file = getattr(module, "__file__", None)
    if module is None or file is None or module.__name__.partition(".")[0] == "longstride":
        return False
    return is_users_file(Path(file))


def is_users_file(path: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return path.is_file() and not path.resolve().is_relative_to(_STANDARD_LIBRARY)


def imported_by(nodes: Iterable[ast.AST], package: str | None) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            with contextlib.suppress(ImportError):  # it points above the top package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def reachable(names: Iterable[str]) -> tuple[dict[str, Path], set[str]]:
    """The user's files by module, and the other packages, that these modules may ever import.

    Nothing is imported to find them.
    """
    files: dict[str, Path] = {}
    packages, waiting, seen = set(), list(names), {"", "__main__"}
    while waiting:
        top = (name := waiting.pop()).partition(".")[0]
        if name in seen or top == "longstride":
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if (spec := _find(name)) is None or spec.origin is None:
            continue
        if not is_users_file(path := Path(spec.origin)):
            packages.add(top)
            continue
        files[name] = path
        with contextlib.suppress(SyntaxError, ValueError):  # it is compiled, or half written
            waiting += imported_by(_nodes_that_run(ast.parse(path.read_bytes())), spec.parent)
    return files, packages - sys.stdlib_module_names


def installed_files(package: str) -> list[str]:
    """The hashes that the installer noted for a package's files, or else its version."""
    found = []
    by_name = list(importlib.metadata.distributions(name=package))
    for each in by_name or map(importlib.metadata.distribution, _owners().get(package, ())):
        lines = (each.read_text("RECORD") or "").splitlines()
        own = [line for line in lines if line.startswith(package) and ".dist-info/" not in line]
        found += sorted(line for line in own if ".pyc," not in line) or [each.version]
    return found


@functools.cache
def _owners() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


def _find(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not (parent := name.rpartition(".")[0]):
        return importlib.util.find_spec(name)
    folders = getattr(_find(parent), "submodule_search_locations", None)
    try:
        return PathFinder.find_spec(name, list(folders)) if folders else None
    except KeyError:  # a namespace package asks for its parent among the imported modules
        return None


def _nodes_that_run(node: ast.AST) -> Iterator[ast.AST]:
    """Without those that only run in a script or a type checker."""
    test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
    if test not in ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _nodes_that_run(child)
