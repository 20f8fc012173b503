"""Find macro actions and exploration schedules that make an RL agent learn faster."""

import sys

# `python -m longstride` puts the current folder first on the path. That may be somebody's run
# folder, whose files would stand in for libraries, so it goes before anything is imported.
if sys.argv[:1] == ["-m"] and not sys.flags.safe_path:
    _module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    _is_our_home = __path__[0][: -len("/longstride")] == sys.path[0]
    if _module == "longstride" and not _is_our_home:
        del sys.path[0]

import importlib
from typing import TYPE_CHECKING, Any

from longstride.envs.registration import register as _register
from longstride.errors import InputError, StudyError
from longstride.version import __version__

if TYPE_CHECKING:
    from longstride.api import behavior, compare, find_macro, optimize, run, train, tune, verdict
    from longstride.deploy.loading import load_agent
    from longstride.deploy.wrap import wrap
    from longstride.dispatch import load
    from longstride.envs.catalog import make_env
    from longstride.envs.frames import StackFrames
    from longstride.exploration.explorer import make_explorer
    from longstride.exporting.export import export
    from longstride.integrations.sb3_explorer import add_explorer
    from longstride.integrations.sb3_loop import learn
    from longstride.macros.wrappers import MacroActions, RepeatActions

__all__ = [
    "InputError",
    "MacroActions",
    "RepeatActions",
    "StackFrames",
    "StudyError",
    "__version__",
    "add_explorer",
    "behavior",
    "compare",
    "export",
    "find_macro",
    "learn",
    "load",
    "load_agent",
    "make_env",
    "make_explorer",
    "optimize",
    "run",
    "train",
    "tune",
    "verdict",
    "wrap",
]

# The rest is imported on first use, which keeps `import longstride` and `--help` quick.
_HOMES = {
    "MacroActions": "macros.wrappers",
    "RepeatActions": "macros.wrappers",
    "StackFrames": "envs.frames",
    "add_explorer": "integrations.sb3_explorer",
    "export": "exporting.export",
    "learn": "integrations.sb3_loop",
    "load": "dispatch",
    "load_agent": "deploy.loading",
    "make_env": "envs.catalog",
    "wrap": "deploy.wrap",
    "make_explorer": "exploration.explorer",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'longstride' has no attribute {name!r}")
    return getattr(importlib.import_module(f"longstride.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__


_register()
