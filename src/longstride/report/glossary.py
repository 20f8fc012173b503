"""Plain explanations of Longstride's terms. A summary or a report shows only those that it uses."""

import re
from collections.abc import Iterable, Mapping

from longstride.exploration.settings import EXPLORERS
from longstride.learners import LEARNERS
from longstride.runtime.record import AUC_AND_FINAL

# The ways in which an agent may differ from the plain one. A key is a term, with any other
# spellings after a "|".
METHODS = {
    "strides|stride": "Actions that last several steps. In tune, other ways to explore count too.",
    "macro|macros": "A fixed sequence of actions that the agent can pick as one. A,B*3 is A and "
    "then B three times, and + separates macros.",
    "holds": "With holds:N, the agent can also pick any action held for N steps.",
    "repeat": "With repeat N, every action lasts N steps.",
    "durations": "With durations N, the agent picks how long each action lasts, up to N times "
    "its usual length.",
    "pace": "With pace=step, an agent with strides gets as many updates as a plain one.",
    "ez-greedy": "In training, it now and then holds a random action for a random time.",
    "persistent": "Persistent noise. In training, the noise that picks actions is kept for "
    "several decisions, so that the agent explores in one direction.",
    "switching": "In training, it now and then explores for several steps in a row.",
    "monolithic": "Epsilon-greedy. In training, each action has a chance of being random.",
    "novelty": "In training, the agent is drawn to states that it has seldom seen. Any bonus for "
    "that is left out of the returns shown.",
    "history": "With history=N, the agent sees its last N observations and actions.",
}
_MEASURES = {
    "plain agent": "An agent without strides, which decides anew at every step.",
    "return|returns": "The sum of an episode's rewards.",
    "primitive steps": "Steps of the environment itself. One decision may take several.",
    "deployed": "As the agent is used after training, without an explorer.",
    "greedy": "Always taking the action that the agent rates highest.",
    "seed|seeds": "Each seed is a run of its own, with other random numbers. Fresh seeds took no "
    "part in choosing what is tested on them.",
    "gain|gains": "A variant's mean score minus that of the agent that it is compared with.",
    "inconclusive": "The runs can't tell whether the variant helps or hurts.",
    "speed-up": "How many times as fast a variant reaches the plain agent's final level.",
    "rung|rungs": "A stage of the race. After it, only the better entries are trained on.",
}
_SETTINGS = {
    "gamma": "The discount. The nearer it is to 1, the further the agent looks ahead.",
    "gae_lambda": "The nearer it is to 1, the more later rewards count in judging an action.",
    "learning_rate": "The size of each update.",
    "lr_schedule": "With linear, the learning rate falls to 0 over the run.",
    "batch_size": "The transitions that one gradient step learns from.",
    "n_steps": "The decisions that each environment makes between updates.",
    "n_step": "The decisions whose rewards go into one learning target.",
    "train_freq": "The decisions that each environment makes between updates from the replay.",
    "learning_starts": "The steps that are only gathered, before learning begins.",
    "exploration_fraction": "The share of the run over which exploring is turned down.",
    "double_q": "Double Q-learning, which keeps values from being overestimated.",
    "normalize_reward": "Whether the learner trains on rescaled rewards.",
}
_EVERYTHING = {
    **METHODS,
    **{n: f"An explorer: {EXPLORERS[n].about}." for n in ("episodic", "informed", "adaptive")},
    **_MEASURES,
    **{name: f"A learner: {kind.about}." for name, kind in LEARNERS.items()},
    **_SETTINGS,
}
_SCORES = {
    "final": "the mean return of its last 100 training episodes, which include exploring",
    "auc": "its mean return over all of training, which includes exploring",
    "greedy": "the mean return of its greedy policy after training",
    "evaluation": "the mean return of its agent after training",
    AUC_AND_FINAL: "the mean of its agent's return over training and at the end, so that "
    "learning sooner counts too",
}


def terms_in(texts: Iterable[str], among: Mapping[str, str] = _EVERYTHING) -> dict[str, str]:
    """Return the explanation of each glossary term that occurs in `texts`, by the term.

    `among` is the glossary to search. A term counts only as a whole word, and not as a part of a
    path or of a hyphenated name.

    >>> list(terms_in(["sac with repeat 4 and ez-greedy (n_step=3)"]))
    ['repeat', 'ez-greedy', 'sac', 'n_step']
    """
    text = " ".join(texts)
    return {
        term.partition("|")[0]: meaning
        for term, meaning in among.items()
        if re.search(rf"(?<![\w:/-])({term})(?![\w/-])", text, re.IGNORECASE)
    }


def score_in_words(metric: str) -> str:
    """Return a sentence that says what a run's score measures under this metric.

    For any other metric, such as that of scores logged outside Longstride, return an empty string.
    """
    return f"A run's score is {_SCORES[metric]}." if metric in _SCORES else ""
