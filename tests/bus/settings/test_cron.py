import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.settings.cron import Cron

NEW_YORK = "America/New_York"


def firings(expression, start, count, zone="UTC", shown="%a %d %H:%M"):
    cron, clock = Cron(expression, zone), ZoneInfo(zone)
    moment = datetime.fromisoformat(start).replace(tzinfo=clock).timestamp()
    moments = [moment := cron.next_after(moment) for _ in range(count)]
    return [datetime.fromtimestamp(each, clock).strftime(shown) for each in moments]


@pytest.mark.parametrize(
    ("field", "days"),
    [
        ("0", "Sun"),
        ("7", "Sun"),
        ("1-5", "Mon Tue Wed Thu Fri"),
        ("5-7", "Sun Fri Sat"),
        ("0-7", "Sun Mon Tue Wed Thu Fri Sat"),
        ("mon-sun", "Sun Mon Tue Wed Thu Fri Sat"),
        ("SUN-Thu", "Sun Mon Tue Wed Thu"),
        ("fri-mon", "Sun Mon Fri Sat"),
        ("fri-tue/2", "Sun Tue Fri"),
        ("*/2", "Sun Tue Thu Sat"),
        ("Monday,thurs", "Mon Thu"),
    ],
)
def test_weekdays_mean_what_they_do_in_a_crontab(field, days):
    week = days.split()
    assert firings(f"0 9 * * {field}", "2027-01-03", 2 * len(week), shown="%a") == 2 * week


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@hourly", "2027-01-05 11:00"),
        ("@daily", "2027-01-06 00:00"),
        ("@Midnight", "2027-01-06 00:00"),
        ("@weekly", "2027-01-10 00:00"),
        ("@monthly", "2027-02-01 00:00"),
        ("@yearly", "2028-01-01 00:00"),
        ("@annually", "2028-01-01 00:00"),
        ("30 10 * * *", "2027-01-06 10:30"),
        ("10-50/25 * * * *", "2027-01-05 10:35"),
        ("0 22-2 * * *", "2027-01-05 22:00"),
        ("0 0 1 NOV-feb *", "2027-02-01 00:00"),
        ("0 0 29 2 *", "2028-02-29 00:00"),
        ("0 0 30 2 mon", "2027-02-01 00:00"),
        (" 05\t09  * * *\r\n", "2027-01-06 09:05"),
    ],
)
def test_next_firing(expression, expected):
    assert firings(expression, "2027-01-05 10:30", 1, shown="%F %H:%M") == [expected]


def test_either_day_field_may_match():
    assert firings("0 9 13 * fri", "2027-01-05", 3, shown="%a %d") == ["Fri 08", "Wed 13", "Fri 15"]


def test_both_day_fields_must_match_when_one_starts_with_a_star():
    assert firings("0 9 */2 * fri", "2027-01-05", 2, shown="%a %d") == ["Fri 15", "Fri 29"]


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-14", ["14 03:00 EDT", "15 02:30 EDT"]),
        ("30 2,3 * * *", "2027-03-14", ["14 03:00 EDT", "14 03:30 EDT", "15 02:30 EDT"]),
        ("30 1 * * *", "2027-11-07", ["07 01:30 EDT", "08 01:30 EST"]),
        ("30 * * * *", "2027-03-14 01:00", ["14 01:30 EST", "14 03:30 EDT"]),
        ("30 * * * *", "2027-11-07 01:00", ["07 01:30 EDT", "07 01:30 EST", "07 02:30 EST"]),
    ],
)
def test_daylight_saving_days(expression, start, expected):
    assert firings(expression, start, len(expected), NEW_YORK, "%d %H:%M %Z") == expected


def test_a_restart_in_the_repeated_hour_does_not_fire_again():
    restart = datetime.fromisoformat("2027-11-07 01:10-05:00").timestamp()
    next_day = datetime.fromisoformat("2027-11-08 01:30-05:00").timestamp()
    assert Cron("30 1 * * *", NEW_YORK).next_after(restart) == next_day


@pytest.fixture
def machine_in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", NEW_YORK)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("machine_in_new_york")
@pytest.mark.parametrize("expression", ["30 1,2 * * *", "30 * * * *"])
@pytest.mark.parametrize("night", ["2027-03-14 04:00Z", "2027-11-07 04:00Z"])
def test_the_default_zone_is_the_machines(expression, night):
    start = int(datetime.fromisoformat(night).timestamp())
    local, named = Cron(expression), Cron(expression, NEW_YORK)
    for moment in range(start, start + 5 * 3600, 600):
        assert local.next_after(moment) == named.next_after(moment)


