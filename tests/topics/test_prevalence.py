"""Topics' shares by group and period, and the page that shows them."""

import re

import numpy as np
import pandas as pd
import pytest
from planted.texts import THEMES, documents

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.api.prevalence import prevalence
from pyro_nlp.data import Table
from pyro_nlp.data.groups import groups_of

SEEDS = {name: words[:2] for name, words in THEMES.items()}


@pytest.fixture(scope="module")
def run():
    return pyro_nlp.train("topics", documents(90), seeds=SEEDS, num_topics=3, epochs=2, quiet=True)


def grouped(cells, period=None, day_first=None):
    table = Table(pd.DataFrame({"When": cells}))
    return [x if x is None else str(x) for x in groups_of(table, "when", period, day_first)]


@pytest.mark.parametrize("size", [8, 40, 400])
@pytest.mark.parametrize("concentration", [0.02, 3])
def test_an_interval_covers_the_true_share_and_is_no_wider_than_for_whole_texts(
    size, concentration
):
    truth, groups = np.array([0.6, 0.3, 0.1]), np.arange(400 * size) // size
    shares = np.random.default_rng(0).dirichlet(concentration * truth, len(groups))
    found = prevalence(shares, np.ones(len(groups), bool), groups.tolist())
    covered = (found.low <= truth[found.topic]) & (truth[found.topic] <= found.high)
    assert 0.92 < covered.mean() < (0.98 if size > 8 else 1)
    assert (found.high - found.low).max() <= 1.96 / size**0.5


def test_shares_by_group_are_those_that_were_planted(run, caplog):
    frame = documents(120, seed=1)
    frame["region"] = np.where((frame.theme == "orchard") | (frame.index < 30), "North", "south")
    frame.loc[[0, 31, 32], "region"] = " north", "SOUTH", None
    frame.loc[len(frame)] = "nothing known", "none", "North"
    found = run.prevalence(frame, by="region")
    assert list(found) == ["region", "topic", "name", "share", "low", "high"]
    expected = [40 / 60, 10 / 60, 10 / 60, 0, 30 / 59, 29 / 59]
    assert found.share.tolist() == pytest.approx(expected, abs=0.01)
    assert found.region.tolist() == ["North"] * 3 + ["south"] * 3 and "1 rows" in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        ["2025-03-04", "2025-04-25T23:30:00-05:00"],
        ["04/03/2025", "25/04/2025 9:15"],
        ["3/4/25 4:05 PM", "4/25/25"],
        ["04.03.2025", "5.4.2025"],
        ["March 4th, 2025", "Fri, 25 Apr 2025 10:00:00 +0200"],
        ["4. März 2025", "25 de abril de 2025"],
        ["2025年3月4日", "2025/4/25"],
        ["04-Mar-25", "Fri Apr 25 10:00:00 +0000 2025"],
        ["Mar 2025", "2025-04"],
        [20250304, 20250425.0],
        ["Tue 04/03/2025 3pm", "25/04/2025 - 10h30 CET"],
        ["2025/3/4 下午3:00", "2025. 4. 25. 오후 3:00"],
        ["20250304T101010Z", "April 25, 2025 at 4:05 PM EST"],
        ["Mar-25", "04/2025"],
        ["2025-W10", "2025-W17"],
        pd.to_datetime(["2025-03-04 10:00", "2025-04-25 00:00"], utc=True),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_dates_are_read_as_people_write_them(cells):
    assert grouped(cells, "month") == ["2025-03", "2025-04"]
    assert grouped(cells)[0] in ("2025-03", "2025-03-03/2025-03-09")


def test_the_period_fits_the_span_and_other_values_are_groups():
    assert grouped(["2025-01-02", None, "2025-01-20"]) == ["2025-01-02", None, "2025-01-20"]
    assert grouped(["2021-01-02", "2025-05-20"]) == ["2021Q1", "2025Q2"]
    assert grouped(["1990-01-02", "2025-05-20"]) == ["1990", "2025"]
    assert grouped(["Q4 2024", "2025Q1"]) == ["2024Q4", "2025Q1"]
    assert grouped([1741083010, 1745575810], "month") == ["2025-03", "2025-04"]
    for cells in (
        ["1.2.10", "1.3.11"],
        ["2008-09", "2009-10"],
        ["May", "June"],
        ["2024", "2025"],
        ["Office 2019", "x"],
    ):
        assert grouped(cells) == cells
    assert grouped(["03/04/2025"], "none") == ["03/04/2025"]


def test_a_date_that_could_be_misread_is_refused():
    with pytest.raises(InputError, match="row 1: 03/04/2025 may have the day or the month first"):
        grouped(["01/01/2025", "03/04/2025"])
    assert grouped(["03/04/2025"], "month", day_first=True) == ["2025-04"]
    for odd in "04/25/2025", "soon":
        with pytest.raises(InputError, match=f"row 2: the when '{odd}' is not a date"):
            grouped(["25/04/2025", "26/04/2025", odd])


@pytest.mark.parametrize("mark", "/.-")
@pytest.mark.parametrize("step", ["D", "7D", "MS", "100D"])
def test_a_short_year_is_never_taken_for_the_day(mark, step):
    days = pd.date_range("2023-01-01", periods=40, freq=step)
    with pytest.raises(InputError, match=r"row 0: 23.01.01 may have the year first"):
        grouped(days.strftime(mark.join(["%y", "%m", "%d"])), "month")
    day_first = True if step == "MS" else None
    found = grouped(days.strftime(mark.join(["%d", "%m", "%y"])), "month", day_first)
    assert found == days.strftime("%Y-%m").tolist()


def test_the_commands_write_a_table_and_a_page_that_opens_with_the_topics(run, command, tmp_path):
    frame = documents(90, seed=1)
    frame["date"] = [f"{1 + n % 28}.{1 + n // 10}.2025" for n in range(90)]
    frame.to_csv("texts.csv", sep=";")
    run.save("r")
    command("name r orchard '=果物<b>'")
    command("prevalence r texts.csv --by date --output shares.csv")
    table = pd.read_csv("shares.csv", sep=";")
    assert table.date.unique().tolist() == [f"2025-0{month}" for month in range(1, 10)]
    assert table.share[:3].tolist() == pytest.approx([0.4, 0.3, 0.3], abs=0.01)
    assert table.name[0] == "'=果物<b>"
    for by in "date", "theme":
        command(f"inspect r texts.csv --by {by} --output page.html")
        page = (tmp_path / "page.html").read_text()
        order = re.findall("<h2>(.*?)</h2>", page)
        assert order[:5] == ["Topics", "Map", "Prevalence", "Predictions", "Summary"]
        assert "<title>3 topics in 90 texts</title>" in page and "果物<b>" not in page
        assert "=果物&lt;b&gt;</text>" in page and ("<polyline" in page) == (by == "date")
    with pytest.raises(InputError, match="no column 'dates'"):
        run.prevalence(frame, by="dates")
