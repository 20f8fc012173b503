import itertools

from helpers import build, training_of
from toys import Endless, Script

from longstride.exploration.bandit import Bandit
from longstride.learners.evaluation import play_episodes
from longstride.studies.agents import named_explorer


def play(make, count, **options):
    with build(training_of(make), (), 0) as (training, learner):
        return play_episodes(training, learner, count, **options)


def test_short_episodes_are_not_favoured():
    lengths = itertools.cycle([1, 100])
    episodes = play(lambda: Script([0] * next(lengths)), 40)
    assert sorted(len(episode.choices) for episode in episodes) == [1] * 20 + [100] * 20


def test_an_episode_that_would_never_end_is_cut():
    [episode] = play(Endless, 1, longest=50)
    assert (sum(episode.rewards), episode.terminated) == (50, False)


def test_a_bandit_hears_of_returns_before_most_of_its_picks(monkeypatch):
    calls = []
    monkeypatch.setattr(Bandit, "pick", lambda self: calls.append("pick") or 0)
    monkeypatch.setattr(Bandit, "update", lambda self, arm, value: calls.append("update"))
    made = training_of("deep-sea", "q")
    with build(made, (), 0, named_explorer("adaptive", made.env).settings) as built:
        play_episodes(*built, 100, explores=True)
    assert calls.index("update") <= 4
