"""Measure what the curiosity module (ICM) learns on Doom.

    python -m benchmarks.curiosity        # the module alone on random play, by unit_features
    python -m benchmarks.curiosity RUN    # the trained agents of a run folder, on their own play

For reference, an inverse model that has learnt nothing has a loss of ln(number of actions), which
is also the entropy of a random policy.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from longstride.envs.catalog import resolve
from longstride.runtime.folder import RunFolder
from longstride.runtime.stored import restore_config
from longstride.runtime.training import WEIGHTS, new_trainer
from longstride.runtime.trial import Workspace
from longstride.studies.configs import plain_config
from longstride.studies.settings import EnvironmentStudy

UPDATES, EVERY = 1500, 250


def untrained(unit_features: bool):
    """Return a context manager that gives the config and a new `curiosity` learner for Doom."""
    settings = {"n_envs": 10, "n_steps": 5, "unit_features": unit_features}
    config = plain_config(EnvironmentStudy(), resolve("doom"), "curiosity", settings)
    return new_trainer(config, Workspace("cpu"))


@torch.no_grad()
def play(config, learner, rollouts: int, first_seed: int = 0) -> list:
    """Collect this many rollouts with the learner's policy, without training it."""
    n_envs = config.settings.n_envs
    log = dataclasses.replace(config, steps=10**9).new_log()
    with config.open(list(range(first_seed, first_seed + n_envs))) as executor:
        return [learner.collect(executor, log) for _ in range(rollouts)]


@torch.no_grad()
def measure(learner, rollouts: list) -> str:
    """Return the inverse model's mean loss and the mean curiosity bonus, as "loss / bonus"."""
    bonus, loss = np.mean(
        [(b.mean(), x.item()) for b, x in map(learner.bonuses_and_loss, rollouts)], axis=0
    )
    beta, scale = learner.settings.beta, learner.settings.bonus_scale
    return f"{(loss - beta * bonus / scale) / (1 - beta):.2f} / {bonus:.4f}"


def train_the_module() -> None:
    """Train only the curiosity module, on random play.

    Its loss and bonus on held-out rollouts are printed.
    """
    with untrained(True) as built:
        rollouts = play(*built, 220)
    with untrained(True) as built:
        held_out = play(*built, 20, first_seed=10)
    print("inverse loss / mean bonus after", *range(EVERY, UPDATES + 1, EVERY), sep=" | ")
    for unit_features in (False, True):
        cells, rng = [], np.random.default_rng(0)
        with untrained(unit_features) as (_, learner):
            for i, pick in enumerate(rng.integers(len(rollouts), size=UPDATES), 1):
                learner.network.optimizer.gradient.zero_()
                learner.bonuses_and_loss(rollouts[pick])[1].backward()
                learner.network.optimizer_step(learner.settings.learning_rate)
                if i % EVERY == 0:
                    cells.append(measure(learner, held_out))
        print(f"unit_features={unit_features}", *cells, sep=" | ")


def examine(folder: RunFolder) -> None:
    """Print the score, inverse loss, bonus, mean value and entropy of a run folder's agents."""
    print("macro | score | inverse loss / mean bonus | mean value | policy's entropy")
    for record in (record for record in folder.records() if record.is_finished):
        spec = folder.trial(record.key).spec
        stored = restore_config(spec, resolve(spec["env"]["name"], spec["env"]["args"]))
        with new_trainer(stored, Workspace("cpu")) as (config, learner):
            learner.load(safetensors.numpy.load_file(folder.file(f"{record.key}.{WEIGHTS}")))
            rollouts = play(config, learner, 25)
            outputs = torch.cat([torch.as_tensor(rollout.outputs) for rollout in rollouts])
            entropy = torch.distributions.Categorical(logits=outputs[..., :-1]).entropy().mean()
            spread = f"{entropy:.2f} of {np.log(config.n_choices):.2f}"
            value = outputs[..., -1].mean()
            cells = f"{record.measures.score:.3f}", measure(learner, rollouts), f"{value:.2f}"
            print(record.labels.macro, *cells, spread, sep=" | ")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        examine(RunFolder(Path(sys.argv[1])))
    else:
        train_the_module()
