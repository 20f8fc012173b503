"""What a study says of its environments: in one line as it starts, and among its warnings."""

from longstride.envs.notes import actions_in_words, observations_in_words
from longstride.learners.training import Training
from longstride.studies.plan import Plan


def start_lines(plan: Plan) -> list[str]:
    """For each of the user's environments: what was made of its spaces, and the networks."""
    by_env: dict[str, list[Training]] = {}
    for training in _trainings(plan):
        by_env.setdefault(_spaces_in_words(training), []).append(training)
    if saved_agent := plan.details.get("saved_agent"):  # whose network is its own
        return [*(f"{spaces}." for spaces in by_env), saved_agent]
    return [
        "; ".join([spaces, *dict.fromkeys(map(_network_in_words, trainings))]) + "."
        for spaces, trainings in by_env.items()
    ]


def environment_notes(plan: Plan) -> list[str]:
    return list(dict.fromkeys(note for each in _trainings(plan) for note in each.env.notes))


def _trainings(plan: Plan) -> list[Training]:
    trainings = (training for training, _ in [*plan.workload, *plan.evaluation])
    return [training for training in trainings if training.env.spaces is not None]


def _spaces_in_words(training: Training) -> str:
    env = training.env
    assert env.spaces is not None
    made = env.layout, env.spaces, env.preparation
    return f"{env.name}: {actions_in_words(*made)}; {observations_in_words(*made)}"


def _network_in_words(training: Training) -> str:
    return f"{training.learner} with {training.settings.network_in_words(training.env)}"
