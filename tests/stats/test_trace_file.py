from pathlib import Path

import numpy as np
import pytest

from longstride import InputError
from longstride.stats.step_file import EpisodeGroup
from longstride.stats.traces import read_trace_file

CLEAN = """policy,episode,mode,action,reward
mine,1,exploit,left,0
mine,1,explore,right,1.5
mine,2,exploit,left,-2
"""
HEADER, *ROWS = CLEAN.splitlines()


def read(text, encoding="utf-8"):
    Path("traces.csv").write_bytes(text.encode(encoding))
    return read_trace_file(Path("traces.csv"))


SPELLINGS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "case and spaces": CLEAN.upper().replace("MINE", "mine", 1).replace(",", " , "),
    "a title and empty rows": "sep=,\nMy runs,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "quotes and an index": "\n".join(
        f'{i},"' + line.replace(",", '","') + '"' for i, line in enumerate([HEADER, *ROWS])
    ),
    "numbers as floats": CLEAN.replace("mine,1,explore", "mine,1.0,explore"),
    "joined files": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "episodes in turns": "\n".join([HEADER, ROWS[0], ROWS[2], ROWS[1]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(spelling):
    expected = ([False, True, False], [0, 1, 0], [0, 1.5, -2], [2, 1])
    np.testing.assert_equal(
        read(SPELLINGS[spelling]), {EpisodeGroup("mine", "traces", 1): expected}
    )


def test_environments_and_epochs_are_kept_apart():
    rows = [f"{env},{epoch},{ROWS[0]}" for env in "ab" for epoch in (2, 10)]
    groups = read("\n".join([f"env,epoch,{HEADER}", *rows]))
    assert list(groups) == [EpisodeGroup("mine", env, epoch) for env in "ab" for epoch in (2, 10)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks policy"),
        (HEADER, "no steps"),
        (CLEAN.replace("reward", "reward,note").replace("left,0", 'left,0,"hi'), "open, .* 'hi"),
        ("\n" + CLEAN.replace("reward", "score"), "line 2: the header lacks reward"),
        (CLEAN.replace("reward", "reward,mode"), "mode is there twice"),
        (CLEAN.replace("explore", "random"), "line 3: the mode is 'random'"),
        (CLEAN.replace("1.5", "NaN"), "line 3: the reward 'NaN'"),
        (CLEAN.replace("1.5", "1,5"), "line 3: it has more cells"),
        (CLEAN.replace("1.5", '"1,500"'), "line 3: .* thousands or decimals"),
        (CLEAN.replace("-2", '"0,5"'), "line 4: .* both"),
        (CLEAN.replace("mine,2", "mine,"), "line 4: the episode is empty"),
        (CLEAN + "mine,3", "line 5: it has fewer cells"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_other_encodings_and_huge_files_are_refused():
    with pytest.raises(InputError, match="UTF-8"):
        read(CLEAN, "utf-16")
    with Path("huge.csv").open("wb") as file:
        file.truncate(4 * 2**30 + 1)
    with pytest.raises(InputError, match="4 GiB"):
        read_trace_file(Path("huge.csv"))
