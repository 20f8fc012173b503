"""How a study could take less time on this machine. None of this changes its result."""

import importlib.util
import subprocess
import sys
from collections.abc import Iterator

from gymnasium.envs.registration import EnvSpec

from longstride.envs.envpool_env import PREFIX
from longstride.errors import choose
from longstride.learners.training import Training
from longstride.studies.costs import learning_seconds, stepping_seconds
from longstride.studies.plan import Plan
from longstride.studies.settings import Options
from longstride.trials.isolation import DEVICES, torch_device

# Roughly what envpool takes for a step, by the package of its twin, and for each call.
_ENVPOOL_SECONDS = {
    "gymnasium.envs.classic_control": 2e-6,
    "gymnasium.envs.toy_text": 2e-6,
    "gymnasium.envs.box2d": 22e-6,
    "minigrid": 9e-6,
}
_ENVPOOL_CALL_SECONDS = 180e-6
_NOTABLE_RATIO, _NOTABLE_SECONDS = 1.5, 3
_HAS_ID = "import sys, envpool; sys.exit(sys.argv[1] not in envpool.list_all_envs())"


def hints(plan: Plan, options: Options) -> list[str]:
    if options.cluster is not None:  # whose machines are not this one
        return []
    return [*_of_envpool(plan), *_of_precision(plan, options)]


def _of_envpool(plan: Plan) -> Iterator[str]:
    if importlib.util.find_spec("envpool") is None:
        return
    for name, training in {each.env.name: each for each, _ in plan.workload}.items():
        if (pooled := _envpool_seconds(training)) is None:
            continue
        steps = sum(each.steps * count for each, count in plan.workload if each.env.name == name)
        learning, stepping = learning_seconds(training), stepping_seconds(training)
        ratio = (stepping + learning) / (pooled + learning)
        is_notable = ratio >= _NOTABLE_RATIO and steps * (stepping - pooled) >= _NOTABLE_SECONDS
        # Importing envpool here would cost 100 MB for as long as the study runs.
        asking = [sys.executable, "-P", "-c", _HAS_ID, name]
        if is_notable and subprocess.run(asking, capture_output=True).returncode == 0:
            yield (
                f"As {PREFIX}{name} it would train roughly {ratio:.1f} times as fast. That is "
                "another implementation of the task, and so another study."
            )


def _envpool_seconds(training: Training) -> float | None:
    """For a step, if it could run this environment as one pool."""
    env = training.env
    spec = env.maker.factory if env.maker else None
    is_stepped_alone = env.preparation.wrappers or training.settings.raw_observations
    if not isinstance(spec, EnvSpec) or env.args or is_stepped_alone:
        return None
    home, call = spec.entry_point.__module__, _ENVPOOL_CALL_SECONDS / training.settings.n_envs
    return next((each + call for k, each in _ENVPOOL_SECONDS.items() if home.startswith(k)), None)


def _of_precision(plan: Plan, options: Options) -> Iterator[str]:
    trainings = (each for each, _ in plan.workload if not each.is_small)
    if any(getattr(each.settings, "precision", None) == "bfloat16" for each in trainings):
        from longstride.engines.precision import has_bfloat16

        device = torch_device(choose("device", options.device, DEVICES), 0, is_small=False)
        if not has_bfloat16(device):
            yield (
                f"precision=bfloat16 won't help here: this {'CPU' if device == 'cpu' else 'GPU'} "
                "has no instructions for it, so training will be slower than with float32."
            )
