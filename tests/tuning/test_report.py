"""The summary and the report of `tune`, and the film of its agent."""

import csv
import dataclasses
import os
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import longstride
from longstride.report.glossary import terms_in
from longstride.studies.result import uses_of_agent
from longstride.tuning.portfolio import portfolio

STUDY = {"learner": "q", "steps": 400, "budget": 3, "workers": 1}


class Drawn(gym.Env):
    """Pays for each step to the right. It draws a picture, unless it is told to crash."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None, crashes=False):
        self.render_mode, self.crashes = render_mode, crashes

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t, float(action), self.t == 4, False, {}

    def render(self):
        if self.crashes:
            os._exit(1)
        return np.full((8, 8, 3), 50 * self.t, np.uint8)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return longstride.tune(Drawn, **STUDY, confirm=2, out=tmp_path_factory.mktemp("tuned"))


def test_the_page_has_a_film_one_chosen_row_and_only_the_terms_that_it_uses(tuned):
    page = (tuned.folder / "report.html").read_text("utf-8")
    assert page.count("data:image/gif") == page.count("<mark>chosen") == 1
    assert page.count("won its bracket") == 2
    assert "<strong>rung.</strong>" in page
    assert "<strong>history.</strong>" not in page


def test_a_render_that_kills_its_process_costs_only_the_film_and_the_plain_agent_has_gains(capsys):
    result = longstride.tune(Drawn, env_args={"crashes": True}, **STUDY, confirm=0, out="run")
    assert (result.agent_score, result.finished) == (4, True)
    assert not [each for each in result.warnings if "failed" in each]
    page = Path("run/report.html").read_text("utf-8")
    assert (page.count("data:image/gif"), page.count("<mark>chosen")) == (0, 1)
    [row] = csv.DictReader(Path("run/gains.csv").read_text().splitlines())
    assert (row["variant"], row["advice"]) == ("the plain agent", result.advice)
    shown = capsys.readouterr().err
    assert re.search(r"rung 2 of 2, .*\n +plain leader +score \d.*\n +strides leader", shown)


def test_the_summary_leads_with_the_agent_explains_its_numbers_and_survives_a_long_macro(tuned):
    macro = "0,1," * 200 + "1"
    found = {"name": f"{macro} and ez-greedy", "variant": {"macro": macro}, "advice": "use"}
    found |= {"reason": f"Use {macro}.", "agent_score": 3.5, "score": 2.5}
    lines = dataclasses.replace(tuned, **found).lines()
    prose = [line for line in lines if "\n" not in line]  # Commands can't be broken.
    text = " ".join(prose)
    assert text.startswith("Your agent, q with the macro 0,1,")
    assert max(map(len, prose)) < 80
    assert text.count("(chosen)") == 1
    assert "3.5 differs from its side's mean of 2.5" in text
    assert re.findall(r"^([\w-]+): [A-Z]", "\n".join(prose), re.M) == [
        "strides",
        "macro",
        "ez-greedy",
    ]


def test_export_is_offered_only_for_our_own_networks():
    learners = ["a2c", "ppo", "dqn", "sac", "curiosity", "q", "sb3:PPO", "mine:trainer"]
    offered = [
        e for e in learners if "longstride export run" in uses_of_agent(Path("run"), e).values()
    ]
    assert offered == learners[:5]


def test_every_word_of_the_portfolio_has_a_meaning():
    entries = [entry for bracket in portfolio().values() for entry in bracket.values()]
    words = {
        word for e in entries for word in (e.learner, *e.settings, *e.times, e.explore) if word
    }
    assert [word for word in words if not terms_in([word])] == []
