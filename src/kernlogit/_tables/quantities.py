"""How people write a quantity: its digits, sign, bound, currency and unit; and what units mean."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from .._data import spelling

_SYMBOLS = "$€£¥₹₽₩₺₪"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|Rs"
_CURRENCY = re.compile(rf"^[A-Z]{{0,2}}[{_SYMBOLS}]|[{_SYMBOLS}]|(?:{_CODES})\.?")
_QUANTITY = re.compile(
    r"(?P<bound>[<>]=?|[≤≥~≈]|(?i:under|over|less than|more than|up to|about))? ?(?P<sign>[-+(]?) ?"
    rf"(?P<currency>[A-Z]{{0,2}}[{_SYMBOLS}]|(?:{_CODES})\.?)? ?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<plus>\+)? ?"
    rf"(?P<unit>(?:[^\W\d_]|[%‰°{_SYMBOLS}])[^\s()+-]{{0,11}}(?: [^\s\d()+-]{{1,12}}){{0,2}}?)??"
    r"(?P<open>\+| ?(?i:(?:or|and) (?:more|less|over|under|up)))?(?P<end>[)-]?)"
)
_FIRST_NUMBER = re.compile(r"((?:(?<!\w)-)?\d++(?:,\d{3})*+(?:\.\d++)?)([kKM]\b)?")
_RAISED_DIGIT = re.compile(r"\d[⁰¹²³⁴-⁹]")
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
# With a decimal point, and any marks between groups of digits.
_DIGITS = re.compile(r"\d*\.?\d*|[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3}(?:\.\d*)?")
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_GROUP_MARKS = str.maketrans("", "", ",' ")
# A longer cell is no quantity.
_MOST_CHARACTERS = 64

_MAGNITUDES = {
    1: "",
    1e3: "k K thousand",
    1e6: "M m MM mn million",
    1e9: "B b bn billion",
    1e12: "T tn trillion",
}
_SECONDS: dict[float, str] = {
    1: "sec second",
    60: "m min minute",
    3600: "h hr hour",
    86_400: "d day",
    604_800: "w wk week",
    2_629_746: "mo month",
    31_556_952: "y yr year",
}
_GRAMS = {1: "gram", 1e3: "kilo kilogram", 453.59237: "lb pound", 28.349523125: "oz ounce"}
_METRES = {1: "metre meter", 1609.344: "mi mile", 0.3048: "ft feet foot", 0.0254: "in inch inches"}
_NAMED_SIZES = {"": _MAGNITUDES, "s": _SECONDS, "g": _GRAMS, "m": _METRES}
_PREFIXES = {"n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "": 1, "k": 1e3, "K": 1e3}
_PREFIXES |= {"M": 1e6, "G": 1e9, "T": 1e12}
_SI_UNITS = "g", "m", "s", "l", "L", "W", "Wh", "V", "A", "Hz", "Ω", "Pa", "J", "B", "b", "bps"


def _unit_table() -> dict[str, dict[str, float]]:
    """For each unit, its size in every base that it may have: "m" is a metre or a minute."""
    table: dict[str, dict[str, float]] = {}
    for base, sizes in _NAMED_SIZES.items():
        for size, names in sizes.items():
            for name in names.split(" "):
                table.setdefault(name, {})[base] = size
    for base in _SI_UNITS:
        for prefix, size in _PREFIXES.items():
            table.setdefault(prefix + base, {})[base.replace("L", "l")] = size
    return table


_UNITS = _unit_table()


class Quantity(NamedTuple):
    """The text of a number, cut into parts. Its value depends on the decimal mark."""

    sign: int
    digits: str
    exponent: str
    unit: str  # with any currency
    is_bound: bool  # as in <5 or 90+

    def value(self, decimal: str) -> float | None:
        """Under this decimal mark, and in its own unit."""
        digits = self.digits.translate(_SWAPPED_MARKS) if decimal == "," else self.digits
        if not _DIGITS.fullmatch(digits):
            return None
        return self.sign * float(digits.translate(_GROUP_MARKS) + self.exponent)


def quantity(cell: object) -> Quantity | None:
    if not isinstance(cell, (str, bytes)) or len(cell) > _MOST_CHARACTERS:
        return None
    text = spelling.level(cell)
    if _RAISED_DIGIT.search(text):  # a footnote or a power, which NFKC would make a digit
        return None
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_SIGNS)
    found = _QUANTITY.fullmatch(text)
    if not found or ("(" in text) != (found["end"] == ")"):
        return None
    is_negative = found["end"] or "-" in found["sign"] + found["inner"]
    return Quantity(
        -1 if is_negative else 1,
        found["digits"],
        found["exponent"] or "",
        (found["currency"] or "") + (found["unit"] or ""),
        bool(found["bound"] or found["plus"] or found["open"]),
    )


def first_number(text: str) -> float | None:
    found = _FIRST_NUMBER.search(text)
    return float(found[1].replace(",", "")) * _UNITS[found[2] or ""][""] if found else None


def pattern(text: str) -> str:
    """With each number blanked: "21A" is "#A"."""
    return _FIRST_NUMBER.sub(r"#\2", text)


def currency_of(unit: str) -> str:
    return "".join(_CURRENCY.findall(unit))


@lru_cache(1024)
def ratio(unit: str, other: str) -> float | None:
    """How many of the `other` unit make one of this. None if that is not known."""
    if len({currency_of(unit), currency_of(other)} - {""}) > 1:
        return None
    name, _, per = _CURRENCY.sub("", unit).strip().partition("/")
    other_name, _, other_per = _CURRENCY.sub("", other).strip().partition("/")
    if _singular(per) != _singular(other_per):
        return None
    sizes, other_sizes = (_UNITS.get(x) or _UNITS.get(_singular(x), {}) for x in (name, other_name))
    for base in sizes:
        if base in other_sizes:
            return sizes[base] / other_sizes[base]
    return 1.0 if _singular(name) == _singular(other_name) else None


def _singular(name: str) -> str:
    name = name.casefold().rstrip(".")
    return name.removesuffix("s") if len(name) > len("ms") else name
