"""Evidence as a run folder keeps it, and what two sets of it say about each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Evidence:
    """Digests, each under the words for what it is of. Only those that both sides have compare."""

    firm: dict[str, str] = field(default_factory=dict)  # a change makes it another study
    soft: dict[str, str] = field(default_factory=dict)  # a change may be harmless, and is named
    unknown: tuple[str, ...] = ()  # what has no digest, and why

    def __or__(self, other: "Evidence") -> "Evidence":
        unknown = tuple(dict.fromkeys([*self.unknown, *other.unknown]))
        return Evidence(self.firm | other.firm, self.soft | other.soft, unknown)

    def softened(self) -> "Evidence":
        return Evidence({}, self.soft | self.firm, self.unknown)

    def agreeing_with(self, other: "Evidence") -> "Evidence":
        """Without what differs in `other`."""
        return Evidence(
            dict(each for each in self.firm.items() if each in other.firm.items()),
            dict(each for each in self.soft.items() if each in other.soft.items()),
            self.unknown,
        )


def firm_changes(old: Evidence, new: Evidence) -> list[str]:
    return _changes(old.firm, new.firm)


def all_changes(old: Evidence, new: Evidence) -> list[str]:
    return _changes(old.softened().soft, new.softened().soft)


def updated(old: Evidence, new: Evidence) -> Evidence:
    """The new, and what only the old has: a process may not read a file that it has read before."""
    renewed = new.softened().soft
    firm = {what: each for what, each in old.firm.items() if what not in renewed}
    soft = {what: each for what, each in old.soft.items() if what not in renewed}
    return Evidence(firm, soft) | new


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [what for what, each in new.items() if old.get(what, each) != each]
