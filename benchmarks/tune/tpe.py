"""Optuna's TPE over the kinds of variant that `tune` searches."""

import optuna

_REPEATS = [2, 3, 4, 6, 8, 12, 16, 24, 32]


def suggest_variant(trial, n_actions, can_pace, explorers):
    kind = trial.suggest_categorical("kind", ["plain", "repeat", "holds", "some holds", "macros"])
    variant = {}
    if kind == "repeat":
        variant["repeat"] = _REPEATS[trial.suggest_int("repeat", 0, len(_REPEATS) - 1)]
    elif kind == "holds":
        variant["macro"] = f"holds:{trial.suggest_int('length', 2, 32, log=True)}"
    elif kind == "some holds":
        length = trial.suggest_int("length", 2, 32, log=True)
        held = [
            a for a in range(n_actions) if trial.suggest_categorical(f"holds {a}", [True, False])
        ]
        variant["macro"] = [[action] * length for action in held] or None
    elif kind == "macros":
        variant["macro"] = [
            [
                trial.suggest_categorical(f"action {i} {j}", list(range(n_actions)))
                for j in range(trial.suggest_int(f"length {i}", 2, 8))
            ]
            for i in range(trial.suggest_int("macros", 1, 3))
        ]
    if can_pace and kind != "plain" and trial.suggest_categorical("paced", [False, True]):
        variant["settings"] = {"pace": "step"}
    if explorers and (explore := trial.suggest_categorical("explore", [None, *explorers])):
        variant["explore"] = explore
    return {key: value for key, value in variant.items() if value}


def best_variant(score_of, runs, seed, jobs=1, **space):
    """`score_of(variant, number)` trains one agent."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))

    def objective(trial):
        variant = suggest_variant(trial, **space)
        trial.set_user_attr("variant", variant)
        score = score_of(variant, trial.number)
        return float("nan") if score is None else score

    study.optimize(objective, n_trials=runs, n_jobs=jobs)
    return study.best_trial.user_attrs["variant"]
