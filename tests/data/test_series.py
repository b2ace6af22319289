import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from accel.data import Codec, ReadOptions, read_series
from accel.errors import DataError


def table(dates):
    return "date,level\n" + "".join(f'"{date}",{n}.5\n' for n, date in enumerate(dates.split("|")))


@pytest.mark.parametrize(
    ("dates", "following"),
    [
        ("2023-11|2023-12|2024-01", "2024-02"),
        ("Nov 2023|Dec 2023|Jan 2024", "2024-02"),
        ("Nov-23|Dec-23|Jan-24", "2024-02"),
        ("11/2023|12/2023|01/2024", "2024-02"),
        ("2023-11-30|2023-12-31|2024-01-31", "2024-02-29"),
        ("2023-Q2|2023-Q3|2023-Q4", "2024-01"),
        ("2024-W01|2024-W02", "2024-01-15"),
        ("1700|1701|1702", "1703"),
        ("2024-01|2024-03|2024-02", "2024-04"),
        ("2024-01|2024-02|2024-04|2024-05", "2024-06"),
        ("2024-01-30|2024-02-29|2024-03-30", "2024-04-30"),
        ("2024-02-29|2024-03-29|2024-04-30|2024-05-31", "2024-06-28"),
        ("Nov-68|Dec-68|Jan-69", "1969-02"),
        ("Nov-99|Dec-99|Jan-00", "2000-02"),
        ("5114|5115|5116", "1914-01-03"),
        ("2024-10-27 02:00+02:00|2024-10-27 02:00+01:00", "2024-10-27 03:00+01:00"),
        ("2024-01-01 22:00Z|2024-01-01 22:30Z", "2024-01-01 23:00+00:00"),
        ("20240228|20240229|20240301", "2024-03-02"),
        ("12/01/2024|13/01/2024|14/01/2024", "2024-01-15"),
        ("1/12/24|1/13/24|1/14/24", "2024-01-15"),
        ("March 1, 2024|March 8, 2024|March 15, 2024", "2024-03-22"),
        ("2024-01-05|2024-01-08|2024-01-09|2024-01-10|2024-01-11|2024-01-12", "2024-01-15"),
        ("2024-01-01 22:00|2024-01-01 23:00", "2024-01-02 00:00"),
        ("2024-03-30T00:00+01:00|2024-03-31T00:00+01:00|2024-04-01T00:00+02:00", "2024-04-02"),
    ],
)
def test_dates_continue_by_the_calendar_and_are_no_input(saved, dates, following):
    series = read_series(saved(table(dates)))
    assert (series.names, series.future(1)) == (("level",), [following])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("2024-01|2024-02|2024-02"), "line 4.*repeats"),
        (table("2024-01|2024-02|2024-03|2027-05"), "line 5.*gap, with most steps missing"),
        (
            table("|".join(f"2024-01-01 0{t}" for t in ("1:00", "2:00", "3:00", "4:27", "5:00"))),
            "line 5.*uneven",
        ),
        (table("2024-01-01|2024-01-02|2024-02-31"), "line 4.*not a date"),
        (
            table("01/01/2024|01/02/2024|01/03/2024"),
            "line 3.*`day_first=True` or `day_first=False`",
        ),
        (table("13/01/2024|01/14/2024"), "line 3.*one way"),
        ("1.5\n2.5\n\n4.5\n", "line 3 is empty"),
    ],
)
def test_a_broken_series_is_refused_by_line(saved, text, message):
    with pytest.raises(DataError, match=message):
        read_series(saved(text))


def test_an_option_settles_day_and_month(saved):
    path = saved(table("01/01/2024|01/02/2024|01/03/2024"))
    assert read_series(path, ReadOptions(day_first=True)).future(1) == ["2024-04"]
    assert read_series(path, ReadOptions(day_first=False)).future(1) == ["2024-01-04"]


def test_ignored_dates_stay_ignored_for_the_model(saved):
    path = saved(table("2024-01|2024-02|2024-07"))
    codec = Codec.fit(read_series(path, ReadOptions(ignore=("date",))).dataset())
    assert read_series(path, codec=codec).future(2) == ["4", "5"]


def test_a_model_finds_its_columns_by_name(saved):
    codec = Codec.fit(read_series(saved("a,b\n1,5\n3,7\n"), ReadOptions(target=("a",))).dataset())
    series = read_series(saved("b,c,a\n8,0,2\n"), codec=codec)
    assert (series.values.tolist(), series.targets) == ([[2, 8]], (0,))
    with pytest.raises(DataError, match="line 2 after 1 row, and a window of 3"):
        series.require_window(3)


