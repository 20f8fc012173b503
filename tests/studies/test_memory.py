from pathlib import Path

import pytest
from helpers import build, config_of, planned

from longstride import InputError
from longstride.studies import memory

GIB = 2**30


@pytest.fixture
def _one_gib(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")


@pytest.mark.usefixtures("_one_gib")
@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("sb3:PPO", {"n_steps": 10**7, "n_envs": 8}),
        ("sb3:PPO", {"policy_kwargs": {"net_arch": {"pi": [9000] * 2, "vf": [9000] * 2}}}),
        ("a2c", {"net_arch": [9000, 9000]}),
        ("dqn", {"batch_size": 10**7}),
    ],
)
def test_rollouts_networks_and_batches_count(learner, settings):
    memory.refuse_beyond_memory(planned("train", env="CartPole-v1", learner=learner))
    with pytest.raises(InputError, match=r"this Slurm job has 1\.0 GiB"):
        plan = planned("train", env="CartPole-v1", learner=learner, settings=settings)
        memory.refuse_beyond_memory(plan)


@pytest.mark.parametrize("network", ["mlp", "nature", "pathak", "small"])
def test_the_weights_are_counted_as_the_real_network_has_them(network):
    config = config_of("toys:pictures", "dqn", network=network, batch_size=1)
    with build(config) as (_, learner):
        real = 4 * sum(each.nbytes for each in learner.network.arrays().values())
    assert 0.5 * real < memory._network_bytes(config) < 1.8 * real


@pytest.mark.usefixtures("_one_gib")
def test_only_workers_that_start_count_and_fewer_start_if_they_would_not_fit(warned):
    settings = {"net_arch": [2600, 2600]}  # 2 networks x 4 copies x 4 bytes x 2600^2 = 0.2 GiB
    search = planned("search", env="maze", strategy="surrogate", confirm=2, settings=settings)
    assert memory.workers_in_memory(search, 64) == 64
    assert not warned.text
    assert (
        memory.workers_in_memory(planned("compare", envs="maze", seeds=9, settings=settings), 64)
        == 4
    )
    assert "Trials run 4 at a time" in warned.text


def test_a_gpu_gets_only_the_workers_that_it_can_hold(monkeypatch):
    monkeypatch.setattr(memory, "gpu_bytes", lambda: [8 * GIB, 4 * GIB])
    images, small = (planned("compare", envs=env, seeds=64) for env in ("toys:pictures", "maze"))
    # Each takes a little over 1 GiB, so the second GPU holds slots 1, 3 and 5, but not 7.
    assert memory.workers_on_gpus(images, 64, "auto") == 7
    assert memory.workers_on_gpus(images, 64, "cpu") == 64
    assert memory.workers_on_gpus(small, 64, "auto") == 64


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": GIB, "job/step/memory.max": "max"}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": GIB}),
    ],
)
def test_a_containers_limit_is_found_in_both_versions_of_cgroups(line, files, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": line}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert memory.memory_limit(tmp_path) == (GIB, "this container or job")
