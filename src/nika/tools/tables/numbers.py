"""Parses numbers as people write them: `1,234.50`, `1.234,50 €`, `(12)`, `12%`."""

import re
from decimal import Decimal
from itertools import repeat
from math import isfinite
from typing import Any

DECIMAL_SEPARATORS = (".", ",")

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫₴¢]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|kr\.?|zł|Kč"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?) *(?:(?:{_CURRENCY}) *(?P<inner_sign>[-+]?) *)?(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)"
    rf"(?P<exponent>[eE][-+]?[0-9]{{1,3}})? *(?P<trailing_sign>-?) *(?:(?P<percent>%)|{_CURRENCY})?"
)
_PLAIN = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,2})?")
_PUNCTUATION = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009０１２３４５６７８９．，－", "--'   0123456789.,-")
_MAX_CHARACTERS = 100


def _compile_digits(decimal: str, group: str) -> re.Pattern[str]:
    thousands = rf"[1-9][0-9]{{0,2}}(?P<group>[{group}' ])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else ""
    return re.compile(rf"(?P<whole>[0-9]*|{thousands}{lakhs})(?:[{decimal}](?P<fraction>[0-9]+))?")


_DIGITS_BY_SEPARATOR = {".": _compile_digits(".", ","), ",": _compile_digits(",", ".")}


def parse_number(text: str) -> dict[str, int | float]:
    """Return the value of `text` under each decimal separator with which it is a number."""
    if plain := parse_plain_numbers([text]):
        return dict.fromkeys(((".",) if "." in text else DECIMAL_SEPARATORS), plain[0])
    text = text.translate(_PUNCTUATION)
    if text.startswith("(") and text.endswith(")"):  # a negative amount in accounting
        text = f"-{text[1:-1].strip()}"
    if len(text) > _MAX_CHARACTERS or not (amount := _AMOUNT.fullmatch(text)):
        return {}
    sign = amount["sign"] + (amount["inner_sign"] or "") + amount["trailing_sign"]
    if len(sign) > 1:
        return {}
    readings: dict[str, int | float] = {}
    for separator, pattern in _DIGITS_BY_SEPARATOR.items():
        if digits := pattern.fullmatch(amount["digits"]):
            whole = re.sub(r"\D", "", digits["whole"])
            value = Decimal(f"{sign}{whole}.{digits['fraction'] or 0}{amount['exponent'] or ''}")
            value = value.scaleb(-2) if amount["percent"] else value
            if isfinite(value):
                readings[separator] = int(value) if value == int(value) else float(value)
    return readings


def parse_plain_numbers(cells: list[Any]) -> list[int | float] | None:
    """Return the values of `cells` if all are text like `-12.50`, the usual case. Otherwise return None."""
    if not all(map(isinstance, cells, repeat(str), strict=False)) or not all(map(_PLAIN.fullmatch, cells)):
        return None
    return [int(number) if number.is_integer() else number for number in map(float, cells)]


def parse_integer(text: str) -> dict[str, int | float]:
    """Return the value of `text` under each decimal separator with which it is a whole number."""
    return {separator: value for separator, value in parse_number(text).items() if isinstance(value, int)}
