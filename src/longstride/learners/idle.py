"""The settings that a learner accepts, but that the rest of a training leaves without effect."""

import statistics
from typing import Any

from longstride.learners.sb3_settings import SB3Settings
from longstride.learners.training import Training

_OF_SCHEDULE = ("exploration_initial_eps", "exploration_fraction", "exploration_final_eps")
FOR_STRIDES = ("discount", "pace", "step_unit")  # which only a macro or a repeat can show


def idle_settings(training: Training) -> dict[str, str]:
    """Why each has no effect, by name."""
    values: dict[str, Any] = dict(training.settings)
    reasons: dict[str, str] = {}
    if not training.macros and training.repeat == 1:
        reasons |= dict.fromkeys(FOR_STRIDES, "no agent has a macro or a repeat")
    if values.get("network", "mlp") != "mlp":
        reasons["net_arch"] = "it only shapes network=mlp"
    else:
        reasons["precision"] = "it is for convolutional networks, and an MLP stays in float32"
    if callable(values["learning_rate"]):
        reasons["lr_schedule"] = "learning_rate is a schedule already"
    if values.get("use_rms_prop") is False:
        reasons["rms_prop_eps"] = "use_rms_prop is false"
    if values.get("use_sde") is False:
        reasons["sde_sample_freq"] = "use_sde is false"
    if values.get("noise_type") is None:
        reasons["noise_std"] = "there is no noise_type"
    if "target_entropy" in values and values["gradient_steps"] == 1:  # SAC
        reasons["target_update_interval"] = "SAC counts it anew in each update, of 1 gradient step"
    if values.get("n_steps") == 1:
        reasons["gae_lambda"] = "n_steps is 1"
    if values.get("exploration_fraction") == 0:
        reasons["exploration_initial_eps"] = "exploration_fraction is 0"
    if (explorer := training.explorer) is not None:
        if not explorer.can_aim_at_share:
            reason = "its explorer can't aim at a share of explore steps. Give the explorer a rate"
            reasons |= dict.fromkeys(_OF_SCHEDULE, reason)
        elif explorer.share != values["exploration_final_eps"]:
            reasons["exploration_final_eps"] = "its explorer has a rate or a share of its own"
    return {name: reason for name, reason in reasons.items() if name in values}


def why_never_updated(training: Training) -> str | None:
    """For an on-policy learner whose steps all fit in its first rollout."""
    values: dict[str, Any] = dict(training.settings)
    if "gae_lambda" not in values:
        return None
    rollout = values["n_steps"] * values["n_envs"]
    if values["pace"] == "decision" and values["step_unit"] == "env":
        # An untrained policy takes each choice about as often.
        rollout *= statistics.fmean(map(len, training.choices))
    if training.steps > rollout:
        return None
    if isinstance(training.settings, SB3Settings) and values["pace"] == "decision":
        outcome = "ends before its first update"
    elif values["lr_schedule"] == "linear":
        outcome = "makes its only update when the linear learning rate has fallen to 0"
    else:
        return None
    return (
        f"{training.learner} learns nothing in {training.steps:,} steps: they fit in one rollout, "
        f"so it {outcome}. Raise the steps, or lower n_steps or n_envs."
    )
