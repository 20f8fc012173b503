"""The usual trial: one learner trained on one environment with one seed."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator
from typing import Any

from longstride import plugins
from longstride.learners.catalog import LEARNERS
from longstride.learners.evaluation import Playthrough, Watch, play_episodes
from longstride.learners.log import TrainingLog
from longstride.learners.training import Learner, Training
from longstride.trials.checkpoint import Files, restore_checkpoint
from longstride.trials.isolation import keep_freed_memory, seeded_numpy, seeded_torch, torch_device
from longstride.trials.record import Measures
from longstride.trials.spec import Outcome, Spec, Workspace
from longstride.trials.stored import stored_explorer, stored_setup
from longstride.trials.trackers import Tracker, heartbeat, trackers

_GREEDY_EPISODES = 20
_SHORTEST_CUT = 1000  # primitive steps


@dataclasses.dataclass(frozen=True)
class TrainingSpec(Spec):
    training: Training
    epochs: int = 1  # the weights are saved at the end of each
    episodes: int = 0  # to play after training
    keeps_weights: bool = True

    def stored(self) -> dict[str, Any]:
        return stored_setup(self.training) | {
            "macros": self.training.macros,
            "explorer": stored_explorer(self.training.explorer),
            "seed": self.training.seed,
            "epochs": self.epochs,
            "episodes": self.episodes,
        }

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.training)

    def new_log(self) -> TrainingLog:
        settings, n_actions = self.training.settings, self.training.env.layout.n_actions
        return TrainingLog(self.training.steps, settings.step_unit, settings.n_envs, n_actions)

    def train(self, learner: Learner, log: TrainingLog, track: Tracker) -> None:
        learner.learn(log, track)

    def run(self, workspace: Workspace) -> Outcome:
        settings, log = self.training.settings, self.new_log()
        files: Files = {}
        with new_learner(self.training, workspace) as (training, learner):
            resumed = restore_checkpoint(workspace.checkpoint, learner, log, files)
            saved_epochs = self.epochs if self.keeps_weights else 0
            self.train(learner, log, trackers(learner, log, files, saved_epochs, workspace))
            device = training.device.partition(":")[0]
            measures = Measures(**log.summary(settings.score), resumed=resumed, device=device)
            beat = heartbeat(workspace, 1.0)
            if self.episodes:
                played = play_episodes(training, learner, self.episodes, watch=beat)
                measures = _evaluated(measures, played)
            if settings.score == "greedy" or (training.explorer and self.keeps_weights):
                measures = _with_greedy_return(measures, training, learner, beat)
        return Outcome(measures, files)


def imports_of(training: Training) -> tuple[str, ...]:
    slow = {"torch": training.settings.uses_torch, "envpool": training.env.is_envpool}
    return (__name__, *(module for module, is_needed in slow.items() if is_needed))


@contextlib.contextmanager
def new_learner(training: Training, workspace: Workspace) -> Iterator[tuple[Training, Learner]]:
    """An untrained learner, and its training with the device that it got.

    All global state is seeded for as long as the learner is in use.
    """
    with contextlib.ExitStack() as stack:
        if training.settings.uses_torch:
            device = torch_device(workspace.device, workspace.slot, training.is_small)
            training = dataclasses.replace(training, device=device)
            if device == "cpu" and not training.is_small:
                keep_freed_memory()
            stack.enter_context(seeded_torch(training.seed, training.threads, device))
        stack.enter_context(seeded_numpy(training.seed))
        yield training, plugins.load(LEARNERS[training.learner].code, "learner")(training)


def _evaluated(measures: Measures, episodes: list[Playthrough]) -> Measures:
    return dataclasses.replace(
        measures,
        evaluation_return=statistics.fmean(sum(each.rewards) for each in episodes),
        evaluation_steps=statistics.fmean(sum(each.durations) for each in episodes),
        evaluation_terminated=statistics.fmean(each.terminated for each in episodes),
    )


def _with_greedy_return(
    measures: Measures, training: Training, learner: Learner, watch: Watch
) -> Measures:
    mean = measures.evaluation_return
    if mean is None or learner.is_stochastic:
        # A greedy policy may walk in circles, and playing it should cost no more than training.
        longest = max(_SHORTEST_CUT, training.steps // _GREEDY_EPISODES)
        played = play_episodes(
            training, learner, _GREEDY_EPISODES, is_greedy=True, longest=longest, watch=watch
        )
        mean = statistics.fmean(sum(each.rewards) for each in played)
    score = mean if training.settings.score == "greedy" else measures.score
    return dataclasses.replace(measures, greedy_return=mean, score=score)
