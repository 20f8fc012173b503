"""Fill in the settings that trials stored by earlier releases don't state."""

from typing import Any

from longstride.learners import learner_kind

# What a setting meant in a released run folder whose trials don't state it: it did not exist yet,
# or format 1 left it out. This is history, so a value here never changes, whatever becomes of the
# default. A new setting of a released learner needs a row, with the value that acts as before.
_UNSTATED_SETTINGS = {
    # Format 1 may lack these.
    "pace": "decision",
    "novelty": 0.0,
    "precision": "float32",
    "normalize": False,
    "normalize_reward": False,
    "unit_features": False,
    "use_sde": False,
    "sde_sample_freq": -1,
    "use_sde_at_warmup": False,
    "noise_type": None,
    "noise_std": 0.1,
    "target_entropy": "auto",
    "policy_delay": 2,
    "target_policy_noise": 0.2,
    "target_noise_clip": 0.5,
    # Formats 1 and 2 lack these.
    "history": 1,
    "n_step": 1,
    "warm_up": "uniform",
}
_UNSTATED_STRIDES = {"repeat": 1, "durations": 1}


def migrated(spec: dict[str, Any]) -> dict[str, Any]:
    """Return a run's stored spec, with each missing setting filled in as its release had it."""
    fields = learner_kind(spec["learner"]).settings.model_fields
    unstated = {name: value for name, value in _UNSTATED_SETTINGS.items() if name in fields}
    return _UNSTATED_STRIDES | spec | {"settings": unstated | spec["settings"]}
