"""A file in a hidden folder of the home is an input if the user's code reads it."""

import runpy
from pathlib import Path

import numpy as np

from longstride.staleness import changed_inputs, files_read


def test_the_users_table_is_an_input_and_a_librarys_cache_is_not(tmp_path, monkeypatch):
    for folder in ("home/.data", "site-packages", "project"):
        Path(folder).mkdir(parents=True)
    table, fonts = tmp_path / "home/.data/table.txt", tmp_path / "home/.data/fonts"
    table.write_text("1")
    fonts.touch()
    Path("site-packages/draws.py").write_text(f"open({str(fonts)!r}).close()")
    Path("project/env.py").write_text("import draws")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.chdir("project")
    with files_read() as inputs:
        runpy.run_path("env.py")
        np.loadtxt(table)
    table.write_text("2")
    fonts.write_text("more")
    assert changed_inputs(inputs.items(), {}) == [f"the file {table.as_posix()}"]
