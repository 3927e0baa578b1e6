"""What one cell means: nothing, a number, an instant or a level; and which spellings agree."""

from __future__ import annotations

import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import NamedTuple

import numpy as np

EPOCH = datetime.datetime(1970, 1, 1)
MICROSECOND = datetime.timedelta(microseconds=1)
# Text for a missing number or date. Among categories it is a level like any other.
MISSING_MARKS = {"?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"}
YES_AND_NO = ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"), ("1", "0")
_TRUTHS = {"false": 0.0, "true": 1.0}
# Possessive repeats keep the time linear in the length of a cell.
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)(e[-+]?\d++)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"\+?(-?)0*+(\d++)(\.0*+)?", re.ASCII)
_SPACE_BESIDE_A_NON_DIGIT = re.compile(r"(?<!\d) | (?!\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
# The rows that make a spelling common, as a fraction of those of its level's commonest spelling.
_COMMON_FRACTION = 0.2
# In texts as short as this, such as "Aa" and "aa", the case is meant.
_MOST_LETTERS_IN_A_CODE = 2


def is_missing(cell: object) -> bool:
    # NaN and NaT differ from themselves; pandas' NA compares to neither True nor False.
    equal = cell == cell
    return cell is None or not (equal is True or equal is np.True_)


def is_array(cell: object) -> bool:
    """Such as a list, an array or RDKit's bit vector. Biopython's sequences are text."""
    is_text = isinstance(cell, (str, bytes)) or hasattr(cell, "translate")
    has_length = hasattr(cell, "__len__") or hasattr(cell, "GetLength")
    return has_length and not is_text and not isinstance(cell, (Mapping, Set))


def is_blank(cell: object) -> bool:
    if isinstance(cell, (str, bytes)):
        return not cell.strip()
    return not hasattr(cell, "__len__") and is_missing(cell)


def means_missing(cell: object) -> bool:
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in MISSING_MARKS)


def number(cell: object) -> float | None:
    """A truth is 0 or 1, and a duration or a time of day is in seconds."""
    if isinstance(cell, (str, bytes)):
        text = level(cell).lower()
        return float(text) if _NUMBER.fullmatch(text) else _TRUTHS.get(text)
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, (float, int, np.bool_, Decimal, numbers.Real)):
        return float(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    return None


def instant(cell: object) -> datetime.datetime | None:
    """Of text, only ISO 8601 is read."""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if isinstance(cell, str) and _ISO_DATE.match(cell := cell.strip()):
        try:
            return datetime.datetime.fromisoformat(cell)
        except ValueError:
            return None
    if isinstance(cell, datetime.datetime):
        return cell
    if isinstance(cell, datetime.date):
        return datetime.datetime(cell.year, cell.month, cell.day)
    return getattr(cell, "start_time", None)  # of a pandas Period


def microseconds(moment: datetime.datetime) -> float:
    """Since 1970, in UTC if it has a zone."""
    return float((moment - EPOCH.replace(tzinfo=moment.tzinfo and datetime.UTC)) // MICROSECOND)


def level(cell: object) -> str:
    """One text for a level in any type: 7, 7.0 and " 7" are all "7". A time is in UTC."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return " ".join(cell.split())
    if isinstance(cell, (float, np.floating, Decimal)) and math.isfinite(cell):
        return str(int(cell) if cell == int(cell) else cell)
    if isinstance(cell, (np.timedelta64, datetime.timedelta)) and not is_missing(cell):
        return f"{level(round(number(cell) or 0.0, 6))} seconds"
    if not hasattr(cell, "start_time") and (moment := instant(cell)) is not None:
        local = datetime.datetime.combine(moment.date(), moment.time())
        utc = local - (moment.utcoffset() or datetime.timedelta())
        return utc.isoformat().removesuffix("T00:00:00")
    return str(cell)


def text_key(text: str, *, keep_case: bool = False) -> str:
    """What is left of a level or a name without its spaces, its Unicode form and its case."""
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    plain = _SPACE_BESIDE_A_NON_DIGIT.sub("", plain)  # "1 23" is not "12 3"
    return plain if keep_case else unicodedata.normalize("NFKC", plain.casefold())


def number_key(text: str) -> str | None:
    """One text for a number in any spelling: "007", "7.0" and "7e0" are all "7"."""
    if (value := number(text)) is None:
        return None
    # A float32 has seven digits, but longer whole numbers must not be rounded together.
    if abs(value) < 1e7:
        return f"{value:.7g}"
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] + whole[2] if whole else f"{value:.17g}"


class Merged(NamedTuple):
    """The level that each spelling in a column stands for."""

    level_of: dict[str, str]  # for each text, the commonest spelling of its level
    keeps_case: bool
    contested: list[str]  # words that were merged by case, though each of them is common


def merge_spellings(counts: Mapping[str, float]) -> Merged:
    """`counts` has the number of rows of each text."""
    cased = _grouped(counts, counts, keep_case=True)
    totals = {texts[0]: sum(counts[text] for text in texts) for texts in cased}
    folded = _grouped(totals, totals, keep_case=False)
    common = (
        [text for text in texts if totals[text] >= max(2, _COMMON_FRACTION * totals[texts[0]])]
        for texts in folded
        if len(texts) > 1
    )
    rivals = [texts for texts in common if len(texts) > 1]
    words = [texts for texts in rivals if not _are_codes(texts)]
    keeps_case = bool(rivals) and not words
    first = {text: text if keeps_case else texts[0] for texts in folded for text in texts}
    level_of = {text: first[texts[0]] for texts in cased for text in texts}
    return Merged(level_of, keeps_case, words[0] if words else [])


def _grouped(texts: Iterable[str], counts: Mapping[str, float], keep_case: bool) -> list[list[str]]:
    """The texts of each key, the commonest first."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(text_key(text, keep_case=keep_case), []).append(text)
    return [sorted(group, key=lambda text: (-counts[text], text)) for group in groups.values()]


def _are_codes(texts: list[str]) -> bool:
    """Whether texts that differ by case are too short, or too oddly cased, to be one word.

    A name such as "McCoy" has one odd spelling. Genotypes such as "AaBb" and "aaBb" have more.
    """
    odd = [t for t in texts if t not in (t.lower(), t.upper(), t.title(), t.capitalize())]
    return sum(map(str.isalpha, texts[0])) <= _MOST_LETTERS_IN_A_CODE or len(odd) > 1
