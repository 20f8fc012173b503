"""Find macro actions and exploration schedules that make an RL agent learn faster.

Start with `tune`, which finds the best way to train an agent on your environment and gives you that
agent. `load_agent` opens the agent, and `export` writes it as an ONNX file. `train`, `compare`,
`find_macro`, `optimize`, `behavior`, `verdict` and `run` are the other kinds of study, and `load`
reads the result of any of them from its run folder.
"""

import sys

# `python -m longstride` puts the current folder first on `sys.path`. That may be somebody else's
# run folder, whose files could shadow libraries, so the entry is removed before any other import.
if sys.argv[:1] == ["-m"] and not sys.flags.safe_path:
    _module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    _holds_this_package = __path__[0][: -len("/longstride")] == sys.path[0]
    if _module == "longstride" and not _holds_this_package:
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

# The other public names are imported on first use, which keeps `import longstride` and `--help`
# quick. This table gives the module of each name that api.py doesn't define.
_MODULES = {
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
    """Import a public name when it is used, and return it."""
    if name not in __all__:
        raise AttributeError(f"module 'longstride' has no attribute {name!r}")
    return getattr(importlib.import_module(f"longstride.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__


_register()
