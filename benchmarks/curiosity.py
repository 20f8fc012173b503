"""What `unit_features` does for the curiosity module on Doom: python -m benchmarks.curiosity

The module alone learns from random play, and is measured on other episodes. An inverse model that
has learnt nothing has a loss of ln 4 = 1.39.
"""

import numpy as np
import torch

from longstride.envs.catalog import resolve
from longstride.learners.log import TrainingLog
from longstride.runs.job import Workspace
from longstride.studies.plan import TrainingStudy
from longstride.studies.recipes import recipe_for

N_ENVS, N_STEPS, UPDATES, EVERY = 10, 5, 1500, 250


def build(unit_features: bool):
    settings = {"n_envs": N_ENVS, "n_steps": N_STEPS, "unit_features": unit_features}
    recipe = recipe_for(resolve("doom", {}), "curiosity", TrainingStudy(), settings)
    return recipe.build((), 0, Workspace("cpu"))


def random_play(count: int, first_seed: int) -> list:
    log = TrainingLog(10**9, "env", N_ENVS, 4)
    seeds = list(range(first_seed, first_seed + N_ENVS))
    with build(True) as (task, learner), task.open(seeds) as executor, torch.no_grad():
        return [learner.collect(executor, log) for _ in range(count)]


@torch.no_grad()
def measure(learner, rollouts: list) -> str:
    bonus, loss = np.mean([(b.mean(), x.item()) for b, x in map(learner.wonder, rollouts)], axis=0)
    beta, scale = learner.settings.beta, learner.settings.bonus_scale
    return f"{(loss - beta * bonus / scale) / (1 - beta):.2f} / {bonus:.4f}"


if __name__ == "__main__":
    training, held_out = random_play(220, 0), random_play(20, N_ENVS)
    print("inverse loss / mean bonus after", *range(EVERY, UPDATES + 1, EVERY), sep=" | ")
    for unit_features in (False, True):
        cells = []
        with build(unit_features) as (_, learner):
            for i, pick in enumerate(np.random.default_rng(0).integers(220, size=UPDATES), 1):
                learner.optimizer.minimize(learner.wonder(training[pick])[1], 0)
                if i % EVERY == 0:
                    cells.append(measure(learner, held_out))
        print(f"unit_features={unit_features}", *cells, sep=" | ")
