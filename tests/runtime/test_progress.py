from types import SimpleNamespace

import numba
import pytest
from rich.console import Console

import longstride
from longstride.agents.kernel_cache import cache_on_disk
from longstride.runtime import progress
from longstride.runtime.progress import Phase
from longstride.runtime.trial import Outcome, Status, Workspace, attempt


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_an_estimate_waits_for_a_fifth_of_the_work_and_leaves_out_starting_and_compiling(
    clock, capsys
):
    bar = progress.Progress("study", 10)
    bar.note_status(Status(is_compiling=True))
    bar.update(0.1)
    bar.note_status(Status(0.5))
    for clock.now, done in ((60, 0.5), (75, 2), (90, 3.5)):  # A run takes 10 s.
        bar.update(done)
    assert capsys.readouterr().err.splitlines() == [
        progress._COMPILING,
        "study: 0/10 runs, 0:01:00 spent",
        "study: 0/10 runs, 0:01:15 spent",
        "study: 0/10 runs, 0:01:30 spent, about 0:01:05 left",
    ]


def test_runs_that_differ_in_cost_get_no_estimate(clock, capsys):
    bar = progress.Progress("study", 30)
    bar.phase(Phase("rung 1 of 2", notes=lambda ended: [f"{len(ended)} ended"]))
    bar.count(asked=10)
    for clock.now in range(20, 180, 20):
        bar.count(finished=1)
        bar.note_ended(None)
        bar.update()
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "study: rung 1 of 2, 8/10 runs, 0:02:40 spent",
        "8 ended",
    ]


def test_a_terminal_of_80_columns_shows_all_numbers_and_takes_names_as_text(monkeypatch, capsys):
    def terminal(**options):
        return Console(**options, force_terminal=True, force_interactive=True, width=80)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "Console", terminal)
    with progress.Progress("[red]\x1b]0;:smile:" + "x" * 99, 1) as bar:
        bar.phase(Phase(is_one_agent=True, notes=lambda ended: ["LEFT," * 99]))
        bar.note_status(Status(0.5, 100_000_000, 200_000_000, -1234.5, 250_000))
    shown = capsys.readouterr().err
    assert r"[red]\x1b]0;:smile:x" in shown
    assert "100,000,000/200,000,000 steps, recent return -1234, 250,000 steps/s" in shown
    assert "\n" + "LEFT," * 15 + "LEFT…" in shown


@pytest.mark.parametrize("options", [{}, {"trial_time": "10m"}])
def test_train_shows_the_steps_and_return_of_the_whole_run(options, capsys):
    longstride.train("deep-sea", learner="q", steps=800, out="first", progress=False)
    result = longstride.train("deep-sea", continue_from="first", **options)
    steps = f"{result.env_steps:,}/1,6"
    assert steps in (last := capsys.readouterr().err.splitlines()[-1])
    assert f"steps, recent return {result.score:.4g}, " in last


def test_only_a_kernel_that_is_not_in_the_cache_is_said_to_compile(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def run(workspace):
        def increment(x):
            return x + 1

        cache_on_disk(kernel := numba.njit(increment))
        return Outcome(kernel(1))

    heard = [], []
    for each in heard:
        loaded = SimpleNamespace(run=run), Workspace(report=each.append)
        assert attempt(lambda loaded=loaded: loaded).measures == 2
    assert heard == ([Status(is_compiling=True)], [])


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
