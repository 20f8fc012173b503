"""The studies as Python functions. They mirror the commands, with `_` for `-` in the names."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.envs.catalog import EnvLike
from longstride.results.behavior import BehaviorResult
from longstride.results.compare import CompareResult
from longstride.results.search import SearchResult
from longstride.results.train import TrainResult
from longstride.runs.fitness import Fitness
from longstride.search.catalog import DEFAULT_STRATEGY
from longstride.studies.catalog import prepare
from longstride.studies.launch import Options, carry_out
from longstride.studies.stages import check_study, run_study

Explore = str | Mapping[str, Any]
Folder = str | os.PathLike[str]


def find_macro(
    env: EnvLike,
    *,
    learner: str = "a2c",
    steps: int | str | None = None,
    budget: int = 50,
    strategy: str | Callable[..., Any] = DEFAULT_STRATEGY,
    max_length: int = 8,
    confirm: int = 10,
    start_from: Any = None,
    explore: Explore | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    checkpoints: Folder | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> SearchResult:
    """Search for a macro that helps `learner` on `env`, and confirm it on fresh seeds.

    Args:
        env: A name as the command line takes it, or a function that makes a Gymnasium environment.
        learner: One of those in `longstride list`.
        steps: The length of each training run, such as 80_000 or "5M".
        budget: The number of training runs that the search may spend.
        strategy: A name from `longstride list`, or a strategy class of your own.
        max_length: The most actions in a macro.
        confirm: The number of fresh seeds for the winner, and again for no macro.
        start_from: Macros to try first.
        explore: The explorer that `dqn` or `q` trains with, as text or as {"name": ..., ...}.
        seed: The root of every seed.
        settings: As `--set` takes them, such as {"n_envs": 8, "genetic.retained": 4}.
        env_args: Keyword arguments for the environment.
        out: The run folder; by default one under `runs/`. The same call resumes it.
        workers: The number of worker processes; by default one a core.
        device: "auto", "cpu" or "cuda".
        tensorboard: Whether to log the curves for TensorBoard too.
        checkpoints: A folder for long trials' checkpoints, which a cluster's workers share.
        cluster: A Dask client or scheduler address, to run the trials on.
        progress: Whether to show progress on stderr.
    """
    return carry_out(*prepare("search", locals(), "argument"))


def optimize(
    fitness: Fitness,
    n_actions: int,
    *,
    budget: int = 50,
    strategy: str | Callable[..., Any] = DEFAULT_STRATEGY,
    max_length: int = 8,
    confirm: int = 10,
    start_from: Any = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> SearchResult:
    """Search for a macro around any training code, and confirm it on fresh seeds.

    `fitness(macro, seed)` trains an agent and returns its score, where higher is better. The macro
    is a tuple of action indices, or () for none. A call that raises, or returns None or NaN, has
    no score. There are at most `budget + 2 * confirm` calls, in this process unless `workers` is
    given. Nothing is stored unless `out` is given. The other arguments are those of `find_macro`.
    """
    plan, options = prepare("optimize", locals(), "argument")
    if out is not None:
        return carry_out(plan, options)
    with tempfile.TemporaryDirectory(prefix="longstride-") as scratch:
        options = Options(**dict(options) | {"out": scratch})
        return dataclasses.replace(carry_out(plan, options, report=False), folder=None)


def train(
    env: EnvLike,
    *,
    learner: str = "a2c",
    steps: int | str | None = None,
    macro: Any = None,
    explore: Explore | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    checkpoints: Folder | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> TrainResult:
    """Train one agent in this process, on up to `workers` cores.

    `macro` is text as `--macro` takes it, a sequence of actions, or a list of such sequences. The
    other arguments are those of `find_macro`.
    """
    return carry_out(*prepare("train", locals(), "argument"))


def compare(
    envs: EnvLike | Sequence[EnvLike],
    *,
    learner: str | Sequence[str] = "a2c",
    macro: Any = None,
    explore: Explore | Sequence[Explore] | None = None,
    steps: int | str | None = None,
    variants: Sequence[Mapping[str, Any]] | None = None,
    seeds: int = 5,
    episodes: int | None = None,
    threshold: float | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    checkpoints: Folder | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> CompareResult:
    """Give each variant its gain and verdict over the baseline, for each environment and learner.

    `envs`, `learner`, `macro` and `explore` each take one value or a list. After training, each
    agent plays `episodes` episodes: by default 100 on the mazes and Doom. `threshold` is the return
    to count the steps to. `variants` are more variants, each with a `name` and its own `macro`,
    `explore` and `settings`.

    The other arguments are those of `find_macro`.
    """
    return carry_out(*prepare("compare", locals(), "argument"))


def behavior(
    envs: EnvLike | Sequence[EnvLike] | None = None,
    *,
    learner: str | None = None,
    explore: Explore | Sequence[Explore] | None = None,
    train_explore: Explore | None = None,
    macro: Any = None,
    steps: int | str | None = None,
    epochs: int | None = None,
    episodes: int | None = None,
    traces: Folder | None = None,
    policy: Folder | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    checkpoints: Folder | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> BehaviorResult:
    """Train on `envs`, play each epoch's policy under each explorer, and analyse the episodes.

    With `traces`, analyse the episodes of a CSV file instead. With `policy`, play a model that
    Stable-Baselines3 saved; such a file can run code when it is loaded.
    """
    return carry_out(*prepare("behavior", locals(), "argument"))


def run(
    study: Folder,
    *,
    scale: float | None = None,
    stage: Sequence[str] | None = None,
    env: Sequence[str] | None = None,
    published: bool = False,
    **options: Any,
) -> Any:
    """Run a study file or a built-in study, or only the listed stages and environments of it.

    `options` are `find_macro`'s arguments from `seed` on, and go over the file's own.
    """
    stage, env = ([each] if isinstance(each, str) else each for each in (stage, env))
    return run_study(check_study(Path(study), scale, stage, env, published, **options))
