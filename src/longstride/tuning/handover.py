"""Write code to paste, which trains on the advised environment as the confirmation did."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from longstride.envs import packages
from longstride.envs.environment import Environment
from longstride.envs.envpool import PREFIX
from longstride.envs.preparation import prepared
from longstride.runtime.folder import Run
from longstride.variant import FILE_NAME

# What stands nearest to our own learners in Stable-Baselines3.
_NEAREST = {"a2c": "A2C", "curiosity": "A2C", "ppo": "PPO", "dqn": "DQN", "q": "DQN"}
_CONTRIB = ("MaskablePPO", "RecurrentPPO", "QRDQN")
_SAMPLING = ("A2C", "PPO", "MaskablePPO", "RecurrentPPO")
_SHARED = (
    *("learning_rate", "gamma", "n_steps", "batch_size", "n_epochs", "gae_lambda", "ent_coef"),
    *("train_freq", "gradient_steps", "learning_starts", "target_update_interval"),
)


def script_details(env: Environment) -> dict[str, Any]:
    """Return what the script needs of an environment, since reading a folder never opens one."""
    if env.maker is None:
        return {"trunk": "Cnn" if env.layout.is_image else "Mlp", "gymnasium_id": None}
    with contextlib.closing(prepared(env.maker(), env.preparation)) as made:
        is_dict = isinstance(made.observation_space, gym.spaces.Dict)
        spec = made.unwrapped.spec
    if env.is_envpool:  # the lines are for its Gymnasium twin
        packages.import_owner(twin := env.name.removeprefix(PREFIX))
        spec = gym.registry.get(twin)
    # Its package must be imported for the id to be known.
    home = "" if spec is None else str(spec.entry_point).partition(":")[0].partition(".")[0]
    prefix = f"{home}:" if home.isidentifier() and home != "gymnasium" else ""
    return {
        "trunk": "MultiInput" if is_dict else "Cnn" if env.layout.is_image else "Mlp",
        "gymnasium_id": f"{prefix}{spec.id}" if spec and spec.id in env.name else None,
    }


def sb3_lines(run: Run, variant: Mapping[str, Any], stride: float | None) -> str:
    learner = run.header.identity.fixed["learner"]
    used = run.header.details["used"][learner]
    algorithm = _NEAREST.get(learner) or learner.removeprefix("sb3:")
    settings = {k: used[k] for k in _SHARED if isinstance(used.get(k), int | float)}
    settings = {} if learner == "q" else _as_outside(settings, variant, stride or 1)
    policy = run.header.details["trunk"] + ("LstmPolicy" if "Recurrent" in algorithm else "Policy")
    arguments = "".join(f", {key}={value!r}" for key, value in settings.items())
    package = "sb3_contrib" if algorithm in _CONTRIB else "stable_baselines3"
    lines = [
        "import gymnasium as gym, longstride",
        f"from {package} import {algorithm}",
        "from stable_baselines3.common.env_util import make_vec_env",
        "",
        f"make = lambda: {_wrapped(run)}",
        f"envs = make_vec_env(make, n_envs={used['n_envs']})",
        f"model = {algorithm}({policy!r}, envs{arguments})",
    ]
    if "explore" in variant:
        lines.append(f"longstride.add_explorer(model, {variant['explore']!r})")
    decisions = round((run.decisions.steps or 0) / (stride or 1))
    note = f"  # decisions, of {stride:.1f} steps each" if stride and stride > 1 else ""
    lines.append(f"model.learn({decisions}){note}")
    if algorithm in _SAMPLING:
        lines += [
            "# Evaluate with deterministic=False: the scores are of the policy as it samples.",
            "# Its likeliest action alone can be far worse until it has trained for longer.",
        ]
    return "\n".join(lines)


def loop_lines(run: Run) -> str:
    return "\n".join(
        [
            f"env = {_wrapped(run)}",
            "observation, info = env.reset()",
            "action = env.action_space.sample()  # your policy's choice",
            "observation, reward, terminated, truncated, info = env.step(action)",
            'steps = info.get("env_steps", 1)  # count these, and not the calls of step',
        ]
    )


def what_to_change(variant: Mapping[str, Any], stride: float | None) -> str:
    """Describe what another trainer must change, beside using `wrap`."""
    changes = []
    if stride and stride > 1:
        changes.append(
            f"A decision took {stride:.1f} primitive steps on average, and most trainers count "
            f"decisions. For the same experience, divide the total timesteps by {stride:.1f}."
        )
        changes.append(
            "Divide the rollout length and the batch size, or the steps between updates, by the "
            "same number: the variant was confirmed with the plain agent's number of updates."
            if _is_paced(variant)
            else "Keep the rollout length: the variant was confirmed with fewer updates."
        )
    if "explore" in variant:
        changes.append(
            f"The explorer {variant['explore']} is no part of the environment. Give it to "
            "add_explorer, or to make_explorer in a loop of your own."
        )
    return " ".join(changes)


def _is_paced(variant: Mapping[str, Any]) -> bool:
    return variant.get("settings", {}).get("pace") == "step"


def _as_outside(
    settings: dict[str, Any], variant: Mapping[str, Any], stride: float
) -> dict[str, Any]:
    """Convert our settings in primitive steps to Stable-Baselines3's, which count decisions."""
    changed = dict(settings)
    scaled = {"learning_starts", "target_update_interval"}
    if _is_paced(variant):
        scaled |= {"n_steps", "train_freq"}
    changed |= {k: max(1, round(settings[k] / stride)) for k in scaled & settings.keys()}
    if _is_paced(variant) and "n_steps" in settings and "batch_size" in settings:
        changed["batch_size"] = max(
            2, settings["batch_size"] * changed["n_steps"] // settings["n_steps"]
        )
    if _is_paced(variant) and "train_freq" in settings:
        updates = (
            settings["gradient_steps"] * stride * changed["train_freq"] / settings["train_freq"]
        )
        changed["gradient_steps"] = max(1, round(updates))
    return changed


def _wrapped(run: Run) -> str:
    study, name = run.header.study, run.header.details["gymnasium_id"]
    arguments = "".join(f", {key}={value!r}" for key, value in study["env_args"].items())
    env = f"gym.make({name!r}{arguments})" if name else "your_env()"
    return f"longstride.wrap({env}, {str(run.folder.path / FILE_NAME)!r})"
