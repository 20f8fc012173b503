"""Studies that the first release began, which gave learners every observation as it came."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.errors import InputError
from longstride.studies.settings import Study, TrainingStudy
from longstride.trials.folder import RunFolder
from longstride.trials.identity import conflict, default_name

if TYPE_CHECKING:
    from longstride.studies.plan import Plan


def as_it_was_run(plan: "Plan", out: Path | None, replan: Callable[[Study], "Plan"]) -> "Plan":
    """The plan without today's treatment of observations, if only that fits the study's folder."""
    if not isinstance(plan.study, TrainingStudy) or plan.study.as_first_release:
        return plan
    paths = (
        [out] if out else sorted(Path("runs").glob(f"{default_name(plan.name, plan.identity)}*"))
    )
    folders = [RunFolder(path.expanduser()) for path in paths]
    released = [folder for folder in folders if _is_from_first_release(folder)]
    if not released or any(conflict(folder, plan.identity) is None for folder in released):
        return plan
    study = plan.study.model_copy(update={"as_first_release": True})
    parts = [part for folder in released for part in folder.header().identity.parts.values()]
    study._released_sources = tuple(part["env"]["source"] for part in parts if "env" in part)
    earlier = replan(study)
    return earlier if any(conflict(each, earlier.identity) is None for each in released) else plan


def _is_from_first_release(folder: RunFolder) -> bool:
    try:
        return folder.header().study.get("as_first_release", True)
    except InputError:
        return False
