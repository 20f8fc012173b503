"""The stored form of a training, whose hash is a trial's key. Released keys must never change.

So what format 1 stores is listed here by name. Anything else is stored only where it differs from
its class's default, and that default must be how trials behaved before the setting existed.
"""

from typing import Any

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.exploration.settings import ExplorerSettings
from longstride.exploration.triggers import TRIGGERS
from longstride.fingerprint import fingerprint
from longstride.inputs import Model
from longstride.learners.catalog import LEARNERS, resolve_settings
from longstride.learners.sb3_settings import SB3Settings
from longstride.learners.training import Training

_OF_ALL_LEARNERS = """
    n_envs gamma discount step_unit score clip_rewards action_masks learning_rate lr_schedule
    max_grad_norm n_steps gae_lambda ent_coef vf_coef normalize_advantage batch_size n_epochs
    clip_range buffer_size learning_starts train_freq gradient_steps target_update_interval
    exploration_initial_eps exploration_fraction exploration_final_eps
"""
_OF_OURS = f"""{_OF_ALL_LEARNERS}
    network net_arch optimizer optimizer_eps policy_weight beta bonus_scale initial_std double_q
"""
_OF_SB3 = f"""{_OF_ALL_LEARNERS}
    policy policy_kwargs normalize normalize_reward rms_prop_eps use_rms_prop clip_range_vf
    target_kl tau
"""
_OF_EXPLORERS = """
    start mode macro trigger rate share duration weights max_duration k gamma bandit arms
"""


def stored_setup(training: Training) -> dict[str, Any]:
    """All but the macros, the explorer and the seed."""
    always = _OF_SB3 if isinstance(training.settings, SB3Settings) else _OF_OURS
    stored = {
        "env": training.env.describe(),
        "learner": training.learner,
        "settings": _stored_fields(training.settings, always.split()),
        "steps": training.steps,
        "threads": training.threads,  # torch's thread count changes the bits of the result
    }
    if training.repeat != 1:
        stored["repeat"] = training.repeat
    return stored


def stored_explorer(explorer: ExplorerSettings | None) -> dict[str, Any] | None:
    return None if explorer is None else _stored_fields(explorer, _OF_EXPLORERS.split())


def restore_training(stored: dict[str, Any], env: Environment) -> Training:
    """The training that a stored spec describes. This imports the code that its settings name."""
    learner = stored["learner"]
    fields = LEARNERS[learner].settings.model_fields
    defaults = {name: each.get_default(call_default_factory=True) for name, each in fields.items()}
    explorer = _by_name(stored["explorer"])
    if explorer and explorer["trigger"] not in TRIGGERS:
        explorer["trigger"] = plugins.load(explorer["trigger"], "trigger")
    return Training(
        env,
        learner,
        resolve_settings(learner, env, defaults | _by_name(stored["settings"])),
        stored["steps"],
        macros=tuple(map(tuple, stored["macros"])),
        repeat=stored.get("repeat", 1),
        explorer=ExplorerSettings(**explorer) if explorer else None,
        seed=stored["seed"],
    )


def _stored_fields(settings: Model, always: list[str]) -> dict[str, Any]:
    fields = type(settings).model_fields
    return {
        name: _plain(value)
        for name, value in settings
        if name in always or value != fields[name].get_default(call_default_factory=True)
    }


def _plain(value: Any) -> Any:
    """A class or function is stored as its name and the digests of its code."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if callable(value):
        return {"name": plugins.name_of(value), "source": fingerprint(value)}
    return value if isinstance(value, tuple | list | str | int | float | None) else repr(value)


def _by_name(value: Any) -> Any:
    """Stored settings, with each class or function as the `module:Name` that loads it."""
    if not isinstance(value, dict):
        return value
    is_code = value.keys() == {"name", "source"}
    return value["name"] if is_code else {key: _by_name(each) for key, each in value.items()}
