import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTS = {
    "own_environment.py": r"'RIGHT', 'RIGHT'.* helps \+0\.\d+",
    "sb3_with_macro.py": r"'MOVE_FORWARD,MOVE_FORWARD,TURN_RIGHT'\]\nepisodes: [1-9]",
    "sb3_with_tune.py": r"return: [1-5]\d\d\n",
    "own_fitness.py": r"\) helps \+\d",
    "trainer_sb3.py": r"no macro +\d+.*\n +repeat 4 +\d+",
    "trainer_single_file.py": r"untrained\n +\d{2,3}\S* +the best plain agent(?![\s\S]*too short)",
    "explorer_in_own_loop.py": r"explore steps: ([5-9]|1[0-4])\.\d%",
    "own_trigger.py": r"explore steps: 1[0-6]\.\d%",
}
# This sends code of its own to real workers. The others run here, where torch is imported.
AS_SCRIPT = "own_environment.py"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
@pytest.mark.usefixtures("in_this_process")
def test_example(path, monkeypatch, capsys):
    if path.name == AS_SCRIPT:
        done = subprocess.run([sys.executable, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed = done.stdout
    else:
        monkeypatch.setattr(sys, "argv", [str(path)])
        runpy.run_path(str(path), run_name="__main__")
        printed = capsys.readouterr().out
    assert re.search(PRINTS[path.name], printed), printed
