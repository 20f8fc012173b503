"""Run `tune` and its peers on each task, and judge their answers on seeds of their own.

    python benchmarks/tune/measure.py [TASK...] [--methods tune,hand,search,tpe] [--seed 0]

Each answer is added to benchmarks/results/tune.jsonl, which `table.py` reads. Answers that are
there already are skipped, and runs are kept under --out, so the command goes on where it stopped.
"""

import argparse
import json
from pathlib import Path

from answers import RESULTS, read
from tasks import TASKS

import longstride
from longstride.dispatch import conduct, plan_of
from longstride.runtime.folder import RunFolder
from longstride.staleness import digest
from longstride.studies.settings import DEFAULT_BUDGET, TrainStudy, TuneStudy, checked
from longstride.studies.trainings import environments_of, plain_training
from longstride.tuning.candidates import space_of

JUDGING_SEED = 1000  # a root that no method is given


def shared(task, workers):
    return {
        "learner": task.learner,
        "env_args": task.env_args,
        "rescale": True,
        "settings": {"score": "auc"},
        "workers": workers,
        "progress": False,
    }


def by_search(task, steps, seed, out, workers):
    """Without its confirmation, which would not change its choice."""
    given = {"steps": steps, "budget": DEFAULT_BUDGET, "confirm": 0, "seed": seed, "out": out}
    found = longstride.find_macro(task.env, **given, **shared(task, workers))
    return {} if found.tied else {"macro": [list(found.indices)]}


def by_tpe(task, steps, seed, out, workers):
    from tpe import best_variant

    def score_of(variant, number):
        given = {"steps": steps, "variant": variant, "seed": 10_000 * (seed + 1) + number}
        folder = out / digest(given)
        return train_quietly(task.env, out=folder, **given, **shared(task, 1)).score

    study = TuneStudy(env=task.env, env_args=task.env_args or {})
    [env] = environments_of(study, [task.env])
    space = space_of(plain_training(study, env, task.learner, {}), 0)
    kinds = {
        "n_actions": space.n_actions,
        "can_pace": space.can_pace,
        "explorers": [e.name for e in space.explorers],
    }
    return best_variant(score_of, DEFAULT_BUDGET, seed, **kinds)


def train_quietly(env, **values):
    """As `longstride.train`, but without drawing a report for each run."""
    study, options = checked(TrainStudy, {"env": env, **values}, "argument")
    return conduct(plan_of(study, options), options, report=False)


def judge(task, variant, steps, out, workers):
    """The scores of the plain agent and of the variant. The folder keeps the plain agent's."""
    folder, name = out / f"judge-{steps}", digest(variant) if variant else None
    earlier = RunFolder(folder).header().study["variants"] if folder.exists() else []
    variants = {each["name"]: each for each in earlier} | (
        {name: variant | {"name": name}} if name else {}
    )
    given = {"steps": steps, "seeds": task.judging_seeds, "seed": JUDGING_SEED, "episodes": 0}
    rows = longstride.compare(
        task.env, variants=list(variants.values()), out=folder, **given, **shared(task, workers)
    ).results
    return {
        "plain": rows[0].scores,
        "scores": next((r for r in rows if r.variant == name), rows[0]).scores,
    }


def answer_of(name, method, seed, steps, out, workers):
    """What the method chose. Only `tune` may pick the steps, and the others then get the same."""
    task = TASKS[name]
    if method == "tune":
        given = shared(task, workers) | {"settings": None, "steps": task.steps, "seed": seed}
        tuned = longstride.tune(task.env, out=out / f"tune-{seed}", **given)
        runs = round(tuned.env_steps / tuned.steps, 1)
        variant = tuned.variant or {}
        return {"steps": tuned.steps, "advice": tuned.advice, "runs": runs, "variant": variant}
    if method == "hand":
        return {"steps": steps, "variant": task.by_hand}
    find = {"search": by_search, "tpe": by_tpe}[method]
    variant = find(task, steps, seed, out / f"{method}-{seed}-{steps}", workers)
    return {"steps": steps, "variant": variant}


def measure(name, methods, seed, root, workers, results):
    task, out = TASKS[name], root / name.replace(", ", "-")
    for method in dict.fromkeys(["tune", *methods]):
        done = {a["method"]: a for a in read(results) if (a["task"], a["seed"]) == (name, seed)}
        if method in done or (method == "hand" and task.by_hand is None):
            continue
        steps = done["tune"]["steps"] if "tune" in done else None
        answer = answer_of(name, method, seed, steps, out, workers)
        scores = judge(task, answer["variant"], answer["steps"], out, workers)
        with results.open("a") as file:
            line = {"task": name, "method": method, "seed": seed, **answer, **scores}
            print(json.dumps(line), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--methods", default="tune,hand,search,tpe")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/tune"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    given.results.parent.mkdir(exist_ok=True)
    for name in given.tasks:
        methods = given.methods.split(",")
        measure(name, methods, given.seed, given.out, given.workers, given.results)


if __name__ == "__main__":
    main()
