import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base.periods import local_time, parse_period, parse_range
from bus.errors import Invalid


def now():
    return datetime(2027, 3, 31, 12).timestamp()  # a Wednesday


@pytest.fixture(autouse=True)
def _in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


MOMENTS = {
    "2027-03-31 10:00": ["2h", " 2 Hours ago", "-2h", "last 2 hours", "10:00", "10am", "120m"],
    "2027-03-31 11:00": ["an hour ago", "last hour", "2027-03-31T09:00Z", "2027-03-31 09:00 UTC"],
    "2027-03-30 15:30": ["15:30", "3:30 PM", "yesterday at 15:30", "2027/3/30 15:30", 1806413400],
    "2027-03-24 11:00": ["7d", "1w", "past week", "a week ago"],
    "2027-02-28 12:00": ["1 month", "1mo", "a month ago"],
    "2026-03-31 12:00": ["1y", "12 months"],
}
PERIODS = {
    ("2027-03-31", "2027-04-01"): ["Today", "wed"],
    ("2027-03-28", "2027-03-29"): ["Sunday", "2027-3-28", "20270328", "28 Mar", "March 28th, 2027"],
    ("2027-03-24", "2027-03-25"): ["last wednesday"],
    ("2027-03-22", "2027-03-29"): ["last week"],
    ("2027-02-01", "2027-03-01"): ["last month", "2027-02", "feb", "February 2027"],
    ("2026-12-01", "2027-01-01"): ["december"],
    ("2027-01-01", "2028-01-01"): ["2027", "this year"],
}


def test_each_spelling_gives_its_moment_or_its_whole_period():
    meant = {(at, at): texts for at, texts in MOMENTS.items()}
    meant |= {(f"{start} 00:00", f"{end} 00:00"): texts for (start, end), texts in PERIODS.items()}
    for period, texts in meant.items():
        for text in texts:
            assert tuple(map(local_time, parse_period(text, now()))) == period, text


@pytest.mark.parametrize("text", ["7", "1/2/2027", "2027-13", "30 feb", "25:00", "soon", "nan", ""])
def test_what_is_unclear_is_refused(text):
    with pytest.raises(Invalid, match="is not a time"):
        parse_period(text, now())


def test_a_range_holds_all_of_its_last_day_and_is_a_week_by_default():
    assert tuple(map(local_time, parse_range(None, "2027-03-14", now()))) == (
        "2027-03-08 00:00",
        "2027-03-15 00:00",
    )
    with pytest.raises(Invalid, match="after its end"):
        parse_range("1d", "7d", now())
    with pytest.raises(Invalid, match="in the future"):
        parse_range("2028", None, now())


WORDS = ["0", "1", "9999", "0001", "-", ":", "00", " ", "t", "y", "d", "mar", "last ", "pm", "+"]


@given(st.text() | st.floats() | st.lists(st.sampled_from(WORDS)).map("".join))
def test_anything_is_a_period_that_can_be_shown_or_is_refused(text):
    try:
        start, end = parse_period(text, now())
    except Invalid:
        return
    assert local_time(start) <= local_time(end)
