"""Tell what the columns of a user's table stand for, from their titles and their cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from longstride.errors import fold
from longstride.stats.csv_file import is_number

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
_FILLERS = {"id", "idx", "index", "i", "n", "no", "nr", "num", "number", "name", "mean", "avg"}
_TOTAL = re.compile(r"(.+ )?(sub)?totals?|sum|overall")
_STATISTIC = re.compile(
    r"((grand|overall) )?(mean|average|avg|median|iqm|min(imum)?|max(imum)?|count"
    r"|sd|sem|std? ?(dev|err)|std|standard (deviation|error))"
)


def words_of(title: str) -> list[str]:
    """Return the words of a title that say what it is about.

    >>> words_of("EpisodeID"), words_of("Run #"), words_of("Unnamed: 0")
    (['episode'], ['run'], ['unnamed'])
    """
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())
    return [word for word in words if word not in _FILLERS]


def kind_of(title: str) -> str:
    """Return what a title suggests, which is a key of `_WORDS`, or "" for nothing.

    >>> [kind_of(title) for title in ("total_timesteps", "Atari game", "index", "n_envs")]
    ['step', 'env', 'row', '']
    """
    kinds = [_KINDS.get(word) or _KINDS.get(word.removesuffix("s"), "") for word in words_of(title)]
    if not kinds:
        return "" if is_number(title) else "row"
    if kinds[-1] != "step" and re.fullmatch(r"(n|num|number)[\W_].*s", title.casefold()):
        return ""  # `n_envs` counts them
    if fold(title) == "level0":  # which pandas calls a second index
        return "row"
    return "note" if kinds[-1] and "note" in kinds else kinds[-1]


def is_total(cell: str) -> bool:
    """Tell whether a cell labels a sum, as a spreadsheet's `Grand Total` or `plain Total` does."""
    return _TOTAL.fullmatch(cell.casefold().strip(" :*")) is not None


def is_summary(cell: str) -> bool:
    """Tell whether a cell labels a sum or another statistic of other rows.

    >>> [is_summary(cell) for cell in ("TOTAL:", "Std. dev.", "max-entropy", "sub_total")]
    [True, True, False, False]
    """
    words = cell.casefold().replace(".", "").strip(" :*")
    return is_total(cell) or _STATISTIC.fullmatch(words) is not None


def groups_runs(
    cells: Sequence[str], places: Sequence[Hashable], variants: Sequence[Hashable]
) -> bool:
    """Tell whether a column may sort the runs of a variant into tasks, which must not be pooled.

    Each argument has an entry for each run. Text does so if most of it recurs within a place.
    Numbers are mostly measurements, so all of them must recur, and in several variants.
    """
    if len(set(zip(places, variants, cells, strict=True))) == len(
        set(zip(places, variants, strict=True))
    ):
        return False
    counts = Counter(zip(places, cells, strict=True))
    if not all(is_number(cell) for cell in set(cells) if cell):
        return 2 * sum(n for (_, cell), n in counts.items() if cell and n > 1) > len(cells)
    holders = defaultdict(set)
    for place, cell, variant in zip(places, cells, variants, strict=True):
        holders[place, cell].add(variant)
    fewest = min(2, len(set(variants)))
    return all(n > 1 and len(holders[key]) >= fewest for key, n in counts.items())


def question(title: str, doubt: str, **meanings: str) -> str:
    """Word the refusal of an ambiguous column, with the flag for each role that it may have."""
    name = f'"{title}"' if re.search(r"[^\w./-]", title) else title
    flags = "; ".join(f"--role {name}={role} {meaning}" for role, meaning in meanings.items())
    example = {title: next(iter(meanings))}
    return f"the column {title!r} {doubt}. Give {flags}. In Python that is roles={example}"
