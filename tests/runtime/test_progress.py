from types import SimpleNamespace

import pytest

from longstride.runtime import progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_long_training_is_not_taken_for_the_length_of_the_short_plays_after_it(clock, capsys):
    bar = progress.Progress("study", 11)
    bar.phase("training", 1)
    bar.update(0.001)
    clock.now = 600
    bar.update(0.5)
    clock.now = 1200
    bar.count(finished=1)
    bar.phase("playing", 10)
    clock.now = 1260
    bar.count(finished=2)
    bar.update()
    assert capsys.readouterr().err.splitlines() == [
        "study: 0/11 runs, 0:10:00 spent, about 0:10:01 of training left",
        "study: 3/11 runs, 0:21:00 spent, about 0:04:00 of playing left",
    ]


def test_the_time_that_workers_take_to_start_is_not_taken_for_the_pace(clock, capsys):
    bar = progress.Progress("study", 100)
    for clock.now, share in ((12, 0.1), (15, 0.4)):  # a run takes 10 s, after a start of 11 s
        bar.update(share)
    assert capsys.readouterr().err == "study: 0/100 runs, 0:00:15 spent, about 0:16:36 left\n"


def test_a_trial_that_reports_nothing_is_taken_to_be_like_those_before_it(clock):
    running = progress.Activity()
    for clock.now, key in ((0, "first"), (75, "second")):
        running.note(key, 1800, 0.0)
    assert running.partly_done() == 0
    clock.now = 100
    running.end("first", has_failed=False)
    assert running.partly_done() == 0.25


def test_a_silent_trial_is_named_ever_less_often_and_a_slow_one_is_not(clock, warned):
    running = progress.Activity()
    running.note("stuck", 60, 0.0)
    for clock.now in range(0, 300, 10):
        running.note("slow", 60, clock.now / 1e6)
        running.warn_if_stalled()
    assert [message.partition(".")[0] for message in warned.messages] == [
        f"Trial stuck has shown no progress for {time}"
        for time in ("0:01:10", "0:02:20", "0:04:40")
    ]
