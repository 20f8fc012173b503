"""Write a study's report and tables, and build the sections that several kinds of study share."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from longstride.macros.parsing import NO_MACRO
from longstride.report.figures import (
    learning_curve,
    legend,
    line_style,
    panels,
    seed_scores,
    short,
    style,
)
from longstride.report.glossary import score_in_words, terms_in
from longstride.report.page import Page, Section, Table, write_page
from longstride.report.tables import GainRow, write_gain_tables, write_trial_tables
from longstride.report.wording import MISSING, interval, number
from longstride.runtime.film import film_name
from longstride.runtime.folder import Header, StoredStudy
from longstride.runtime.record import (
    Effect,
    Record,
    curves_of,
    deployed_returns,
    score_by,
)
from longstride.stats.intervals import mean_interval

_MOST_MAPS = 6
_TITLES = {"decisions_saved": "decisions saved", "value_change": "change in value"}


def write_all(run: StoredStudy, gains: Sequence[GainRow], draw: Callable[[], Page]) -> None:
    """Write a study's CSV tables, its table of gains, and report.html into its run folder.

    `draw` builds the study's own page, and is called here so that its figures get the reports'
    style. The sections that every report ends with are then added: the macros' effects, the
    glossary and the settings.
    """
    if run.records:
        write_trial_tables(run.folder.path, run.records)
    write_gain_tables(run.folder.path, gains)
    with style():
        page = draw()
        sections = [*page.sections, *_effect_sections(run.decisions.effects)]
        sections += [*_glossary_sections(page, run), _settings_section(run.header)]
        title = page.title + _environment_arguments(run.header)
        write_page(dataclasses.replace(page, title=title, sections=sections), run.folder.path)


def _glossary_sections(page: Page, run: StoredStudy) -> list[Section]:
    """Return a list with the section that explains a page's terms, or no section if it has none.

    "Macro" is explained whenever a run had one, since a page may show macros without using that
    word.
    """
    has_macros = any(each.labels.macro not in ("", NO_MACRO) for each in run.records)
    terms = terms_in([*page.texts(), "macro" * has_macros])
    return [Section("The words on this page", glossary=terms)] if terms else []


def agent_section(run: StoredStudy, key: str | None, uses: Mapping[str, str]) -> Section:
    """Build the section "Your agent", with a film of the agent and code that uses it.

    `key` names the agent's trial, whose GIF is shown if the folder has one. `uses` maps each
    purpose, such as "Export it as ONNX", to its code.
    """
    path = run.folder.path / film_name(key or "")
    film = path.read_bytes() if path.is_file() else b""
    film = film if film.startswith(b"GIF8") else b""
    text = "The film shows one episode, or its start, so its return may differ from the mean."
    code = "\n\n".join(f"# {purpose}\n{code}" for purpose, code in uses.items())
    return Section("Your agent", text if film else "", film=film, code=code)


def _environment_arguments(header: Header) -> str:
    """Return the environment's arguments as a title's ending, such as " (size=6)", or ""."""
    pairs = [f"{key}={value}" for key, value in _flatten(header.study.get("env_args") or {})]
    return f" ({', '.join(pairs)})" if pairs else ""


def _settings_section(header: Header) -> Section:
    """Build the folded section that lists the study's settings, the learners' and the versions."""
    values = {**header.study, **header.details.get("used", {}), "version": header.versions}
    table = Table(["Setting", "Value"], list(_flatten(values)))
    return Section("Settings", "As given, and then as used.", table=table, folded=True)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each value in nested dictionaries, skipping any None."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", str(value)


def _effect_sections(effects: Sequence[Effect]) -> list[Section]:
    """Return a list with the section on what each macro changes in a small world.

    The changes are computed by value iteration. The embedding effect is that fewer decisions reach
    the goal. The evaluation effect is the change in the optimal value. The list is empty if the
    study computed no effects.
    """
    if not effects:
        return []
    rows = [
        [e.env, e.macro, " → ".join(map(number, e.decisions)), " → ".join(map(number, e.values))]
        for e in effects
    ]
    # Tasks that differ only in their start have equal maps, of which only the first is drawn.
    first = {repr(each.map): each for each in reversed(effects) if each.map}
    maps = [each for each in effects if each in first.values()][:_MOST_MAPS]
    text = (
        f"Exact, by value iteration with gamma {effects[0].gamma}, discounted by "
        f"{effects[0].discount}. The table gives the fewest decisions from the start to the "
        "goal (the embedding effect) and the start's optimal value (the evaluation effect), "
        "without and with the macro."
    )
    if maps:
        text += " A cell is the mean over its headings."
    table = Table(["Environment", "Macro", "Decisions to the goal", "Value"], rows)
    return [
        Section("The two effects", text, {"effects": _draw_effects(maps)} if maps else {}, table)
    ]


def _draw_effects(effects: Sequence[Effect]) -> Figure:
    """Draw two heat maps for each macro: the decisions saved, and the change in value."""
    figure, all_axes = panels(2 * len(effects), columns=2)
    colours = mpl.colormaps["YlGnBu"].with_extremes(bad="#d0d3d9")
    cases = [(effect, name) for effect in effects for name in _TITLES]
    for axes, (effect, name) in zip(all_axes, cases, strict=True):
        assert effect.map is not None
        image = axes.imshow(np.array(getattr(effect.map, name), dtype=float), cmap=colours)
        axes.plot(*effect.map.goal[::-1], "*", color="#d55e00", markersize=11)
        axes.set_title(f"{short(effect.macro, 48)}\non {effect.env}", fontsize=8)
        axes.set_axis_off()
        figure.colorbar(image, ax=axes, label=_TITLES[name], shrink=0.8)
    return figure


def confirmation_section(
    sides: Mapping[str, Sequence[Record]], metric: str = "", chosen: int | None = None
) -> Section:
    """Build the section that compares the plain agent with the winner on fresh seeds.

    It has their learning curves, each seed's score, and a table of the means. `sides` maps a name
    to the runs of each side, with the plain agent first. `metric` is passed to `score_by`, and
    `chosen` is the index of the side to mark as chosen.
    """
    has_curves = any(map(curves_of, sides.values()))
    figure, axes = panels(1 + has_curves, columns=1, height=2.2)
    rows, scores = [], {name: [score_by(metric, e) for e in runs] for name, runs in sides.items()}
    for i, (name, records) in enumerate(sides.items()):
        if has_curves:
            learning_curve(axes[0], records, name, **line_style(i))
        by_seed = [number(score_by(metric, e)) if e.status == "done" else e.status for e in records]
        score, deployed = map(mean_interval, (scores[name], deployed_returns(records)))
        rows.append([name, interval(deployed), interval(score), ", ".join(by_seed)])
    seed_scores(axes[-1], dict(zip(["plain", "with strides"], scores.values(), strict=False)))
    legend(figure)
    columns = ["Agent", "Return after training", "Score", "Score of each seed"]
    if all(deployed in (score, MISSING) for _, deployed, score, _ in rows):
        # The column of returns would be empty or repeat the scores, so it is dropped.
        columns, *rows = ([row[0], *row[2:]] for row in [columns, *rows])
    labels = next(iter(sides.values()))[0].labels
    text = [
        "Each side was trained anew, on seeds that took no part in choosing it.",
        score_in_words(metric or labels.metric) if has_curves else "",
        "Numbers are means over the seeds. Bands, bars and brackets are 95% t intervals.",
    ]
    table = Table(columns, rows, chosen)
    return Section("Confirmation", " ".join(filter(None, text)), {"confirmation": figure}, table)