def test_sunspots_are_monthly(data_folder):
    series = read_series(data_folder / "series/monthly-sunspots.csv")
    assert (series.values.shape, series.future(2)) == ((2820, 1), ["1984-01", "1984-02"])


def test_flags_that_old_files_give_as_reasons_are_read_as_words(saved):
    path = saved(table("2024-01|2024-02|2024-07"))
    codec = Codec.fit(read_series(path, ReadOptions(ignore=("date",))).dataset())
    old = replace(codec, left_out={"date": "--ignore", "y": "--target", "z": "empty"})
    loaded = Codec.from_json(json.loads(json.dumps(old.to_json())))
    assert loaded.left_out == {"date": "ignored", "y": "unused target", "z": "empty"}
    assert read_series(path, codec=loaded).future(2) == ["4", "5"]


@pytest.mark.parametrize(
    ("name", "following", "gaps"),
    [
        ("newest-first", "2023-07-20", 0),
        ("holidays", "2024-01-01", 8),
        ("blank", "2022-10-30", 3),
        ("jitter", "2023-03-01 04:00:00", 0),
        ("clock", "2023-11-03 00:00", 0),
        ("date-and-time", "2023-03-11 00:00", 0),
        ("two-digit-years", "1980-01", 0),
        ("offsets", "2023-11-03 00:00+01:00", 0),
    ],
)
def test_real_files_get_one_row_for_each_step(name, following, gaps):
    series = read_series(Path(__file__).parent / f"cases/series/{name}.csv")
    assert (series.future(1), np.isnan(series.values).sum()) == ([following], gaps)
    assert len(series.names) == 1 and any("gaps" in note for note in series.notes) == bool(gaps)


@pytest.mark.parametrize(
    ("text", "following"),
    [
        ("year,month,y\n2023,11,1\n2023,12,4\n2024,1,2\n", "2024-02"),
        ("Month,Year,y\nNov,2023,1\nDecember,2023,4\nJAN,2024,2\n", "2024-02"),
        ("year,quarter,y\n2023,Q3,1\n2023,Q4,4\n2024,Q1,2\n", "2024-04"),
        ("year,month,day,hour,y\n2024,2,28,22,1\n2024,2,28,23,4\n", "2024-02-29 00:00"),
        (
            "date;time;y\n28.02.2024;11:30 PM;1,5\n29.02.2024;12:00 AM;4\n29.02.2024;12:30 AM;2\n",
            "2024-02-29 01:00",
        ),
        ("date,y\n2024-01-01,1\n2024-01-02,4\n2024-01-02,4\n2024-01-03,2\n", "2024-01-04"),
    ],
)
def test_a_date_may_come_in_parts_or_twice(saved, text, following):
    series = read_series(saved(text))
    assert (series.names, series.future(1)) == (("y",), [following])


def test_a_day_that_is_always_closed_is_no_gap():
    days = pd.bdate_range("2024-01-01", "2024-02-10", freq="C", weekmask="1111110")
    series = read_series(pd.DataFrame({"y": np.sin(range(len(days)))}, days))
    assert series.future(1) == ["2024-02-12"] and not series.notes


def test_ignoring_dates_that_fall_does_not_turn_a_series_round(saved):
    series = read_series(saved(table("2024-09|2024-02|2024-01")), ReadOptions(ignore="date"))
    assert series.values[:, 0].tolist() == [2.5, 1.5, 0.5]


def test_several_series_are_named_as_the_cause_and_kept_apart(saved):
    path = saved(
        "shop,date,y\n01,2024-01,1\n1,2024-01,7\n01,2024-02,2\n1,2024-02,9\n01,2024-03,4\n"
    )
    with pytest.raises(DataError, match="series='shop'"):
        read_series(path)
    series = read_series(path, ReadOptions(series="shop"))
    assert [series.select(label).values[:, 0].tolist() for label in ("01", "1")] == [
        [1, 2, 4],
        [7, 9],
    ]


def test_a_daily_heart_rate_is_not_taken_for_the_hour(saved):
    series = read_series(saved("date,HR\n2024-01-01,9\n2024-01-02,21\n2024-01-03,4\n"))
    assert (series.names, series.future(1)) == (("HR",), ["2024-01-04"])
