from types import SimpleNamespace

from longstride.trials import progress


def test_a_long_training_is_not_taken_for_the_length_of_the_short_plays_after_it(
    monkeypatch, capsys
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    bar = progress.Progress("study", 11)
    bar.phase("training", 1)
    clock.now = 600
    bar.update(0.5)
    clock.now = 1200
    bar.count(finished=1)
    bar.phase("playing", 10)
    clock.now = 1260
    bar.count(finished=2)
    bar.update()
    assert capsys.readouterr().err.splitlines() == [
        "study: 0/11 runs, 0:10:00 spent, about 0:10:00 of training left",
        "study: 3/11 runs, 0:21:00 spent, about 0:04:00 of playing left",
    ]