def test_a_zone_may_be_written_in_any_case():
    assert Cron("@daily", "america/new_york").next_after(0) == 5 * 3600


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "must have 5 fields"),
        ("0 0 9 * * *", "must have 5 fields .* not 6"),
        ("@reboot", "must be one of @hourly"),
        ("60 * * * *", "minute: '60' must be from 0 to 59"),
        ("* 24 * * *", "hour: '24' must be from 0 to 23"),
        ("* * 0 * *", "day of month: '0' must be from 1 to 31"),
        ("* * * smarch *", "month: 'smarch' must be from 1 to 12, or a name from jan to dec"),
        ("* * * * 8", "day of week: '8' must be from 0 to 7, or a name from sun to sat"),
        ("*/0 * * * *", "minute: the step .* must be from 1 to 60"),
        ("*/90 * * * *", "minute: the step .* must be from 1 to 60"),
        ("5/10 * * * *", r"minute: the step .* must follow \* or a range"),
        ("1,,2 * * * *", "minute: '' must look like"),
        ("0 0 * * 5#2", "day of week: '5#2' must look like"),
        ("0 0 30 feb *", "day of month: .* never fires"),
        ("0 0 31 4,6 */2", "day of month: .* never fires"),
    ],
)
def test_a_bad_expression_is_refused_with_the_field_and_the_rule(expression, message):
    with pytest.raises(ValueError, match=message):
        Cron(expression)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "America", "../UTC"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(ValueError, match=r"timezone: .* must be an IANA name"):
        Cron("@daily", zone)


def test_a_mistyped_zone_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean America/New_York"):
        Cron("@daily", "America/New York")


def field(low, high, likely=None):
    """A field's text, and the values that it stands for."""
    every = range(low, high + 1)
    value = st.sampled_from(likely or every)
    return st.one_of(
        st.just(("*", every)),
        st.integers(1, 4).map(lambda step: (f"*/{step}", every[::step])),
        st.lists(value, min_size=1, max_size=4).map(lambda some: (",".join(map(str, some)), some)),
        st.tuples(value, value)
        .map(sorted)
        .map(lambda ends: (f"{ends[0]}-{ends[1]}", range(ends[0], ends[1] + 1))),
    )


def watch_the_clock(fields, zone, start, end):
    """Every firing between two instants, found by looking at the clock once a minute."""
    minutes, hours, days, months, weekdays = (set(values) for _, values in fields)
    combine = all if "*" in (fields[2][0][0], fields[4][0][0]) else any

    def matches(clock):
        weekday = {clock.isoweekday(), clock.isoweekday() % 7}
        day = combine([clock.day in days, weekday & weekdays])
        return day and clock.minute in minutes and clock.hour in hours and clock.month in months

    furthest = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    for instant in range(start + 60, end, 60):
        clock = datetime.fromtimestamp(instant, zone).replace(tzinfo=None)
        reached = []
        while furthest < clock:
            reached.append(furthest := furthest + timedelta(minutes=1))
        if any(map(matches, [clock] if len(hours) == 24 else reached)):
            yield instant


CLOCK_CHANGES = [
    (NEW_YORK, "2027-03-14 07:00Z"),
    (NEW_YORK, "2027-11-07 06:00Z"),
    ("Europe/Dublin", "2027-10-31 01:00Z"),
    ("Australia/Lord_Howe", "2026-04-04 15:00Z"),  # by half an hour
    ("Australia/Lord_Howe", "2026-10-03 15:30Z"),
    ("America/Santiago", "2025-04-06 03:00Z"),  # at midnight
    ("America/Santiago", "2025-09-07 04:00Z"),
    ("Pacific/Apia", "2011-12-30 10:00Z"),  # by a whole day
    ("UTC", "2028-02-29 00:00Z"),
]
ANY_DAY = st.just((("*", range(1, 32)), ("*", range(1, 13)), ("*", range(8))))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    times=st.tuples(field(0, 59), field(0, 23, likely=[0, 1, 2, 3, 23])),
    dates=ANY_DAY | st.tuples(field(1, 31, likely=range(1, 30)), field(1, 12), field(0, 7)),
    change=st.sampled_from(CLOCK_CHANGES),
    offsets=st.lists(st.floats(-7200, 7200), max_size=5),
)
def test_agrees_with_watching_the_clock(times, dates, change, offsets):
    fields, (zone, when) = times + dates, change
    cron = Cron(" ".join(text for text, _ in fields), zone)
    middle = int(datetime.fromisoformat(when).timestamp())
    start, end = middle - 4 * 3600, middle + 26 * 3600
    expected = list(watch_the_clock(fields, ZoneInfo(zone), start, end))

    for moment in [start, *expected[:30], *expected[-1:], *(middle + each for each in offsets)]:
        following = next((instant for instant in expected if instant > moment), end)
        assert min(cron.next_after(moment), end) == following
