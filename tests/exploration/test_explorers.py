import subprocess
import sys

import numpy as np
import pytest

import longstride
from longstride.exploration.bandit import Bandit
from longstride.exploration.homeostasis import Homeostasis
from longstride.exploration.triggers import Moment, ValuePromise


def drive(name, steps, n_envs=1, episode=None, masks=None, **settings):
    """The actions and modes [steps, n_envs] of an explorer whose greedy action is 0."""
    explorer = longstride.make_explorer(name, n_envs, n_actions=4, seed=0, **settings)
    rng, history = np.random.default_rng(0), []
    for t in range(1, steps + 1):
        history.append(explorer.select(np.zeros(n_envs), rng.random(n_envs), masks=masks))
        explorer.observe(np.zeros(n_envs), np.full(n_envs, bool(episode) and t % episode == 0))
    return map(np.array, zip(*history, strict=True))


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("greedy", 0),
        ("monolithic", 0.1),
        ("monolithic:epsilon=0.3", 0.3),
        ("switching", 0.0956),
        ("switching:share=0.5", 0.5),
        ("Switching: rate=0.01, duration=[5,15]", 0.1 / 1.09),
        ("switching:trigger=counter,share=0.25", 0.25),
        ("ez-greedy", 0.1),
        ("informed", 0.1 / 1.09),
        ("macro:1,2,3", 0.1),
    ],
)
def test_the_share_of_explore_steps_in_long_episodes(name, share):
    actions, exploring = drive(name, 3000, n_envs=1500)
    assert exploring[500:].mean() == pytest.approx(share, rel=0.02)
    assert not actions[~exploring].any()


def test_environments_explore_independently_and_evenly():
    [actions], [exploring] = drive("monolithic:rate=0.5", 1, n_envs=64)
    assert 16 < exploring.sum() < 48
    assert set(actions[exploring]) == {0, 1, 2, 3}


def test_episodic_explores_in_whole_episodes():
    _, exploring = drive("episodic", 40, n_envs=2000, episode=10)
    shares = exploring.reshape(4, 10, -1).mean(axis=1)
    assert set(shares.ravel()) == {0, 1}
    assert shares.mean() == pytest.approx(0.1, abs=0.01)


def test_an_episodes_end_clears_the_mode_and_the_counter():
    _, exploring = drive("switching:trigger=counter,rate=0.25,duration=3", 10, episode=5)
    assert exploring[:, 0].tolist() == [0, 0, 0, 1, 1] * 2
    _, exploring = drive("greedy:start=explore,duration=2", 8, episode=4)
    assert exploring[:, 0].tolist() == [1, 1, 0, 0] * 2


def test_ez_greedy_holds_one_action_for_a_zeta_duration():
    actions, exploring = drive("ez-greedy:start=explore,rate=0", 101, n_envs=20_000)
    assert (actions == actions[0])[exploring].all()
    zeta = np.arange(1, 101) ** -2.0
    observed = np.bincount(exploring.sum(axis=0), minlength=101)[1:] / 20_000
    assert observed == pytest.approx(zeta / zeta.sum(), abs=0.01)


@pytest.mark.parametrize("name", ["monolithic", "ez-greedy", "macro:2,2,1,2"])
def test_a_masked_action_is_never_taken(name):
    actions, exploring = drive(name, 200, n_envs=20, masks=np.tile([1, 0, 1, 0], (20, 1)))
    assert set(actions.ravel()) == {0, 2}
    assert exploring.any()


def test_the_value_promise_by_hand_and_never_across_episodes():
    trigger = ValuePromise(1, np.random.default_rng(0), k=2)
    for t, (value, reward) in enumerate([(10, 1), (7, 2)]):
        assert not trigger.fire(Moment(np.ones(1), np.ones(1, bool), np.array([t]), [value]))
        trigger.observe(np.array([reward]), np.array([False]), np.array([0.5]))
    assert trigger.signal(np.array([8.0])) == abs(10 - 1 - 0.5 * 2 - 0.25 * 8)
    _, exploring = drive("informed:rate=1", 50, episode=5)
    assert not exploring.any()


