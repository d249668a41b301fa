import pytest

from lastgood.examples import roses
from lastgood.examples.bundle import copy_pipeline
from tests.support.deliveries import published, take


def test_the_simulated_roses_pass_every_check(project):
    roses.write(project.home)
    done = take(project, "roses")
    assert (done.rows, done.halts, done.warnings) == (930, [], [])
    assert published(project, "roses")["cultivar"].isna().sum() == 30


@pytest.mark.parametrize(
    ("spoil", "halts", "said"),
    [
        (lambda rows: rows.head(500), True, "500 rows"),
        (lambda rows: rows.replace("tea", "daisy"), True, "'daisy'"),
        (lambda rows: rows.assign(petal_length=45), True, "is over 30"),
        (lambda rows: rows.head(800), False, "800 rows"),
        (lambda rows: rows.replace("tea", "damask"), False, "0 rows where cultivar = 'tea'"),
        (lambda rows: rows.replace("April", "March"), False, "'March'"),
        (lambda rows: rows.assign(petal_length=9), False, "is over 8"),
    ],
)
def test_wide_limits_halt_and_narrow_ones_warn(project, spoil, halts, said):
    copy_pipeline(project.home, "roses")
    (project.root / "data/roses").mkdir()
    project.deliver(spoil(roses.roses(900)), "data/roses/a.csv")
    done = take(project, "roses")
    assert (done.rows == 0) == halts
    assert said in (done.halts if halts else done.warnings)[0]
