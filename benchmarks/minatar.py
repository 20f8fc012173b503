"""Check how well the MLP of the MinAtar studies learns, beside other agents at equal steps.

    python -m benchmarks.minatar published [GAME]    # beside gymnax's PPO, at 10M steps
    python -m benchmarks.minatar network             # beside the network of MinAtar's paper

Each is one run of `ppo` with the settings of `macro-minatar`, scored by its last 100 episodes.
"""

import argparse
import tempfile

import longstride

SETTINGS = {"learning_rate": 0.003, "gae_lambda": 0.8}
PUBLISHED = {"Breakout": 28, "Asterix": 15, "Freeway": 58}  # from RobertTLange/gymnax's README


def score(game: str, steps: str, network: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = longstride.train(
            f"MinAtar/{game}-v1",
            learner="ppo",
            steps=steps,
            env_args={"max_episode_steps": 2500},
            settings=SETTINGS | {"network": network},
            out=folder,
            workers=1,
        )
    return result.score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["published", "network"])
    parser.add_argument("game", nargs="?", choices=PUBLISHED, default="Breakout")
    args = parser.parse_args()
    if args.check == "published":
        print(f"{args.game}: {score(args.game, '10M', 'mlp'):.1f}, against {PUBLISHED[args.game]}")
    else:
        for game in ("Breakout", "Seaquest", "Freeway"):
            mlp, small = (score(game, "280k", network) for network in ("mlp", "small"))
            print(f"{game}: {mlp:.1f} with the MLP, and {small:.1f} with convolutions", flush=True)
