"""The `train` study, which trains one agent: its plan, its result and its report.

With a time limit, the run is split into stretches. Each is a trial that goes on from the last.
"""

import dataclasses
import math
import time
from typing import Any

from longstride.experiments.continuation import continuation_of
from longstride.learners import learner_name, with_variant
from longstride.macros.parsing import NO_MACRO
from longstride.report.diagnostics import diagnostic_sections
from longstride.report.durations import duration_sections
from longstride.report.figures import learning_curve, line_style, panels
from longstride.report.frame import agent_section
from longstride.report.glossary import score_in_words
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number, paragraph, percent
from longstride.runtime.film import FilmSpec
from longstride.runtime.folder import Identity, RunFolder, StoredStudy
from longstride.runtime.progress import Phase
from longstride.runtime.record import Measures, curves_of
from longstride.runtime.training import RunSpec, keep_only_state_of, training_trial
from longstride.runtime.trial import Trial
from longstride.seeds import trial_seed
from longstride.studies.clock import Clock
from longstride.studies.configs import (
    default_learner_for,
    environment_details,
    environment_identity,
    environments_of,
    plain_config,
    variant_for,
)
from longstride.studies.plan import Plan, Procedure, stop_if_all_failed
from longstride.studies.result import Result, common_fields, uses_of_agent
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import Options, TrainStudy, as_plain
from longstride.studies.timed_run import STRETCHES, steps_in_time, train_in_time

# The fewest steps of training after which the agent is filmed. A shorter run may take less time
# than starting a worker to film it.
_FILMED_FROM = 20_000


def plan(study: TrainStudy, options: Options) -> Plan:
    """Check the settings of a `train` study, and return its plan.

    The agent is a new one, or goes on from another folder. It trains for a number of steps or until
    a time limit, and is then filmed for the report if the run was long enough.
    """
    started = time.monotonic()
    if study.continue_from:
        spec, steps_done, details = _continued_spec(study)
    else:
        spec, steps_done, details = _new_spec(study), 0, {}
    config, steps_to_do = spec.config, spec.config.steps - steps_done
    if not config.is_small and options.cluster is None:  # Threads only slow a small network down.
        config = dataclasses.replace(config, threads=options.cores)
    config = config.with_seed(trial_seed(study.seed, "compare", 0))
    spec = dataclasses.replace(spec, config=config, keeps_state=config.settings.can_be_saved)
    if study.time:
        steps_that_fit = steps_in_time(config, study.time)
        steps_to_do = min(steps_that_fit, steps_to_do) if study.steps else steps_that_fit
    planning_seconds = time.monotonic() - started

    def trial_of(stretch: RunSpec) -> Trial:
        return training_trial(stretch, "train", config.seed)

    def procedure(folder: RunFolder) -> Procedure[None]:
        yield Phase(runs=1, is_one_agent=True)
        if study.time is None:
            stop_if_all_failed(records := (yield [trial_of(spec)]))
            agent = records[0]
        else:
            most_steps = config.steps if study.steps else math.inf
            clock = Clock(folder, study.time, planning_seconds)
            _, agent = yield from train_in_time(spec, steps_done, most_steps, clock, trial_of)
            keep_only_state_of(folder, agent.key)
        if spec.keeps_state and (agent.measures.env_steps or 0) >= _FILMED_FROM:
            yield FilmSpec(config, agent)

    trial = trial_of(spec)
    fixed = {
        "kind": "train",
        "env": config.env.name,
        **environment_identity(study),
        "learner": config.learner,
        "steps": config.steps,
        "settings": as_plain(config.given),
        "seed": study.seed,
        "macros": config.variant.macros,
        "repeat": config.variant.repeat,
        "durations": config.variant.durations,
        "explore": trial.labels.explore,
        "time": study.time,
        "continues": trial.spec.stored().get("parent"),
    }
    return Plan(
        name=f"train {config.env.name} {config.learner}",
        study=study,
        identity=Identity(fixed, {"training": trial.spec.stored()}),
        details={
            "subject": config.subject,
            **environment_details(study, config.env),
            **details,
            "used": {config.learner: trial.spec.stored()},
        },
        runs=STRETCHES if study.time else 1,
        procedure=procedure,
        workload=[(config.with_steps(steps_to_do), 1)],
        seconds=study.time or math.inf,
        in_process=options.cluster is None,
    )


def _new_spec(study: TrainStudy) -> RunSpec:
    """Return the spec of a run from scratch, with the study's learner, settings and variant."""
    [env], table = environments_of(study, [study.env]), study.whole_variant()
    learner = learner_name(study.learner or default_learner_for([env]))
    settings = route_settings(study.settings, learner_keys(learner))[learner]
    settings |= route_settings(table.pop("settings", {}), learner_keys(learner))[learner]
    plain = plain_config(study, env, learner, settings)
    plain = dataclasses.replace(plain, is_compared=False)
    return RunSpec(with_variant(plain, variant_for(plain, table)))


