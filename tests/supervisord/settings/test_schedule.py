"""Times, and crontab's rules."""

import datetime
import zoneinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainmedic.supervisord.model.errors import UserError
from trainmedic.supervisord.settings import schedule


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 9 * * 0", "03-10 09:00 Sun"),
        ("0 9 * * 7", "03-10 09:00 Sun"),
        ("0 9 * * 1-5", "03-11 09:00 Mon"),
        ("0 9 20 * tue", "03-12 09:00 Tue"),
        ("30 2 * * *", "03-10 03:00 Sun"),  # the clocks skip 02:30
        ("@monthly", "04-01 00:00 Mon"),
    ],
)
def test_cron_means_what_crontab_means(cron, expected):
    zone = zoneinfo.ZoneInfo("America/New_York")
    found = schedule.next_run(cron, zone.key, datetime.datetime(2030, 3, 9, 12, tzinfo=zone).timestamp())
    assert datetime.datetime.fromtimestamp(found, zone).strftime("%m-%d %H:%M %a") == expected


@pytest.mark.parametrize(
    ("text", "hours"), [("13:00", 1), ("9:30", 21.5), ("tomorrow 13:00", 25), ("+90m", 1.5), ("2030-01-06T12:00", 24)]
)
def test_at(text, hours):
    now = datetime.datetime(2030, 1, 5, 12)
    assert schedule.parse_time(text, now) - now.astimezone() == datetime.timedelta(hours=hours)


@given(st.text("0123456789*/-,: +hdTLmon#@", max_size=24))
def test_any_time_or_schedule_is_taken_or_refused_in_words(text):
    now = datetime.datetime(2030, 1, 5)
    for parse in (
        lambda: schedule.parse_time(text, now).timestamp(),
        lambda: schedule.next_run(text, "+0800", now.timestamp()),
    ):
        try:
            found = parse()
        except UserError:
            continue
        assert found > now.timestamp() - 61
