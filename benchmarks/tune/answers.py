"""The file that holds each method's answer to each task, with the scores that judge it."""

import json
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results" / "tune.jsonl"


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
