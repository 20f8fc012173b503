from pathlib import Path

import numpy as np
import pytest
from helpers import command_json, planned

import longstride
from longstride.envs.catalog import resolve
from longstride.runtime.folder import RunFolder

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.mark.renders_figures
def test_visits_to_the_walks_agree_with_the_markov_chains():
    result = longstride.behavior(["cliffwalk", "downwalk"], episodes=10_000, out="run")
    exact = {
        "monolithic": ([0.5969, 0.0689, 0.0045], [1.1996, 0.0324, 0.0009]),
        "switching": ([0.9388, 0.7092, 0.4976], [0.7792, 0.4400, 0.2283]),
    }
    for policy, expected in exact.items():
        cliff, down = map(np.array, result.policies[policy]["visits_by_env"].values())
        found = [*cliff[[10, 50, 100], 5], *(down[:, [5 - k, 5 + k]].sum() for k in (1, 2, 3))]
        # Four standard errors. An episode's visits have a variance below 1 or 5 times their mean.
        errors = np.sqrt(np.multiply(expected, [[1], [5]]).ravel() / 10_000)
        assert (np.abs(found - np.ravel(expected)) < 4 * errors).all()
        assert (cliff.shape, down.shape) == ((101, 11), (22, 11))
    assert result.env_steps == 0
    assert {"cliffwalk", "downwalk", "timeline"} < {p.stem for p in Path("run/figures").iterdir()}


@pytest.mark.renders_figures
def test_the_gridworld_agent_learns_to_leave_by_the_nearest_side():
    result = longstride.behavior("gridworld", steps="150k", epochs=2, explore="greedy", out="run")
    assert result.policies["greedy"]["mean_return"] == -6
    assert Path("run/figures/gridworld.pdf").exists()
    more = longstride.behavior(
        "gridworld", steps="150k", epochs=2, explore=["greedy", "informed"], out="run"
    )
    assert (more.runs, more.runs_reused) == (5, 3)


def test_a_short_study_on_the_real_emulator():
    line = "behavior Breakout --steps 300 --epochs 2 --episodes 2 --set learning_starts=200"
    result = command_json(f"{line} --env-arg max_episode_steps=150")
    assert set(result["policies"]) == {"monolithic", "switching"}
    assert (result["runs"], result["env_steps"]) == (1 + 2 * 2, 300)
    assert list(result["epochs"]["switching"]) == ["1", "2"]
    monolithic = result["policies"]["monolithic"]
    assert monolithic["explore_share"] == pytest.approx(0.1, abs=0.06)
    most, least = monolithic["exploit_shares"]
    assert 1 >= most >= least > 0.7
    # The k-th explore step can come no sooner than step k, and later than the one before.
    early = [steps for steps in monolithic["early_exploration"] if steps is not None]
    assert early == sorted(set(early))
    assert 1 <= early[0] < early[4] <= 150


def test_logged_episodes_are_averaged_over_environments_at_their_last_epoch():
    rows = ["env,epoch,policy,episode,mode,action,reward"]
    for env, pay in [("a", 2), ("b", 6)]:
        rows += [f"{env},1,Monolithic,0,explore,0,99", f"{env},2,Monolithic,0,exploit,0,1"]
        rows += [f"{env},2,<b>mine,0,{mode},0,{pay / 2}" for mode in ("explore", "exploit")]
    Path("log.csv").write_text("\n".join(rows))
    policies = command_json("behavior --traces log.csv --out run")["policies"]
    assert policies["monolithic"]["terminal_explore_share"] == 0
    assert policies["monolithic"]["post_explore_entropy"] is None
    assert policies["<b>mine"]["top_exploit_ratio"] == 4
    assert longstride.run("run/study.toml", out="run").runs_reused == 6
    page = Path("run/report.html").read_text()
    assert "&lt;b&gt;mine" in page
    assert "<b>" not in page


def test_top_returns_are_compared_as_shares_so_that_no_game_outweighs_the_rest():
    rows = ["env,policy,episode,mode,action,reward"]
    for env, (pay, ratio) in enumerate([(10, 1.2), (30, 1.21), (50, 1.19), (9000, 1.2)]):
        rows += [f"{env},monolithic,0,exploit,0,{pay}", f"{env},mine,0,exploit,0,{pay * ratio}"]
    Path("log.csv").write_text("\n".join(rows))
    top = longstride.behavior(traces="log.csv").differences[-1]
    assert (top.difference.mean, top.verdict) == (pytest.approx(0.2), "higher")


def test_a_running_study_compares_policies_of_one_epoch():
    rows = [f"{epoch},{policy},0,exploit,0,{epoch}" for epoch in (1, 2) for policy in "ab"]
    Path("log.csv").write_text("\n".join(["epoch,policy,episode,mode,action,reward", *rows]))
    longstride.behavior(traces="log.csv", out="run")
    last = RunFolder(Path("run")).records()[3]
    plan = Path("run/plan.jsonl")
    before, _, after = plan.read_text().rpartition(last.key)
    plan.write_text(f"{before}not yet run{after}")
    assert [each["mean_return"] for each in longstride.load("run").policies.values()] == [1, 1]


def test_explorers_are_compared_at_equal_shares_on_deep_sea():
    explorers = ["monolithic", "switching", "ez-greedy"]
    result = longstride.compare("deep-sea", learner="q", explore=explorers, steps="40k")
    assert [each.explore for each in result.results] == explorers
    assert [each.verdict is None for each in result.results] == [True, False, False]
    assert result.results[0].explore_share == pytest.approx(0.1, abs=0.005)
    # The others reach their share only in long episodes, so ask what they aim at.
    plan = planned("compare", envs="deep-sea", learner="q", explore=explorers)
    assert [config.explorer.share for config, _ in plan.workload] == [0.1] * 3


@pytest.mark.parametrize(("shuffle", "paid"), [(False, True), (True, False)])
def test_repeating_an_action_pays_in_deep_sea_unless_it_is_shuffled(shuffle, paid):
    batch = resolve("deep-sea", {"shuffle": shuffle}).open([0])
    rewards, flags = np.hstack([batch.step(np.array([0]), np.array([1])) for _ in range(10)])
    assert flags.tolist() == [0] * 9 + [1]
    assert (rewards.sum() == pytest.approx(0.99)) == paid


def test_a_setting_that_names_an_environment_applies_only_there():
    settings = {"gamma": 0.9, "Maze-Sparse": {"gamma": 0.5}, "maze-sparse.q.n_envs": 2}
    plan = planned("behavior", envs=["maze", "maze-sparse"], settings=settings)
    found = [(config.settings.gamma, config.settings.n_envs) for config, _ in plan.workload]
    assert found == [(0.9, 16), (0.5, 2)]
    with pytest.raises(longstride.InputError, match=r"maze-sparse\.gamma"):
        planned("behavior", envs=["maze"], settings={"maze-sparse.gamma": 0.5})
