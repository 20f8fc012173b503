"""Find and import the packages that register Gymnasium ids."""

import contextlib
import importlib.metadata
import importlib.util
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym

from longstride import plugins


class Package(NamedTuple):
    """A well-known package of environments, which registers its Gymnasium ids on import."""

    module: str
    project: str  # the name to give to `pip install`
    ids: str  # a regular expression that matches the start of its ids


WELL_KNOWN = (
    Package("minigrid", "minigrid", "MiniGrid|BabyAI"),
    Package("miniworld", "miniworld", "MiniWorld"),
    Package("flappy_bird_gymnasium", "flappy-bird-gymnasium", "FlappyBird"),
    Package(
        "highway_env",
        "highway-env",
        r"(highway|merge|roundabout|parking|intersection|racetrack|two-way|u-turn|exit"
        r"|lane-keeping)\b",
    ),
    Package("gymnasium_robotics", "gymnasium-robotics", "Fetch|Hand[RM]|(Point|Ant)Maze|Adroit"),
    Package("panda_gym", "panda-gym", "Panda"),
    Package("pybullet_envs_gymnasium", "pybullet-envs-gymnasium", r"\w+BulletEnv"),
    Package("popgym", "popgym", "popgym-"),
    Package("vizdoom.gymnasium_wrapper", "vizdoom", "Vizdoom"),
    Package("tetris_gymnasium.envs", "tetris-gymnasium", "tetris_gymnasium/"),
    Package("minatar", "MinAtar", "MinAtar/"),
    Package("shimmy", "shimmy", "dm_control/|bsuite/"),
)


def package_of(env_id: str) -> Package | None:
    """Return the well-known package whose ids look like `env_id`, or None."""
    return next((each for each in WELL_KNOWN if re.match(each.ids, env_id, re.I)), None)


def is_installed(package: Package) -> bool:
    return importlib.util.find_spec(package.module.partition(".")[0]) is not None


def import_owner(env_id: str) -> None:
    """Import the installed package that registers the id, if there is one."""
    # Gymnasium loaded these plug-ins itself before version 1.0. Each is named after its namespace.
    for plug_in in importlib.metadata.entry_points(group="gymnasium.envs"):
        if env_id.casefold().startswith(f"{plug_in.name.casefold()}/"):
            plugins.import_module(plug_in.module)
            with (
                gym.envs.registration.namespace(plug_in.name),
                warnings.catch_warnings(action="ignore"),
            ):
                if callable(register := plug_in.load()):
                    register()
            return
    if package := package_of(env_id):
        if is_installed(package):
            plugins.import_module(package.module)
    elif module := next(_modules_that_register(env_id), None):
        plugins.import_module(module)


def _modules_that_register(env_id: str) -> Iterator[str]:
    """Yield the names of installed modules that seem to register the id, without importing them.

    This searches the text of the top `__init__.py` files of the packages that depend on Gymnasium.
    """
    stem = re.escape(re.sub(r"-v\d+$", "", env_id))
    spelt = re.compile(rf"""["']{stem}-v\d+["']""", re.I)
    for distribution in importlib.metadata.distributions():
        if not any(each.lower().startswith("gymnasium") for each in distribution.requires or ()):
            continue
        for file in distribution.files or ():
            if file.name == "__init__.py" and 2 <= len(file.parts) <= 3:
                with contextlib.suppress(OSError, UnicodeDecodeError):
                    if "register" in (text := file.read_text()) and spelt.search(text):
                        yield ".".join(file.parts[:-1])
