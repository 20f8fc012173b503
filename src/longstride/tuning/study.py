"""Plan and run `tune`. The package's docstring explains the terms.

1. The portfolio's entries are fitted to the task, in two brackets: plain recipes, and recipes with
   strides, an explorer or novelty.
2. Each bracket is raced by successive halving, on half of the budget.
3. The two winners are trained on fresh seeds, which gives the verdict and the advice.
4. The best run of the advised side becomes the user's agent. Under a time limit, the best few
   runs are first trained further, for the time that is left.
"""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError, StudyError
from longstride.learners import learner_kind, refuse_if_continuous, with_variant
from longstride.runtime.film import FilmSpec
from longstride.runtime.folder import Identity, RunFolder, open_run
from longstride.runtime.progress import Phase
from longstride.runtime.record import AUC_AND_FINAL, Decisions, Record, with_role
from longstride.runtime.stored import stored_config
from longstride.runtime.training import RunSpec, keep_only_state_of, training_trial
from longstride.runtime.trial import Trial
from longstride.seeds import trial_seed
from longstride.staleness import digest
from longstride.stats.sequential import interim_analyses, most_seeds
from longstride.studies.clock import Clock, seconds_per_step
from longstride.studies.configs import environment_details, environment_identity, environments_of
from longstride.studies.confirmation import confirm
from longstride.studies.plan import Plan, Procedure, limit_trials
from longstride.studies.settings import DEFAULT_BUDGET, Options, TuneStudy, as_plain
from longstride.studies.timed_run import steps_in_time, train_in_time
from longstride.tuning import handover, schedule
from longstride.tuning.advice import advice_of, is_judged_by_greedy
from longstride.tuning.agent import (
    FinishedRun,
    agent_trial,
    best_of,
    scoring_trial,
    train_on,
    training_phase,
)
from longstride.tuning.contenders import AUTO, RaceSetup, race_setup
from longstride.tuning.demos import read_demos
from longstride.tuning.portfolio import Bracket
from longstride.tuning.race import Contender, Race
from longstride.tuning.recipe import PLAIN_NAME, Recipe, name_of_variant
from longstride.variant import PLAIN, variant_table

DEFAULT_TOTAL = 30  # the most steps of a default race and confirmation together, in whole runs
_MOST_TRAINED_ON = 4  # the most agents that are trained further, if each has a worker
_MOST_ROUNDS = 30  # a bound on the rounds of that training, each of which doubles the steps


def plan(study: TuneStudy, options: Options) -> Plan:
    """Check a `tune` study and return its plan, without training or writing anything."""
    started = time.monotonic()
    [env] = environments_of(study, [study.env])
    takes_codebook = learner_kind(str(study.learner)).keeps_box != "always"
    if study.demos is not None and env.has_box_actions and study.actions is None and takes_codebook:
        # Demos name discrete actions, so each dimension of the Box is given three levels.
        study = study.model_copy(update={"actions": 3})
    setup = race_setup(study, env)
    plain = setup.first
    if plain.settings.step_unit != "env":
        raise InputError("tune gives both sides the same primitive steps: step_unit must be env.")
    if study.demos is not None:
        refuse_if_continuous(plain, "macros from demos")
    demos = read_demos(study.demos, plain.action_names, env.name, study.roles)
    workers = options.cores if options.cluster is None else math.inf
    tuning = Tuning(study, setup.with_demos(demos), workers)
    fixed = {
        "kind": "tune",
        "env": env.name,
        **environment_identity(study),
        "learner": setup.name,
        "steps": study.steps or "auto",
        "settings": as_plain(setup.given),
        "demos": digest(demos) if demos else None,
        "seed": study.seed,
    }
    configs = setup.configs.items()
    return Plan(
        name=f"tune {env.name} {setup.name}",
        study=study,
        identity=Identity(fixed, {k: stored_config(with_variant(t, PLAIN)) for k, t in configs}),
        details={
            "subject": env.name if setup.name == AUTO else plain.subject,
            "metric": tuning.metric,
            "most_seeds": tuning.most_seeds,
            "reward_threshold": plain.env.reward_threshold,
            **environment_details(study, plain.env),
            "env_args": plain.env.args_to_record(study.env_args),
            "wrappings": {learner: handover.wrapping(each) for learner, each in configs},
            "givens": {learner: as_plain(each.given) for learner, each in configs},
            "used": {learner: as_plain(each.settings.model_dump()) for learner, each in configs},
        },
        runs=limit_trials(tuning.most_trials),
        procedure=functools.partial(tuning.procedure, spent=time.monotonic() - started),
        notes=setup.notes,
        workload=tuning.workload(),
        seconds=study.time or math.inf,
        outputs=functools.partial(handover.files, study, setup.configs, fixed),
    )


