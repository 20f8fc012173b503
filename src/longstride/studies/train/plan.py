"""Train one agent."""

from longstride.learners.catalog import learner_name
from longstride.seeds import trial_seed
from longstride.studies.agents import (
    agent_of,
    environment_identity,
    environments_of,
    plain_training,
)
from longstride.studies.plan import Course, Plan, stop_if_all_failed
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import Options, as_plain
from longstride.studies.train.settings import TrainStudy
from longstride.trials.folder import Identity, RunFolder


def plan(study: TrainStudy, options: Options) -> Plan:
    learner, variant = learner_name(study.learner), study.whole_variant()
    settings = route_settings(study.settings, learner_keys(learner))[learner]
    settings |= route_settings(variant.settings, learner_keys(learner))[learner]
    [env] = environments_of(study, [study.env])
    plain = plain_training(study, env, learner, settings)
    agent = agent_of(plain, variant)
    if not plain.is_small and options.cluster is None:  # threads only slow a small network down
        agent = agent.changed(threads=options.cores)
    trial = agent.trial("train", trial_seed(study.seed, "compare", 0))

    def course(folder: RunFolder) -> Course[None]:
        stop_if_all_failed((yield [trial]))

    fixed = {
        "kind": "train",
        "env": plain.env.name,
        **environment_identity(study),
        "learner": learner,
        "steps": plain.steps,
        "settings": as_plain(settings),
        "seed": study.seed,
        "macros": agent.training.macros,
        "explore": agent.explore,
    }
    if variant.repeat > 1:
        fixed["repeat"] = variant.repeat
    return Plan(
        name=f"train {plain.env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": trial.spec.stored()}),
        details={"subject": agent.subject, "used": {learner: trial.spec.stored()}},
        runs=1,
        course=course,
        workload=[(agent.training, 1)],
        in_process=options.cluster is None,
    )
