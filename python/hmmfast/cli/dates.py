"""Dates and times of day as people write them, as numbers that keep their order."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from hmmfast._util.checks import Floats, Integers
from hmmfast.cli.arrow import distinct, is_valid, to_numpy
from hmmfast.cli.batches import Arrow

DAY_FIRST = 0
MONTH_FIRST = 1
"""The two readings of a date such as 01/02/2024."""

LIKE_A_DATE = re.compile(r"\b\d{1,4}[-./]\d\d?\b|\d:\d\d|\b(19|20)\d\d\b|\b[a-z]{3}[- ]\d\d\b", re.I)

_SPELLINGS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%Y%m%d", "%d%b%Y", "%Y %m", "%m %Y", "%b %Y")
_EITHER_WAY = {DAY_FIRST: ("%d %m %Y", "%d %m %y"), MONTH_FIRST: ("%m %d %Y", "%m %d %y")}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)
_QUARTER = re.compile(r"(?=.*(\d{4})).*Q([1-4])(?: \d{4})?", re.I)
_ELAPSED = re.compile(r"(\d+) days?")
# Each brings a spelling to the day and then the time: ctime's, a web server's, the time first, and a bare hour.
_REWRITES = {
    r"^(.*[a-z].*?) (\d+:\d\d.*) (\d{4})$": r"\1 \3 \2",
    r"^(.*/\d{4}):(\d\d:)": r"\1 \2",
    r"^(\d+:[\d:.]+(?: ?[AaPp][Mm])?),? (\S+[-./ ].*\d)$": r"\2 \1",
    r"^([^:]* \d\d?) ?([AaPp][Mm])$": r"\1:00 \2",
}
_UP_TO_HOUR = re.compile(r"(.*?)[ T,_]*(\d{1,4})", re.S)
_AFTER_HOUR = re.compile(
    r"(?P<minutes>\d\d(\.\d+)?)(:(?P<seconds>\d\d([.,]\d+)?))? *(?P<half>[AP]M)? *(Z|UTC|GMT)?"
    r"((?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?",
    re.I,
)
_EPOCH = date(1970, 1, 1).toordinal()


@lru_cache(1 << 16)
def _day(text: str, reading: int) -> float:
    """Days since 1970, or NaN."""
    text = re.sub(r"[-./,\s]+", " ", _WEEKDAY.sub("", text)).strip()
    text = re.sub(r"([a-zA-Z]{3})[a-zA-Z]+", r"\1", text)  # the month's name, cut short
    if elapsed := _ELAPSED.fullmatch(text):
        return int(elapsed[1])
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1]} {3 * int(quarter[2]) - 2}"
    for spelling in (*_EITHER_WAY[reading], *_SPELLINGS):
        with suppress(ValueError):
            day = datetime.strptime(text, spelling)
            # Python takes 68 for 2068, but records lie in the past.
            if "%y" in spelling and day.year > date.today().year + 10:
                day = day.replace(year=day.year - 100)
            return day.toordinal() - _EPOCH
    return math.nan


def _days_and_hour(text: str, has_hour: bool) -> tuple[float, float, float]:
    """Of the text before the first colon. The day comes in both readings."""
    hour = 0
    if has_hour and (found := _UP_TO_HOUR.fullmatch(text)):
        text = found[1]
        hour = int(found[2])
        if not text:
            return 0, 0, hour
    return _day(text, DAY_FIRST), _day(text, MONTH_FIRST), hour


@lru_cache(1 << 16)
def _after_hour(text: str) -> tuple[float, float]:
    """Of the text after the first colon: the seconds to add to the hour, and 0 for AM, 12 for PM or NaN."""
    found = _AFTER_HOUR.fullmatch(text)
    if found is None:
        return math.nan, math.nan
    zone = 3600 * int(found["zone_hours"] or 0) + 60 * int(found["zone_minutes"] or 0)
    seconds = 60 * float(found["minutes"]) + float((found["seconds"] or "0").replace(",", "."))
    half = {"AM": 0, "PM": 12}.get((found["half"] or "").upper(), math.nan)
    return seconds + (zone if found["sign"] == "-" else -zone), half


def _looked_up(codes: Integers, parse: Callable[[int], tuple[float, ...]]) -> Floats:
    """A column for each code. Each different one is parsed once."""
    used = np.flatnonzero(np.bincount(codes))
    parsed = np.array([parse(code) for code in used.tolist()], np.float64)
    return parsed[used.searchsorted(codes)].T


def stamp_pattern(example: str) -> str | None:
    """For labels like one that begins with a year, and whose digits therefore give its place in time."""
    if not re.match(r"(19|20)\d\d", example) or re.search(r"[AP]M|[-+]\d\d:?\d\d$", example[10:], re.I):
        return None
    if len(re.findall(r"\d", example)) > 18 or re.search(r"[a-z]{3}", example):  # such as a month's name
        return None
    return "^" + "".join(r"\d" if sign.isdigit() else rf"\x{{{ord(sign):x}}}" for sign in example) + "$"


def stamp_numbers(labels: Arrow, pattern: str) -> Arrow:
    """Null for a label of another pattern."""
    alike: Any = compute.if_else(compute.match_substring_regex(labels, pattern), labels, pa.nulls(len(labels)))
    return compute.replace_substring_regex(alike, r"\D", "").cast(pa.int64())


class Dates:
    """Reads a column of text, and keeps track of the readings that fit all of it."""

    def __init__(self, example: str) -> None:
        self.readings = [DAY_FIRST, MONTH_FIRST]
        # Nanoseconds reach back only to 1678.
        self._unit, self._ticks_per_second = ("ns", 10**9) if re.search(r"[.,]\d{7}", example) else ("us", 10**6)
        self.ticks_per_day = 86_400 * self._ticks_per_second
        self._rewrite = next((pair for pair in _REWRITES.items() if re.match(pair[0], example)), None)
        self._days: set[tuple[float, float]] = set()
        """Each day that has been met, in both readings."""

    def ticks(self, labels: Arrow) -> tuple[Integers, NDArray[np.bool_]]:
        """The times in both readings, (2, T), and whether each label is a date at all."""
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                kind = pa.timestamp(self._unit, zone)  # type: ignore[call-overload]
                labels[:1].cast(kind)  # a cast that fails goes on to the last entry
                return np.broadcast_to(to_numpy(labels.cast(kind), np.int64), (2, len(labels))), is_valid(labels)
        if self._rewrite is not None:
            labels = compute.replace_substring_regex(labels, *self._rewrite)
        # Few labels differ up to their hour, and few after it.
        parts = compute.split_pattern(labels.fill_null("") if labels.null_count else labels, ":", max_splits=1)
        written, which = distinct(parts.flatten())
        offsets = to_numpy(parts.offsets, np.int32)
        has_hour = np.diff(offsets) == 2
        before = _looked_up(2 * which[offsets[:-1]] + has_hour, lambda k: _days_and_hour(written[k // 2], k % 2 == 1))
        days, hours = before[:2], before[2]
        seconds, half = _looked_up(which[offsets[1:] - 1], lambda k: _after_hour(written[k]))
        hours = np.where(np.isnan(half), hours, hours % 12 + np.nan_to_num(half))
        seconds = np.where(has_hour, 3600 * hours + seconds, 0)
        is_known = self._weigh(days) & ~np.isnan(seconds)
        midnights = np.nan_to_num(days).astype(np.int64) * 86_400 * self._ticks_per_second
        return midnights + (np.nan_to_num(seconds) * self._ticks_per_second).round().astype(np.int64), is_known

    def _weigh(self, days: Floats) -> NDArray[np.bool_]:
        """Drop a reading under which some date does not exist. Returns which labels have a day."""
        exists = ~np.isnan(days)
        is_date = exists.any(axis=0)
        fitting = [reading for reading in self.readings if exists[reading, is_date].all()]
        self.readings = fitting or self.readings[:1]
        is_date = exists[self.readings[0]]
        if len(self.readings) == 2:
            day_first, first_rows = np.unique(days[DAY_FIRST, is_date], return_index=True)
            self._days.update(zip(day_first.tolist(), days[MONTH_FIRST, is_date][first_rows].tolist(), strict=True))
        return is_date

    @property
    def has_one_order(self) -> bool:
        """Whether the dates so far come in the same order under each reading that fits them."""
        return len(self.readings) == 1 or sorted(self._days) == sorted(self._days, key=lambda day: day[MONTH_FIRST])
