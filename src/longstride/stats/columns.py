"""Guess what the columns of a user's CSV table hold, from their titles and their cells.

A column's kind is what its title suggests, such as seeds or environments. Its role is how a reader
finally uses it. The user can set a role with `--role`, and is asked to when a guess would be
unsafe.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from longstride.errors import normalize_name
from longstride.stats.csv_file import is_number

# For each kind of column, the words that suggest it in a title. A `row` column only numbers the
# rows, and a `note` column has side information, such as dates or losses.
_WORDS = {
    "seed": "seed run trial repeat rep repetition replicate replication replica attempt fold job",
    "env": "env environment game task level map scenario domain world problem benchmark rom",
    "agent": "variant learner agent algorithm algo alg method model policy explorer",
    "step": "step timestep t frame episode ep epoch iteration iter update generation checkpoint",
    "score": "score return reward rew",
    "row": "row line unnamed",
    "note": "note comment status outcome success solved done terminated truncated length "
    "date time timestamp second sec minute hour runtime walltime elapsed fps loss "
    "host hostname node machine worker device gpu cpu user commit std sd sem stderr",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
# Words that say nothing about a column's kind.
_FILLERS = {"id", "idx", "index", "i", "n", "no", "nr", "num", "number", "name", "mean", "avg"}
_TOTAL = re.compile(r"(.+ )?(sub)?totals?|sum|overall")
_STATISTIC = re.compile(
    r"((grand|overall) )?(mean|average|avg|median|iqm|min(imum)?|max(imum)?|count"
    r"|sd|sem|std? ?(dev|err)|std|standard (deviation|error))"
)


def words_of(title: str) -> list[str]:
    """Split a column's title into lower-case words, without digits or fillers such as "id".

    >>> words_of("EpisodeID"), words_of("Run #"), words_of("Unnamed: 0")
    (['episode'], ['run'], ['unnamed'])
    """
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())
    return [word for word in words if word not in _FILLERS]


def kind_of(title: str) -> str:
    """Guess from a column's title what the column holds.

    The result is "seed", "env", "agent", "step", "score", "row" (row numbers) or "note" (side
    information), or "" if the title suggests none of these.

    >>> [kind_of(title) for title in ("total_timesteps", "Atari game", "index", "n_envs")]
    ['step', 'env', 'row', '']
    """
    kinds = [_KINDS.get(word) or _KINDS.get(word.removesuffix("s"), "") for word in words_of(title)]
    if not kinds:
        return "" if is_number(title) else "row"
    if kinds[-1] != "step" and re.fullmatch(r"(n|num|number)[\W_].*s", title.casefold()):
        return ""  # A column such as `n_envs` counts environments, and doesn't name them.
    if normalize_name(title) == "level0":  # pandas gives this title to a second index.
        return "row"
    return "note" if kinds[-1] and "note" in kinds else kinds[-1]


def is_total(cell: str) -> bool:
    """Tell whether a cell labels a sum, as a spreadsheet's `Grand Total` or `plain Total` does."""
    return _TOTAL.fullmatch(cell.casefold().strip(" :*")) is not None


def is_summary(cell: str) -> bool:
    """Tell whether a cell is a label such as `Total` or `mean`, which marks a summary row.

    >>> [is_summary(cell) for cell in ("TOTAL:", "Std. dev.", "max-entropy", "sub_total")]
    [True, True, False, False]
    """
    words = cell.casefold().replace(".", "").strip(" :*")
    return is_total(cell) or _STATISTIC.fullmatch(words) is not None


def varies_within(groups: Sequence[Hashable], cells: Sequence[str]) -> bool:
    """Tell whether any two rows of one group have different cells, given each row's group."""
    return len(set(zip(groups, cells, strict=True))) > len(set(groups))


def groups_runs(
    cells: Sequence[str], places: Sequence[Hashable], variants: Sequence[Hashable]
) -> bool:
    """Tell whether a column seems to divide a variant's runs into groups, such as tasks.

    Such groups must not be pooled as if they were seeds. Each argument has an entry for each run:
    its cell in the column, its place (what is known of its task, such as the environment), and its
    variant.

    A column of text groups the runs if most of its cells recur within a place. Numbers are usually
    measurements, so a column of numbers does only if every value recurs, in several variants.
    """
    groups = list(zip(places, variants, strict=True))
    if not varies_within(groups, cells):
        return False
    counts = Counter(zip(places, cells, strict=True))
    if not all(is_number(cell) for cell in set(cells) if cell):
        return 2 * sum(n for (_, cell), n in counts.items() if cell and n > 1) > len(cells)
    variants_with = defaultdict(set)
    for place, cell, variant in zip(places, cells, variants, strict=True):
        variants_with[place, cell].add(variant)
    fewest = min(2, len(set(variants)))
    return all(n > 1 and len(variants_with[key]) >= fewest for key, n in counts.items())


def ask_for_role(title: str, doubt: str, **meanings: str) -> str:
    """Return an error message that asks the user to give an ambiguous column a role.

    `doubt` says what is wrong with the column. `meanings` maps each role that is offered to a
    phrase that says when to choose it.
    """
    name = f'"{title}"' if re.search(r"[^\w./-]", title) else title
    flags = "; ".join(f"--role {name}={role} {meaning}" for role, meaning in meanings.items())
    example = {title: next(iter(meanings))}
    return f"the column {title!r} {doubt}. Give {flags}. In Python that is roles={example}"
