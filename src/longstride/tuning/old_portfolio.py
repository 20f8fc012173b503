"""The ordinary settings that matter most, which `tune` races for the plain agent."""

from typing import Any

from longstride.agents.trainer import Training
from longstride.errors import InputError
from longstride.integrations.zoo import from_zoo
from longstride.learners import with_variant
from longstride.variant import Variant

Changes = dict[str, Any]

_LONG_ROLLOUT = 256  # steps of each environment, from which much shorter ones are tried


def portfolio(plain: Training) -> list[Changes]:
    """List changes to the learner's defaults, the likeliest to help first.

    None touches a setting that the user gave, and each is one that the learner can take.
    """
    now = dict(plain.settings)
    if plain.settings.family == "own":
        return []
    entries = (
        {key: value for key, value in entry.items() if key in now and value != now[key]}
        for entry in _entries(plain)
    )
    fixed = from_zoo(plain.learner, plain.given, now).keys()
    allowed = ({key: value for key, value in each.items() if key not in fixed} for each in entries)
    found: list[Changes] = []
    for entry in allowed:
        if entry and entry not in found and _can_take(plain, entry):
            found.append(entry)
    return found


def name_of_settings(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def _entries(plain: Training) -> list[Changes]:
    now: dict[str, Any] = dict(plain.settings)

    def times(factor: float, *keys: str) -> Changes:
        numbers = {key: now[key] for key in keys if type(now.get(key)) in (int, float)}
        return {
            key: max(1, round(each * factor))
            if type(each) is int
            else float(f"{each * factor:.2g}")
            for key, each in numbers.items()
            if each > 0
        }

    shorter, longer = {"gamma": 0.95}, {"gamma": 0.999}
    if plain.settings.family == "table":
        return [{"learning_rate": 0.1}, {"gamma": 0.9}, {"learning_rate": 1.0}]
    entries = []
    if plain.settings.library == "sb3" and plain.env.layout.has_amounts and plain.is_small:
        is_on_policy = plain.settings.family == "on-policy"
        entries.append({"normalize": True, "normalize_reward": is_on_policy})
    if plain.settings.family == "replay":
        entries += [times(2, "gradient_steps", "batch_size"), times(3, "learning_rate"), shorter]
        entries += [{"exploration_fraction": 0.5}, times(0.3, "learning_rate")]
        return [*entries, times(0.25, "target_update_interval"), longer]
    sooner = times(0.5, "n_steps", "batch_size") | times(1.5, "learning_rate")
    if not plain.settings.reuses_rollouts:  # One gradient step follows each rollout.
        sooner = times(3, "n_steps") | {"gae_lambda": 0.9, "normalize_advantage": True}
    elif now["n_steps"] >= _LONG_ROLLOUT:
        sooner = times(0.25, "n_steps") | times(3, "learning_rate")
    entries += [sooner, shorter, times(0.4, "learning_rate"), longer | {"gae_lambda": 0.98}]
    return [*entries, times(2.5, "learning_rate"), {"ent_coef": 0.0 if now["ent_coef"] else 0.01}]


def _can_take(plain: Training, changes: Changes) -> bool:
    try:
        with_variant(plain, Variant(settings=changes))
    except InputError:
        return False
    return True
