"""From the search's candidates to variants, their names, and the agents that train them."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from longstride.errors import InputError
from longstride.learners.catalog import LEARNERS
from longstride.learners.training import Training
from longstride.macros.parsing import Macro, format_macros, name_actions, parse_macros
from longstride.search.candidates import Candidate, VariantSpace
from longstride.studies.agents import Agent, agent_of
from longstride.variants import Variant

PLAIN_NAME = "the plain agent"
_HOLDS_FROM = 3
_USUAL_SHARE = 0.1  # of explore steps


@dataclass(frozen=True)
class Variants:
    plain: Training

    def space(self, episode_steps: float) -> VariantSpace:
        settings = self.plain.settings
        return VariantSpace(
            n_actions=0 if self.plain.is_continuous else self.plain.env.layout.n_actions,
            episode_steps=episode_steps,
            can_pace="pace" not in settings.model_fields_set and not settings.why_not_paced(),
            explorers=self._explorers(),
        )

    def variant(self, candidate: Candidate) -> Variant:
        return Variant(
            macro=self._written(candidate.macros) if candidate.macros else None,
            repeat=candidate.repeat,
            explore=candidate.explore,
            settings={"pace": "step"} if candidate.is_paced else {},
        )

    def name(self, candidate: Candidate) -> str:
        parts = [self._text(candidate.macros)] if candidate.macros else []
        parts += [f"repeat {candidate.repeat}"] * (candidate.repeat > 1)
        parts += [candidate.explore] if candidate.explore else []
        parts += ["pace=step"] * candidate.is_paced
        return " with ".join(parts) or PLAIN_NAME

    def agent(self, candidate: Candidate, steps: int) -> Agent:
        variant = self.variant(candidate)
        settings = self.plain.settings.model_copy(update=variant.settings)
        plain = dataclasses.replace(self.plain, settings=settings, steps=steps)
        return dataclasses.replace(agent_of(plain, variant), holds_from=_HOLDS_FROM)

    def _text(self, macros: Sequence[Macro]) -> str:
        names, length = self.plain.env.layout.action_names, len(macros[0])
        if list(macros) == [(action,) * length for action in range(len(names))]:
            return f"holds:{length}"
        return format_macros((name_actions(macro, names) for macro in macros), _HOLDS_FROM)

    def _written(self, macros: tuple[Macro, ...]) -> str | list[list[str]]:
        """As text, unless an action's name would spoil that, as LEFT+FIRE does."""
        names = self.plain.env.layout.action_names
        with contextlib.suppress(InputError):
            if parse_macros(text := self._text(macros), names) == macros:
                return text
        return [list(name_actions(macro, names)) for macro in macros]

    def _explorers(self) -> tuple[str, ...]:
        """None explores less than the plain agent, since that alone would raise its curve."""
        if not LEARNERS[self.plain.learner].takes_explorer:
            return ()
        usual = getattr(self.plain.settings, "exploration_final_eps", None) or _USUAL_SHARE
        more = min(3 * usual, (1 + usual) / 2)
        explorers = []
        for share in (f"{usual:.3g}", f"{more:.3g}"):
            explorers.append(f"ez-greedy:share={share}")
            explorers += [f"switching:share={share},duration={each}" for each in (15, 4, 50)]
            explorers.append(f"episodic:share={share}")
        explorers += [f"informed:rate={more / each:.3g},duration={each}" for each in (10, 30)]
        return (*explorers, f"monolithic:share={more:.3g}")


def kind_of(candidate: Candidate, mined: Collection[Macro], from_demos: Collection[Macro]) -> str:
    """What the report groups candidates by."""
    macros = candidate.macros
    if candidate.explore:
        return "explorer with strides" if candidate.has_strides else "explorer"
    if not macros:
        return "repeat" if candidate.repeat > 1 else "plain"
    if all(macro in from_demos for macro in macros):
        return "mined from demos"
    if all(len(set(macro)) == 1 for macro in macros):
        return "holds"
    if all(macro in mined for macro in macros):
        return "mined macros"
    return "set of macros" if len(macros) > 1 else "one macro"
