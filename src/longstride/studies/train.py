"""Train one agent."""

import dataclasses
from typing import Any

from longstride.envs.catalog import resolve
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import parse_macros
from longstride.runs.runner import stop_if_all_failed
from longstride.runs.trial import Trial
from longstride.seeds import trial_seed
from longstride.studies.explorers import training_explorer
from longstride.studies.launch import Options
from longstride.studies.plan import Plan, TrainingStudy, as_plain, labelled
from longstride.studies.recipes import learner_keys, recipe_for, route_settings


class TrainStudy(TrainingStudy):
    env: Any
    learner: str = "a2c"
    macro: Any = None
    explore: Any = None


def plan_train(study: TrainStudy, options: Options) -> Plan:
    learner = learner_name(study.learner)
    settings = route_settings(study.settings, learner_keys(learner))[learner]
    recipe = recipe_for(resolve(study.env, study.env_args), learner, study, settings)
    env = recipe.env
    if not recipe.is_small and options.cluster is None:  # threads only slow a small network down
        recipe = dataclasses.replace(recipe, threads=options.cores)
    macros = parse_macros(study.macro, env.layout.action_names, env.name)
    explorer = training_explorer(recipe, study.explore, macros)
    trial = Trial(recipe, macros, trial_seed(study.seed, "compare", 0), explorer)

    fixed = {"kind": "train", "env": env.name, "learner": learner, "steps": recipe.steps}
    given = {"env_args": study.env_args, "settings": as_plain(settings), "seed": study.seed}
    chosen = {"macros": macros, "explore": explorer.name if explorer else None}
    return Plan(
        kind="train",
        name=f"train {env.name} {learner}",
        study=study,
        identity={"fixed": fixed | given | chosen, "parts": {"training": trial.spec()}},
        details={"subject": f"{learner} on {env.name}", "used": {learner: trial.spec()}},
        runs=1,
        workload=[(recipe, 1)],
        conduct=lambda runner: stop_if_all_failed(runner.run([labelled(trial, "train")])),
        in_process=options.cluster is None,
    )