@dataclass(frozen=True)
class Tuning:
    """A checked `tune` study, with the procedure that runs it and the estimates of its cost."""

    study: TuneStudy
    setup: RaceSetup
    workers: float  # the runs that can train at once, which is taken to be infinite on a cluster

    def procedure(self, folder: RunFolder, spent: float) -> Procedure[None]:
        """Run the whole study: race, confirm, train the best agent further, and score and film it.

        This generator yields batches of trials and is sent their records. `spent` is the seconds
        that planning took, which count against a time limit. If the limit is too short for a race,
        one agent is trained for all of the time.
        """
        clock = Clock(folder, self.study.time, spent) if self.study.time else None
        budget, steps = self.size
        if clock:
            budget, steps = clock.decide("budget", budget), clock.decide("steps", steps)
        if clock and not budget:
            yield training_phase(1)
            agent = yield from self._train_one_agent(clock, steps)
        else:
            yield Decisions(steps=steps)
            race = self._race(budget, steps)
            ranked = yield from race.run(folder)
            candidates = yield from self._confirm(folder, race, ranked, clock)
            agent = candidates[0]
            if clock and race.can_resume:
                count = clock.decide("agents", min(self.workers, _MOST_TRAINED_ON, len(candidates)))
                yield training_phase(count)
                agent = yield from train_on(candidates[:count], clock)
                yield from _record_overtaking(folder, race, ranked, agent)
        can_be_handed_over = self.setup.first.settings.can_be_saved and not agent.record.error
        if can_be_handed_over:
            yield Phase("scoring the agent")
            yield [scoring_trial(agent, is_hurried=clock is not None)]
            yield Decisions(agent=agent.record.key)
            yield FilmSpec(agent.spec.config, agent.record)
        keep_only_state_of(folder, agent.record.key)

    def _race(self, budget: int, steps: int) -> Race:
        """Return a race with this budget, whose whole runs last `steps` primitive steps."""
        setup = self.setup.with_steps(steps)
        return Race(setup.configs, setup.recipes(), budget, self.metric, self.study.seed)

    def _confirm(
        self,
        folder: RunFolder,
        race: Race,
        ranked: Mapping[Bracket, list[Contender]],
        clock: Clock | None,
    ) -> Procedure[list[FinishedRun]]:
        """Train the two brackets' winners on fresh seeds, and return the runs of the advised side.

        `ranked` has each bracket's last rung. Both it and the returned runs have the best first. If
        all of the advised side's runs crash, the plain winner's best run in the race is returned.
        Without a confirmation, the best run of each plain recipe in the last rung is.
        """
        if not ranked["plain"]:
            raise StudyError(
                "No run without strides has a score, so there is nothing to compare with."
            )
        baseline, challenger = ranked["plain"][0], next(iter(ranked["strides"]), None)

        def has_time_for(decision: str, runs: int) -> bool:
            """Tell whether `runs` more runs fit into the half of the time that isn't the agent's.

            The answer is stored under the name `decision`, so a resumed study decides the same.
            """
            if clock is None:
                return True
            spare = clock.left - (1 - schedule.RACE_SHARE) * clock.limit
            latest = (each.records[0] for each in (baseline, challenger) if each)
            rate = statistics.fmean(seconds_per_step(each.measures) for each in latest)
            seconds = max(1, math.ceil(runs / self.workers)) * rate * baseline.specs[0].stop
            return bool(clock.decide(decision, seconds <= spare))

        first_seeds = self._first_seeds
        is_confirmed = first_seeds > 0 and has_time_for("confirmation", 2 * first_seeds)
        # Without a confirmation, strides are reported only if they beat the plain winner's score.
        if (
            challenger
            and not is_confirmed
            and challenger.standing(self.metric) <= baseline.standing(self.metric)
        ):
            challenger = None
        yield _winners(race, baseline.recipe, challenger.recipe if challenger else None)
        raced = [best_of(list(map(FinishedRun, e.specs, e.records))) for e in ranked["plain"]]
        if not is_confirmed:
            return raced

        # The seeds depend on the number of trials so far, so a larger race gets fresh ones.
        series, specs = len(folder.asked()), dict[str, RunSpec]()
        recipes = {"baseline": baseline.recipe, "confirm": (challenger or baseline).recipe}

        def seed_of(number: int) -> int:
            return trial_seed(self.study.seed, "confirm", number, series=series)

        def trial_of(role: str, seed: int) -> Trial:
            plain = race.configs[recipes[role].learner]
            spec = RunSpec(recipes[role].config(plain), keeps_state=race.can_resume)
            trial = training_trial(spec, role, seed, variant=recipes[role].name(plain.action_names))
            assert isinstance(trial.spec, RunSpec)
            specs[trial.spec.key] = trial.spec
            return trial

        def may_add(so_far: Sequence[Record], runs: int) -> bool:
            return has_time_for(f"seeds after {len(so_far) // 2}", runs)

        names = [
            f"  {e.bracket:<7}  {e.records[0].labels.variant}" for e in (baseline, challenger) if e
        ]
        yield Phase("confirming on fresh seeds", notes=lambda ended: names)
        if challenger is None:
            yield [trial_of("baseline", seed_of(i)) for i in range(first_seeds)]
        else:
            yield from confirm(
                folder,
                self.study.confirm,
                seed_of,
                trial_of,
                metric=self.metric,
                by_greedy=is_judged_by_greedy(folder.decisions(), self.metric),
                may_add=may_add,
                most_seeds=self.most_seeds,
            )
        run = open_run(folder.path)
        side = with_role(
            run.records, "confirm" if advice_of(run)["advice"] == "use" else "baseline"
        )
        runs = [FinishedRun(specs[each.key], each) for each in side if not each.error]
        return sorted(runs, key=lambda each: -each.deployed_return) or raced[:1]

    def _train_one_agent(self, clock: Clock, steps: int) -> Procedure[FinishedRun]:
        """Skip the race, and train the portfolio's first entry without strides for all of the time.

        `steps` is an estimate of the steps that fit, to which the entry's settings are fitted. The
        clock decides how many it really gets.
        """
        setup = self.setup.with_steps(steps)
        recipe = setup.recipes()["plain"][0]
        plain = setup.configs[recipe.learner]
        config = recipe.config(plain).with_seed(trial_seed(self.study.seed, "confirm", 0))
        yield Decisions(baseline_learner=recipe.learner, baseline_settings=dict(recipe.changes))
        spec = RunSpec(config, keeps_state=config.settings.can_be_saved)
        trial_of = functools.partial(agent_trial, name=recipe.name(plain.action_names))
        agent = FinishedRun(*(yield from train_in_time(spec, 0, math.inf, clock, trial_of)))
        yield Decisions(steps=agent.spec.config.steps, variant={}, name=PLAIN_NAME)
        return agent

    # The study's size and cost, which are known before anything is trained.

    @functools.cached_property
    def size(self) -> schedule.RaceSize:
        """The race's budget and the steps of a run, reduced as far as a time limit requires.

        A budget of 0 means that no race fits. The steps are then those that one agent can train in
        the time.
        """
        study, plain = self.study, self.setup.first
        wanted = schedule.RaceSize(study.budget or DEFAULT_BUDGET, plain.steps)
        if study.time is None:
            return wanted
        # This raises an InputError if the time is too short even for one agent.
        one_agent_steps = steps_in_time(plain, study.time)
        shortest = plain.steps if study.steps else schedule.least_steps(plain)
        rate = schedule.expected_seconds_per_step(self._first_rung_configs(self._race(*wanted)))
        size = schedule.size_in_time(
            wanted, shortest, 2 * self._first_seeds, study.time, rate, self.workers
        )
        return size if size.budget else schedule.RaceSize(0, one_agent_steps)

    def workload(self) -> list[tuple[RunConfig, int]]:
        """Return the (config, number of whole runs) pairs that estimate the time and memory.

        The winners aren't known yet, so all runs of the race and the confirmation are spread evenly
        over the first rung's recipes.
        """
        budget, steps = self.size
        configs = self._first_rung_configs(self._race(budget, steps))
        if not budget:
            return [(configs[0], 1)]
        runs = budget + self._most_confirming
        counts = (len(range(i, runs, len(configs))) for i in range(len(configs)))
        return list(zip(configs, counts, strict=True))

    def _first_rung_configs(self, race: Race) -> list[RunConfig]:
        """Return the configs of the first rung's recipes, alternating between the two brackets."""
        pairs = itertools.zip_longest(race.first_rung("plain"), race.first_rung("strides"))
        recipes = [each.recipe for pair in pairs for each in pair if each]
        return [each.config(race.configs[each.learner]) for each in recipes]

    @property
    def most_trials(self) -> int:
        """An upper bound on the trials of the race, confirmation, training on and scoring."""
        extensions = _MOST_TRAINED_ON * _MOST_ROUNDS if self.study.time else 0
        return self._race(*self.size).most_trials + self._most_confirming + extensions + 1

    @property
    def _most_confirming(self) -> int:
        """The most runs that the confirmation may take, on both sides together."""
        return 2 * (self.most_seeds or most_seeds(self.study.confirm))

    @property
    def most_seeds(self) -> int | None:
        """The most fresh seeds a side that keep a default study within `DEFAULT_TOTAL` runs.

        It is None if the user gave a budget or a number of seeds.
        """
        is_default = self.study.budget is None and self.study.confirm == "auto"
        return (DEFAULT_TOTAL - DEFAULT_BUDGET) // 2 if is_default else None

    @property
    def metric(self) -> str:
        """The name of the metric that scores runs.

        By default a run's score is the mean of two numbers: its evaluation return over all of
        training, and that at the end.
        """
        score = self.setup.first.settings.score
        return AUC_AND_FINAL if score == "evaluation" else score

    @property
    def _first_seeds(self) -> int:
        """The seeds of each side before the first interim analysis, or 0 if there is none."""
        return next((analysis.seeds for analysis in interim_analyses(self.study.confirm)), 0)


def _record_overtaking(
    folder: RunFolder, race: Race, ranked: Mapping[Bracket, list[Contender]], agent: FinishedRun
) -> Procedure[None]:
    """Record a runner-up as the plain winner, if longer training made its agent the best.

    The result's settings and `train.py` then describe the agent that is handed over. This can only
    happen without a confirmation, so no verdict rests on the earlier winner.
    """
    for runner_up in ranked["plain"][1:]:
        if runner_up.records[0].labels.variant == agent.record.labels.variant:
            challenger = ranked["strides"][0].recipe if folder.decisions().variant else None
            yield _winners(race, runner_up.recipe, challenger)


def _winners(race: Race, baseline: Recipe, challenger: Recipe | None) -> Decisions:
    """Return the decisions that record both brackets' winners.

    Without a `challenger` from the bracket with strides, the plain winner is recorded for both.
    """
    chosen = challenger or baseline
    names = race.configs[chosen.learner].action_names
    return Decisions(
        learner=chosen.learner,
        settings=dict(chosen.changes),
        variant=variant_table(chosen.variant, names),
        name=name_of_variant(chosen.variant, names),
        baseline_learner=baseline.learner,
        baseline_settings=dict(baseline.changes),
    )
