"""Predictions and metrics are only ever added to. The database itself enforces that here, with triggers."""

from tests.support.homes import rides
from tests.support.registry import sunday, train
from tests.support.steps import issue

TABLES = ("prediction_issues", "prediction_rows", "prediction_values", "prediction_columns", "scorings", "metrics")
REFUSE = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'append-only'; END $$"
ACTIONS = {"sqlite": "BEGIN SELECT RAISE(ABORT, 'append-only'); END", "postgres": "EXECUTE FUNCTION refuse()"}


def test_a_train_score_rescore_and_rollback_update_and_delete_nothing(bike, either_store):
    store = bike.ctx().store
    with store.write() as connection:
        if either_store == "postgres":
            connection.exec_driver_sql(REFUSE)
        for table in TABLES:
            for event in ("UPDATE", "DELETE"):
                trigger = f"CREATE TRIGGER no_{event}_{table} BEFORE {event} ON {table} {ACTIONS[either_store]}"
                connection.exec_driver_sql(trigger)

    day = sunday(3)
    train(bike, 1, 2)
    first = bike.json("score", "bike", "--date", day)["mae"]
    corrected = rides()
    corrected.loc[corrected["time"].dt.date == day, "cnt"] += 40
    bike.deliver(corrected)
    second = bike.json("score", "bike", "--date", day)["mae"]
    bike.json("rollback", "bike")
    assert issue(bike.ctx(now=f"{day} 12:00"), day).version == 1

    with store.read() as connection:
        kept = connection.exec_driver_sql("SELECT value FROM metrics WHERE name = 'mae' ORDER BY scoring").scalars()
        assert kept.all()[:2] == [first, second] != [first, first]
        issued = connection.exec_driver_sql(f"SELECT version FROM prediction_issues WHERE day = '{day}' ORDER BY id")
        assert issued.scalars().all() == [2, 1]
