"""Find dates in typed text, and turn them into the periods that `taken` accepts."""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

_MONTHS = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
]  # fmt: skip
_MONTH = "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)])
_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = rf"""(?:
      {_YEAR} [-/.:] \d\d? (?: [-/.:] \d\d? )?
    | \d\d? [-/.] \d\d? [-/.] {_YEAR}
    | (?: the\s )? {_DAY} \.? \s (?: of\s )? (?:{_MONTH}) \.? ,? \s {_YEAR}
    | (?:{_MONTH}) \.? \s (?: {_DAY} ,? \s | of\s )? {_YEAR}
    | {_YEAR}
    | today | yesterday | (?: this | last ) \s (?: year | month )
) (?! [\w'’] | [./:]\d )"""
_MENTION = re.compile(
    rf"""(?: (?:taken|shot) \s )?
    (?: (?P<word> in | on | from | during | of | between | before | after | since | until ) \s )?
    (?P<first>{_DATE})
    (?: (?P<link> \s?[-–]\s? | \s (?: to | until | and ) \s ) (?P<last>{_DATE}) )?""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class DateMention(NamedTuple):
    """A date in a text, which ends at the offset `end`.

    `periods` has two entries where the day and the month can be read either way round.
    `certain` is False for a year that has no preposition, which may be a model's name.
    """

    end: int
    periods: list[str]
    certain: bool


def date_at(text: str, start: int, today: date) -> DateMention | None:
    """Return the date or range of dates that starts at an offset, with its preposition, if any."""
    found = _MENTION.match(text, start)
    if not found or not (periods := _periods(found["first"].lower(), today)):
        return None
    word = (found["word"] or "").lower()
    # "2019 and 2021" is two dates, and "between 2019 and 2021" is a range.
    if found["last"] and (word == "between" or found["link"].lower() != " and "):
        first, last = periods[0], [*periods, *_periods(found["last"].lower(), today)][-1]
        if first[: len(last)] > last:  # as in "2021 to 2019"
            first, last = last, first
        return DateMention(found.end(), [f"{first}..{last}"], True)
    ranges = {
        "before": f"..{_shifted(min(periods), -1)}",
        "until": f"..{max(periods)}",
        "after": f"{_shifted(max(periods), 1)}..",
        "since": f"{min(periods)}..",
    }
    certain = bool(word) or not found["first"].isdecimal()
    return DateMention(found.end("first"), [ranges[word]] if word in ranges else periods, certain)


def _periods(text: str, today: date) -> list[str]:
    """Return each valid reading of one date, as 2021, 2021-08 or 2021-08-14."""
    year, month, day = today.isoformat()[:4], today.isoformat()[:7], today.isoformat()
    relative = {"today": day, "this month": month, "this year": year}
    relative |= {"yesterday": _shifted(day, -1)}
    relative |= {"last month": _shifted(month, -1), "last year": _shifted(year, -1)}
    if text in relative:
        return [relative[text]]

    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if named := [n for n, name in enumerate(_MONTHS, 1) if name[:3] in text]:
        readings = [[numbers[-1], named[0], *numbers[:-1]]]
    elif numbers[0] > 99:
        readings = [numbers]
    else:  # with dots the day always comes first
        readings = [numbers[::-1], [numbers[2], *numbers[:2]]][: 1 if "." in text else 2]
    periods = set()
    for parts in readings:
        with suppress(ValueError):
            periods.add(date(*[*parts, 1, 1][:3]).isoformat()[: 1 + 3 * len(parts)])
    return sorted(periods)


def _shifted(period: str, step: int) -> str:
    """Return the year, month or day that comes after a period, or with a step of -1 before it."""
    first_day = date.fromisoformat(f"{period}-01-01"[:10])
    length = {4: 366, 7: 31, 10: 1}[len(period)]
    return (first_day + timedelta(length if step > 0 else -1)).isoformat()[: len(period)]
