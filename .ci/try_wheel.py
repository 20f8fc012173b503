"""Use Longstride as a new user would: from a built wheel, without torch, outside the checkout.

It follows the README's install line, and runs its first command with shorter and fewer runs.
"""

import re
import shlex
import subprocess
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
README = (CHECKOUT / "README.md").read_text("utf-8")
MOST_MEGABYTES = 600  # that an install without extras may add to an empty environment
SHORTER = "--steps 4k --budget 2 --confirm 2"
WITHOUT_EXTRAS = [
    "train maze --learner dqn --steps 3k --out runs/dqn",
    "play runs/dqn --steps 20",
    "compare maze --macro 0,0 --steps 10k --seeds 2 --out runs/compare",
    "verdict runs/compare/results.csv --baseline 'no macro'",
    "search maze --steps 6k --budget 4 --confirm 2",
]


def run(folder: Path, program: str, *arguments: object) -> None:
    command = [folder / "venv" / "bin" / program, *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True)


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in (folder / "venv" / "lib").rglob("*")) / 1e6


def install(folder: Path, requirement: str) -> None:
    constraints = CHECKOUT / "constraints.txt"
    run(folder, "pip", "install", "--quiet", "--constraint", constraints, requirement)
    print(f"With {Path(requirement).name}, the environment takes {megabytes(folder):.0f} MB.")


def main(folder: Path) -> None:
    venv.create(folder / "venv", with_pip=True)
    run(folder, "pip", "wheel", "--quiet", "--no-deps", CHECKOUT)
    [wheel] = folder.glob("*.whl")
    empty = megabytes(folder)
    install(folder, str(wheel))
    assert megabytes(folder) - empty < MOST_MEGABYTES
    for command in WITHOUT_EXTRAS:
        run(folder, "longstride", *shlex.split(command))

    needs_torch = [folder / "venv/bin/longstride", "train", "maze", "--learner", "curiosity"]
    refusal = subprocess.run(needs_torch, cwd=folder, capture_output=True, text=True)
    assert refusal.returncode == 2 and 'pip install ".[torch]"' in refusal.stderr, refusal

    extras = re.findall(r'pip install "\.(\[.+?\])"', README)[0]
    install(folder, f"{wheel}{extras}")
    assert not list((folder / "venv" / "lib").glob("*/site-packages/torch"))
    first_command = re.findall(r"^ {4}longstride (.+)", README, re.MULTILINE)[0]
    run(folder, "longstride", *shlex.split(first_command, comments=True), *SHORTER.split())
    run(folder, "python", "-c", re.findall(r"```python\n(.+?)```", README, re.DOTALL)[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
