"""Build the four Doom maps at run time from the my_way_home map that comes with ViZDoom.

In Doom's terms, a WAD is a file of maps, a thing is an object such as the player, a sector is an
area of floor, a linedef is a wall or an opening, and a sidedef is one face of a linedef.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

Point = tuple[float, float]

_PLAYER, _GOAL, _SPAWN_POINT = 1, 2018, 9001  # Doom's codes for these types of thing
_EXIT = 243  # Doom's code for the action Exit_Normal, which ends the map

# Each start is x, y and the angle in degrees. The dense task is not listed, since it uses the stock
# map, whose script picks one of 17 starts.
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
    """A Doom map seen from above: its walls, the player's possible starts, and the goal."""

    walls: list[tuple[Point, Point]]
    spawns: list[Point]
    angle: int | None  # the direction that the player starts in, in degrees, or None if random
    goal: Point


def wad_path(task: str, folder: Path) -> Path:
    """Return the path of a task's WAD, writing a derived one into `folder` if it is missing."""
    if task not in SPAWNS:
        return _stock_path()
    path = folder / f"{task}.wad"
    if not path.exists():
        import omg

        wad, lumps = omg.WAD(), _edited_map(task).to_lumps()
        # Without nodes the engine builds its own, and without the script the start stays put.
        for name in ("ZNODES", "BEHAVIOR", "SCRIPTS"):
            if name in lumps:
                del lumps[name]
        wad.udmfmaps["MAP01"] = lumps
        wad.to_file(str(path))
    return path


def floor_plan(task: str) -> FloorPlan:
    """Return the walls, starts and goal of a Doom task's map."""
    level = _edited_map(task)

    def places(kind: int) -> list[Point]:
        return [(thing.x, thing.y) for thing in level.things if thing.type == kind]

    walls = [_ends(level, line) for line in level.linedefs if not line.twosided]
    if task in SPAWNS:
        return FloorPlan(walls, places(_PLAYER), SPAWNS[task][2], places(_GOAL)[0])
    return FloorPlan(walls, places(_SPAWN_POINT), None, places(_GOAL)[0])


def _stock_path() -> Path:
    import vizdoom

    return Path(vizdoom.scenarios_path, "my_way_home.wad")


def _edited_map(task: str) -> Any:
    """Load the stock map, and apply the task's changes to its start, goal and rooms."""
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
    """Add the rooms and corridors of the super sparse task to a map, in place.

    Each rectangle of `_WING` becomes a sector. Where two sectors share a stretch of wall, that
    stretch becomes an opening.
    """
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
    """Return the coordinates of the two ends of a linedef."""
    first, second = level.vertexes[line.v1], level.vertexes[line.v2]
    return (first.x, first.y), (second.x, second.y)
