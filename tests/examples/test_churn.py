from datetime import date

from lastgood.examples import churn
from tests.support.deliveries import published, take


def test_the_simulated_labels_come_30_days_late(project, monkeypatch):
    monkeypatch.setattr(churn, "HISTORY_DAYS", 35)
    churn.write(project.home, date(2024, 3, 1))
    done = take(project, "churn")
    assert (done.rows, done.halts, done.warnings) == (35 * 200, [], [])
    churn.deliver_day(project.home, date(2024, 3, 1))
    assert take(project, "churn").changed == 2 * 200
    assert project.ctx("churn").rows.last_target_day() == date(2024, 1, 31)
    assert 0.05 < (published(project, "churn")["churned"].dropna() == "yes").mean() < 0.3
