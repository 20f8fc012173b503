from pathlib import Path

import numpy as np
import pytest

from longstride import InputError
from longstride.macros.file import macros_json
from longstride.macros.parsing import inline_file, macro_values, parse_macros

NAMES = ("NOOP", "FIRE", "RIGHT", "LEFT")


@pytest.mark.parametrize(
    "value",
    [
        "LEFT,LEFT,FIRE",
        "left, left , fire",
        "(LEFT; LEFT; FIRE)",
        "3,3,1",
        (3, 3, 1),
        np.array([3, 3, 1]),
        ["LEFT", 3, "fire"],
        [("LEFT", "LEFT", "FIRE")],
        ["LEFT,LEFT,FIRE"],
    ],
)
def test_spellings_of_one_macro(value):
    assert parse_macros(value, NAMES) == ((3, 3, 1),)


def test_several_macros_and_none():
    assert parse_macros("LEFT,FIRE + 0,0", NAMES) == ((3, 1), (0, 0))
    assert parse_macros(["none", "0,0"], NAMES) == ((0, 0),)
    assert parse_macros("None", NAMES) == parse_macros(None, NAMES) == parse_macros([], NAMES) == ()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("LEFT,FIER", "'FIER'. Did you mean FIRE.*NOOP, FIRE, RIGHT, LEFT"),
        ("0,4", "no action 4"),
        ("0,-1", "no action -1"),
        ("LEFT,,FIRE", "empty action"),
        ((0, 1.5), "1.5 is not an action"),
        ([0] * 1001, "limit of 1,000"),
        ("missing.json", "Can't read the macro file missing.json"),
    ],
)
def test_bad_macros_are_refused_by_name(value, message):
    with pytest.raises(InputError, match=message):
        parse_macros(value, NAMES)


def test_a_file_moves_between_environments_whose_action_order_differs():
    Path("macro.json").write_text(macros_json([("LEFT", "FIRE")], {"env": "Breakout"}))
    assert parse_macros("macro.json", NAMES) == ((3, 1),)
    assert parse_macros(Path(), ("FIRE", "LEFT")) == ((1, 0),)


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"Format": 1,\r\n\r\n "MACROS": [{"Actions": [" left", "Fire "]}]}\r\n',
        '{"macros": ["LEFT; FIRE"]}',
        '{"macros": ["LEFT, FIRE"]}',
        '[["LEFT", "FIRE"]]',
        '["LEFT", "FIRE"]',
    ],
)
def test_files_as_people_save_them(content):
    Path("m.json").write_bytes(content.encode())
    assert parse_macros("m.json", NAMES) == ((3, 1),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format": 2, "macros": []}', "newer"),
        (b'{\n"macros": [\n["LEFT",]]}', "line 3"),
        (b'{"macro": 1}', "holds no macros"),
        ('["LEFT"]'.encode("utf-16"), "not UTF-8"),
        (b" " * 2**20 + b"[]", "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(content, message):
    Path("m.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        parse_macros("m.json", NAMES)


@pytest.mark.parametrize("actions", [("NONE", "LEFT"), ("NONE", "NONE"), ("LEFT+FIRE", "LEFT")])
def test_an_action_may_have_a_name_that_looks_like_a_macro(actions):
    names = ("LEFT", "NONE", "LEFT+FIRE")
    Path("macro.json").write_text(macros_json([actions], {}))
    for given in (actions, [actions], "macro.json", inline_file("macro.json")):
        [value] = macro_values(given, names)
        assert parse_macros(value, names) == (tuple(map(names.index, actions)),)
