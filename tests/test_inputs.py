import itertools
from typing import get_args

import pytest

from longstride import InputError
from longstride.inputs import parse_count, parse_pairs
from longstride.seeds import Purpose, env_seeds, trial_seed


@pytest.mark.parametrize("text", ["5M", "5m", "5e6", "5000k", "5_000_000", "5,000,000", 5e6])
def test_step_counts(text):
    assert parse_count(text) == 5_000_000


@pytest.mark.parametrize("text", ["", "five", "-5", "1.5", "5,5", "nan", "1e999", True])
def test_what_is_no_count(text):
    with pytest.raises(InputError, match="not a count"):
        parse_count(text)


def test_values_are_toml_or_else_text():
    pairs = ["a=3e-4", "b = [64, 64]", "c=step", 'd="5"', "e=True"]
    assert parse_pairs(pairs) == {"a": 3e-4, "b": [64, 64], "c": "step", "d": "5", "e": True}
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_pairs(["n_envs"])


def test_no_seed_serves_twice_and_all_suit_ale():
    trials = [trial_seed(*each) for each in itertools.product([0, 1], get_args(Purpose), range(40))]
    envs = [s for t in trials for e in (False, True) for s in env_seeds(t, 16, evaluation=e)]
    assert len(set(trials)) == len(trials)
    assert len(set(envs)) == len(envs)
    assert 0 <= min(trials + envs) <= max(trials + envs) < 2**31