SIGNALS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "log-normal": lambda rng, n: rng.lognormal(sigma=2, size=n),
    "rare spikes": lambda rng, n: 1.0 * (rng.random(n) < 0.005),
    "constant": lambda rng, n: np.ones(n),
}


@pytest.mark.parametrize("signal", SIGNALS)
def test_homeostasis_meets_its_rate_at_any_scale(signal):
    rates, scales = (
        np.repeat([[0.1, 0.01, 0.001]], 30, axis=0).ravel(),
        np.repeat([1e-9, 1, 1e9], 30),
    )
    homeostasis, rng, counts = Homeostasis(90), np.random.default_rng(0), np.ones(90, bool)
    chances = [
        homeostasis.chances(SIGNALS[signal](rng, 90) * scales, rates, counts) for _ in range(8000)
    ]
    reached = (np.mean(chances, axis=0) / rates).reshape(3, 10, 3).mean(axis=1)
    assert reached == pytest.approx(np.ones((3, 3)), rel=0.15)


def test_homeostasis_switches_where_the_signal_is_high():
    homeostasis, signals = Homeostasis(1), np.random.default_rng(0).normal(size=(2000, 1))
    chances = np.array(
        [homeostasis.chances(x, np.array([0.01]), np.array([True])) for x in signals]
    )
    assert chances[signals > 1].mean() > 10 * chances[signals < -1].mean()


def test_the_bandit_follows_a_best_arm_that_changes_whatever_the_scale():
    def picks(scale, offset):
        bandit, noise, arms = Bandit(4, np.random.default_rng(0)), np.random.default_rng(1), []
        for best in [1] * 600 + [3] * 600:
            arms.append(bandit.pick())
            bandit.update(arms[-1], offset + scale * noise.normal(arms[-1] == best, 0.5))
        return np.array(arms)

    arms = picks(1, 0)
    assert np.mean(arms[300:600] == 1) > 0.7
    assert np.mean(arms[900:] == 3) > 0.7
    assert (picks(1e-6, -5) == arms).all()


@pytest.mark.parametrize("name", ["adaptive", "switching:rate=0.1,bandit=duration,arms=[1,20]"])
def test_a_bandit_explores_more_where_exploring_pays(name):
    def share(pay):
        explorer, total = longstride.make_explorer(name, 8, 2), 0
        for t in range(1, 2001):
            exploring = explorer.select(np.zeros(8))[1]
            explorer.observe(pay * exploring, np.full(8, t % 40 == 0))
            total += exploring.mean()
        return total

    assert share(1) > 2 * share(-1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("swiching", "Did you mean switching"),
        ("switching:rat=0.1", "Did you mean rate"),
        ("switching:rate=2", "rate"),
        ("switching:rate=0.1,share=0.1", "not both"),
        ("informed:share=0.1", "blind trigger"),
        ("adaptive:bandit=duration,arms=[5,10]", "needs a rate"),
        ("macro", "needs a macro"),
        ("macro:7", "no action 7"),
        ("macro:1,7", "no action 7"),
    ],
)
def test_bad_explorers_are_refused(name, message):
    with pytest.raises(longstride.InputError, match=message):
        longstride.make_explorer(name, 2, 3)


def test_bad_calls_are_refused():
    with pytest.raises(longstride.InputError, match="needs values"):
        longstride.make_explorer("informed", 2, 3).select([0, 0])
    with pytest.raises(longstride.InputError, match="shape"):
        longstride.make_explorer("switching", 2, 3).select([0, 0, 0])


def test_it_works_without_torch():
    code = "import sys, longstride; longstride.make_explorer('informed', 1, 2).select([0], [0.0]); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
