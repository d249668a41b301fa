from datetime import timedelta

import pandas as pd

from lastgood.examples import bike
from lastgood.steps.ingest import ingest


def feed(project):
    return pd.read_csv(project.root / "data" / "hour.csv")


def test_the_feed_follows_the_date_and_never_rewrites_its_past(project):
    bike.write(project.home)
    before, later = feed(project), bike.today() + timedelta(days=3)
    bike.follow(project.home, later)
    after = feed(project)

    assert after.dropna()["dteday"].max() == str(later - timedelta(days=1))
    assert sorted(set(after[after["cnt"].isna()]["dteday"])) == [str(later), str(later + timedelta(days=1))]
    known = before.dropna()
    pd.testing.assert_frame_equal(after.loc[known.index], known)


def test_a_year_of_the_feed_is_published_whole_across_both_clock_changes(project):
    bike.write(project.home)
    bike.follow(project.home, bike.today() + timedelta(days=200))
    assert ingest(project.ctx(now=f"{bike.today() + timedelta(days=200)}T12:00")).rows == len(feed(project))


def test_a_home_without_a_simulated_city_keeps_its_own_file(project):
    (project.root / "data" / "hour.csv").write_text("mine")
    bike.follow(project.home)
    assert (project.root / "data" / "hour.csv").read_text() == "mine"