def _continued_spec(study: TrainStudy) -> tuple[RunSpec, int, dict[str, Any]]:
    """Return the spec of a run that goes on training the agent in another folder.

    The agent's steps so far and extra details for the plan are returned with it. Unless the study
    gives `steps`, the agent is trained for as many steps again.
    """
    config, state, entry_wrappers = continuation_of(study)
    steps = config.steps + study.scaled(study.steps or config.steps)
    spec = RunSpec(config.with_steps(steps), origin=state)
    return spec, config.steps, {"entry_wrappers": entry_wrappers}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    """The result of `train`: the agent's score, and counts from its training."""

    score: float | None
    deployed_return: float | None  # the mean return of the agent that `load_agent` gives
    episodes: int | None
    decisions: int | None  # the choices that the policy made; a whole macro is one
    gradient_steps: int | None
    macro_share: float | None  # the share of the decisions that were a macro
    explore_share: float | None  # the share of the decisions that were made in explore mode
    steps_per_second: float | None = dataclasses.field(compare=False)  # without start-up
    learner: str = ""
    metric: str = "final"  # the kind of score, such as "final" or "auc"

    def sentence(self) -> str:
        """Return a short statement of what the agent earns, and how long it was trained."""
        if self.score is None:
            return f"The run of {self.subject} has no score{'' if self.finished else ' yet'}."
        after = f"after {self.env_steps:,} primitive steps and {self.episodes:,} episodes"
        score, meaning = number(self.score), score_in_words(self.metric)
        if self.deployed_return is None:
            return f"The run of {self.subject} scored {score} {after}. {meaning}"
        earns = number(self.deployed_return)
        sentence = f"Your agent, {self.subject}, earns {earns} an episode {after} of training."
        return sentence if earns == score else f"{sentence} Its run scored {score}. {meaning}"

    def uses(self) -> dict[str, str]:
        """Return snippets that show how to use the trained agent, keyed by their purpose."""
        return uses_of_agent(self.folder, self.learner) if self.score is not None else {}

    def lines(self) -> list[str]:
        """Return the lines of the summary that is printed in the terminal."""
        uses = [f"{purpose}:\n  {code}" for purpose, code in self.uses().items()]
        return [*paragraph(self.sentence()), *uses]


def read(run: StoredStudy) -> TrainResult:
    """Build the result of a `train` study from its run folder."""
    measures = run.records[-1].measures if run.records else Measures()
    steps, seconds = measures.env_steps, measures.seconds
    # The last stretch's counts include all earlier ones, also those from another folder.
    fields = common_fields(dataclasses.replace(run, records=run.records[-1:]))
    fields["env_steps"] = steps or 0
    if run.records:
        fields |= {
            "learner": run.records[-1].labels.learner,
            "metric": run.records[-1].labels.metric,
        }
    return TrainResult(
        score=measures.score,
        deployed_return=measures.deployed_return,
        episodes=measures.episodes,
        decisions=measures.decisions,
        gradient_steps=measures.gradient_steps,
        macro_share=measures.macro_share,
        explore_share=measures.explore_share,
        steps_per_second=steps / seconds if steps and seconds else None,
        **fields,
    )


def page(result: TrainResult, run: StoredStudy) -> Page:
    """Build the report of a `train` study: how to use the agent, its curves and its diagnostics."""
    records, sections = run.records[-1:], []
    if uses := result.uses():
        sections.append(agent_section(run, records[0].key, uses))
    if curves_of(records):
        macro = records[0].labels.macro
        names = ["curve"] if macro == NO_MACRO else ["curve", "macro_curve"]
        figure, axes = panels(len(names))
        for panel, name in zip(axes, names, strict=True):
            learning_curve(panel, records, macro, name, **line_style(1))
        rows = [
            ["Macros", macro],
            ["Repeat", str(records[0].labels.repeat)],
            ["Decisions", number(result.decisions)],
            ["Gradient steps", number(result.gradient_steps)],
            ["Decisions that were a macro", percent(result.macro_share)],
            ["Decisions in explore mode", percent(result.explore_share)],
            ["Primitive steps a second", number(result.steps_per_second)],
        ]
        text = "One seed shows no gain. For a verdict, use longstride compare."
        sections.append(Section("Training", text, {"curve": figure}, Table(["", ""], rows)))
        sections += diagnostic_sections(records[0])
    sections += duration_sections({"": records})
    return Page(f"Training: {result.subject}", result.sentence(), result.warnings, sections)
