"""The evidence on a plan's environments and on the rest of the user's code in it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from longstride import plugins
from longstride.envs.probe import evidence_of
from longstride.evidence.findings import Evidence
from longstride.evidence.values import code_evidence
from longstride.fingerprint import edited_files, fingerprint

if TYPE_CHECKING:
    from longstride.studies.plan import Plan


def with_evidence(plan: "Plan") -> "Plan":
    trainings = [training for training, _ in [*plan.workload, *plan.evaluation]]
    envs = {each.env.name: each.env for each in trainings if each.env.maker is not None}
    settings = [dict(each) for t in trainings for each in (t.settings, t.explorer) if each]
    extensions = {plugins.name_of(code): code for each in settings for code in _code_in(each)}
    found = plan.identity.evidence or Evidence()
    for env in envs.values():
        found |= evidence_of(env)
    for name, code in extensions.items():
        found |= code_evidence(name, [code])
    if fitness := getattr(plan.study, "fitness", None):  # mending a crash mustn't cost its runs
        found |= code_evidence("the fitness function", [fitness]).softened()
    if getattr(plan.study, "unchecked", False):
        found = found.softened()

    sources = [*(env.source for env in envs.values()), *map(fingerprint, extensions.values())]
    notes = [
        f"{file} was edited after this process imported it. This process runs the old code and "
        "workers run the new, so no other study reuses these trials. Restart Python, or reload it."
        for file in sorted({file for source in sources for file in edited_files(source)})
    ]
    identity = dataclasses.replace(plan.identity, evidence=found)
    return dataclasses.replace(plan, identity=identity, notes=(*plan.notes, *notes))


def _code_in(settings: Mapping[str, Any]) -> Iterator[Any]:
    for value in settings.values():
        if isinstance(value, Mapping):
            yield from _code_in(value)
        elif callable(value):
            yield value
