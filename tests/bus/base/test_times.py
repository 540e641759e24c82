from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base.text import one_line, printable
from bus.base.times import parse_duration, parse_time
from bus.errors import Invalid

NOON = datetime(2027, 3, 1, 12).timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (90, 90),
        ("90", 90),
        ("90s", 90),
        ("1.5h", 5400),
        ("7D", 604800),
        ("1h 30m", 5400),
        ("2 days", 172800),
        ("50ms", 0.05),
    ],
)
def test_durations(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize("text", ["", "soon", "-5", "5 parsecs", "nan", "inf", "1,5h", "1h30"])
def test_what_is_no_duration(text):
    with pytest.raises(Invalid, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20m", NOON + 1200),
        ("in 2 hours", NOON + 7200),
        ("13:30", NOON + 5400),
        ("9:00", NOON + 21 * 3600),
        ("2027-03-02 12:00", NOON + 86400),
        ("2027-03-01t09:00z", datetime(2027, 3, 1, 9, tzinfo=UTC).timestamp()),
        (1_900_000_000.5, 1_900_000_000.5),
    ],
)
def test_moments(text, expected):
    assert parse_time(text, NOON) == expected


@pytest.mark.parametrize("text", ["9999-12-31T23:59-23:59", "0001-01-01T00:00+23:59"])
def test_a_date_off_the_calendar_is_no_moment(text):
    with pytest.raises(Invalid, match="not a time"):
        parse_time(text, NOON)


@given(st.text() | st.from_regex(r"[0-9 :.TZ+hmsd-]{1,25}", fullmatch=True) | st.floats())
def test_any_input_is_a_finite_moment_or_a_clear_error(value):
    try:
        found = parse_time(value, NOON)
    except Invalid:
        return
    assert abs(found) < 1e12


@given(st.text(), st.integers(2, 100))
def test_a_line_is_short_and_has_no_controls(text, width):
    line = one_line(text, width)
    assert len(line) <= width
    assert line == printable(line)
    assert len(line.splitlines()) <= 1
