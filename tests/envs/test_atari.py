import numpy as np
import pytest

from longstride import InputError
from longstride.envs.batch import LIFE_LOST, TERMINATED, TRUNCATED
from longstride.envs.catalog import resolve
from longstride.macros.execution import DiscreteStrides, Executor, choices_of

FIRST, NOOP = np.array([0]), np.array([0])


@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("Beamrider", "BeamRider"),
        ("beam_rider", "BeamRider"),
        ("Ms. Pac-Man", "MsPacman"),
        ("Q*bert", "Qbert"),
        ("ALE/Breakout-v5", "Breakout"),
        ("PongNoFrameskip-v4", "Pong"),
    ],
)
def test_names_of_games(name, game):
    assert resolve(name).name == game


def test_an_unknown_game_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean Seaquest"):
        resolve("Seaqest")


def test_a_macro_advances_the_stack_by_its_primitive_steps_and_frames_are_skipped_once():
    env = resolve("ALE/Seaquest-v5")
    by_macro, by_step = (
        Executor(env.open([7]), DiscreteStrides(choices_of(18, [(2, 3, 3)]))) for _ in range(2)
    )
    for playing in (by_macro, by_step):
        for _ in range(60):
            playing.step(np.array([5]))
    before = by_macro.batch.frame_numbers[0]
    frames = [by_step.observations[0, -1]]
    frames += [by_step.step(np.array([a])).next_observations[0, -1] for a in (2, 3, 3)]
    assert len({frame.tobytes() for frame in frames}) == 4
    assert (by_macro.step(np.array([18])).next_observations[0] == frames).all()
    assert by_macro.batch.frame_numbers[0] - before == 12


def test_breakout_runs_through_its_lives_without_the_agent_ever_firing():
    batch = resolve("Breakout").open([0])
    lives, flags = [batch.lives[0]], [0]
    while not flags[-1] & TERMINATED:
        flags.append(batch.step(FIRST, NOOP)[1][0])
        assert len(flags) < 2000
        if flags[-1] == LIFE_LOST:
            lives.append(batch.lives[0])
    assert lives == [5, 4, 3, 2, 1]


def test_a_game_is_one_episode_of_raw_points_though_each_life_ends_learning():
    playing = Executor(
        resolve("MsPacman").open([0]), DiscreteStrides(choices_of(9, [(3,) * 5])), clip_rewards=True
    )
    steps = [playing.step(np.array([9]))]
    while not steps[-1].episodes:
        steps.append(playing.step(np.array([9])))
    assert [step.discounts[0] for step in steps if step.ends[0]] == [0, 0, 0]
    assert all(step.ends[0] for step in steps if step.durations[0] < 5)
    clipped = sum(step.rewards[0] for step in steps)
    assert steps[-1].episodes[0].raw_return == 10 * clipped > 0  # a dot is worth 10


def test_a_macros_index_never_reaches_the_emulator():
    with pytest.raises(IndexError):
        resolve("Breakout").open([0]).step(FIRST, np.array([4]))


def test_a_time_out_keeps_its_true_last_frame_and_a_reset_takes_no_step():
    env = resolve("Breakout", {"max_episode_steps": 6, "noop_max": 0})
    batch = env.open([0])
    start = batch.observe()
    assert [batch.step(FIRST, NOOP)[1][0] for _ in range(5)] == [0, 0, 0, 0, TRUNCATED]
    assert batch.observe()[0, 0].any()
    batch.reset(FIRST)
    assert (batch.observe() == start).all()
    assert not start[0, 0].any()


def test_threads_and_rendering_change_nothing():
    env = resolve("Breakout", {"repeat_action_probability": 0.25})
    plain, other = env.open([1, 2, 3]), env.open([1, 2, 3], threads=2, render=True)
    for actions in np.random.default_rng(0).integers(4, size=(60, 2)):
        for batch in (plain, other):
            batch.step(np.array([0, 2]), actions)
    assert (plain.observe() == other.observe()).all()
    assert other.render().shape == (210, 160, 3)
