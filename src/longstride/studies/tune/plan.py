"""Check what `tune` is asked, and say what it may cost."""

from typing import Any

from longstride import variants as variant_file
from longstride.errors import InputError
from longstride.fingerprint import digest
from longstride.inputs import check
from longstride.learners.catalog import learner_name, refuse_if_continuous
from longstride.search.candidates import PLAIN
from longstride.search.variant_surrogate import VariantSettings
from longstride.studies.agents import environment_identity, environments_of, plain_training
from longstride.studies.plan import Plan, limit_trials
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import Options, as_plain
from longstride.studies.tune.candidates import Variants
from longstride.studies.tune.course import Tuning, batch_size_for
from longstride.studies.tune.demos import read_demos
from longstride.studies.tune.result import TuneResult
from longstride.studies.tune.settings import TuneStudy
from longstride.studies.tune.snippets import script_details
from longstride.trials.folder import Identity


def plan(study: TuneStudy, options: Options) -> Plan:
    learner = learner_name(study.learner)
    settings = route_settings(study.settings, learner_keys(learner), named_only=["surrogate"])
    [env] = environments_of(study, [study.env])
    plain = plain_training(study, env, learner, {"score": "auc"} | settings[learner])
    if plain.settings.step_unit != "env":
        raise InputError("tune gives both sides the same primitive steps: step_unit must be env.")
    if study.demos is not None:
        refuse_if_continuous(plain, "macros from demos")
    env, variants = plain.env, Variants(plain)
    demos = read_demos(study.demos, env.layout.action_names, env.name)
    surrogate = check(VariantSettings, settings["surrogate"], "surrogate setting")
    given = surrogate.model_dump(exclude_unset=True)
    workers = options.cores if options.cluster is None else None
    tuning = Tuning(study, variants, demos, given, workers)
    agent, runs = variants.agent(PLAIN, plain.steps), limit_trials(tuning.most_runs)

    fixed = {
        "kind": "tune",
        "env": env.name,
        **environment_identity(study),
        "learner": learner,
        "steps": study.steps or "auto",
        "settings": as_plain(settings | {"surrogate": given | {"batch_size": None}}),
        "demos": digest(demos) if demos else None,
        "seed": study.seed,
    }
    is_by_step = plain.settings.discount == "step"
    wrapping = {
        "preparation": env.preparation.to_json(),
        "gamma": plain.settings.gamma if is_by_step else 1.0,
        "action_masks": plain.settings.action_masks,
    }

    def outputs(result: TuneResult) -> dict[str, str]:
        found: dict[str, Any] = result.to_json()
        origin = fixed | {key: found[key] for key in ("steps", "verdict", "gain", "advice")}
        variant = variant_file.as_variant(result.variant or {})
        return {variant_file.FILE_NAME: variant_file.variant_json(variant, origin | wrapping)}

    size = given.get("batch_size") or batch_size_for(tuning.budget, options.cores)
    whole, rest = divmod(tuning.budget, size)
    return Plan(
        name=f"tune {env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": agent.spec().stored()}),
        details={
            "subject": agent.subject,
            "metric": plain.settings.score,
            "wrapping": wrapping,
            **script_details(env),
            "used": {
                learner: as_plain(plain.settings.model_dump()),
                "surrogate": surrogate.model_dump(exclude={"batch_size"}) | given,
            },
        },
        runs=runs,
        course=tuning.course,
        fit_to_pool=tuning.fit_to_pool,
        workload=[(agent.training, runs)],
        batches=[size] * whole + [rest, runs - tuning.budget],
        outputs=outputs,
    )
