"""The four Doom maps, derived at run time from ViZDoom's own my_way_home."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

Point = tuple[float, float]

_PLAYER, _GOAL, _SPAWN_POINT = 1, 2018, 9001  # thing types
_EXIT = 243  # the special Exit_Normal

# x, y and the angle in degrees. Dense is the stock map, whose script picks one of 17 points.
SPAWNS = {
    "doom-sparse": (240.0, -176.0, 0),
    "doom-very-sparse": (543.986, -672.089, 180),
    "doom-super-sparse": (1232.0, -896.0, 270),
}

# The paper's super sparse map is unpublished, so this wing is a reconstruction. It opens off the
# dead end where very sparse starts. Each part is west, south, east, north and its walls' texture.
_WING = [
    (576, -704, 640, -640, "BIGBRIK1"),
    (640, -752, 800, -592, "MARBLE1"),
    (688, -816, 752, -752, "BIGBRIK1"),
    (640, -976, 800, -816, "WOOD1"),
    (800, -704, 896, -640, "BIGBRIK1"),
    (896, -752, 1056, -592, "STARTAN2"),
    (1056, -704, 1152, -640, "BIGBRIK1"),
    (1152, -752, 1312, -592, "TEKWALL1"),
    (1200, -816, 1264, -752, "BIGBRIK1"),
    (1152, -976, 1312, -816, "SKIN2"),
]


class FloorPlan(NamedTuple):
    walls: list[tuple[Point, Point]]
    spawns: list[Point]
    angle: int | None  # None where it is random
    goal: Point


def wad_path(task: str, folder: Path) -> Path:
    """Return the path of a task's WAD, writing a derived one into `folder` if it is missing."""
    if task not in SPAWNS:
        return _stock_path()
    path = folder / f"{task}.wad"
    if not path.exists():
        import omg

        wad, lumps = omg.WAD(), _map(task).to_lumps()
        # Without nodes the engine builds its own, and without the script the start stays put.
        for name in ("ZNODES", "BEHAVIOR", "SCRIPTS"):
            if name in lumps:
                del lumps[name]
        wad.udmfmaps["MAP01"] = lumps
        wad.to_file(str(path))
    return path


def floor_plan(task: str) -> FloorPlan:
    level = _map(task)

    def places(kind: int) -> list[Point]:
        return [(thing.x, thing.y) for thing in level.things if thing.type == kind]

    walls = [_ends(level, line) for line in level.linedefs if not line.twosided]
    if task in SPAWNS:
        return FloorPlan(walls, places(_PLAYER), SPAWNS[task][2], places(_GOAL)[0])
    return FloorPlan(walls, places(_SPAWN_POINT), None, places(_GOAL)[0])


def _stock_path() -> Path:
    import vizdoom

    return Path(vizdoom.scenarios_path, "my_way_home.wad")


def _map(task: str) -> Any:
    import omg

    level = omg.UMapEditor(omg.WAD(str(_stock_path())).udmfmaps["MAP01"])
    for thing in level.things if task in SPAWNS else ():
        if thing.type == _PLAYER:
            thing.x, thing.y, thing.angle = SPAWNS[task]
        elif thing.type == _GOAL:
            thing.special = _EXIT
    if task == "doom-super-sparse":
        _add_wing(level)
    return level


def _add_wing(level: Any) -> None:
    """Make each part a sector. Where two sectors share a stretch of wall, it becomes an opening."""
    from omg.udmf import ULinedef, USector, USidedef, UVertex

    outlines = [[(w, s), (w, n), (e, n), (e, s), (w, s)] for w, s, e, n, _ in _WING]  # clockwise
    corners = sorted({corner for outline in outlines for corner in outline})
    vertices = {(vertex.x, vertex.y): i for i, vertex in enumerate(level.vertexes)}
    for x, y in corners:
        if vertices.setdefault((x, y), len(level.vertexes)) == len(level.vertexes):
            level.vertexes.append(UVertex(float(x), float(y)))
    lines = {_ends(level, line): line for line in level.linedefs}

    for outline, (*_, texture) in zip(outlines, _WING, strict=True):
        sector = len(level.sectors)
        level.sectors.append(USector(**vars(level.sectors[0])))
        for start, end in itertools.pairwise(outline):
            along = [
                c for c in corners if all(_between(*v) for v in zip(start, c, end, strict=True))
            ]
            for a, b in itertools.pairwise(along if start < end else along[::-1]):
                side = len(level.sidedefs)
                if (opening := lines.get((b, a))) is None:
                    level.sidedefs.append(USidedef(sector, texturemiddle=texture))
                    lines[a, b] = ULinedef(vertices[a], vertices[b], side, blocking=True)
                    level.linedefs.append(lines[a, b])
                else:
                    level.sidedefs.append(USidedef(sector))
                    level.sidedefs[opening.sidefront].texturemiddle = "-"
                    opening.sideback, opening.twosided, opening.blocking = side, True, False


def _between(start: float, value: float, end: float) -> bool:
    return min(start, end) <= value <= max(start, end)


def _ends(level: Any, line: Any) -> tuple[Point, Point]:
    first, second = level.vertexes[line.v1], level.vertexes[line.v2]
    return (first.x, first.y), (second.x, second.y)
