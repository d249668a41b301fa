import sqlalchemy as sa

from lastgood.examples import bookings
from tests.support.deliveries import published, take


def test_bookings_become_one_typed_table(project, either_store):
    bookings.write(project.home)
    done = take(project, "bookings")
    assert (done.rows, done.halts) == (125, [])
    assert "hour-05.csv, line 2: booking_id 'B0005-000', client_id 41" in done.warnings[0]
    table, sent = published(project, "bookings").set_index("booking_id"), bookings.bookings(0).set_index("booking_id")
    expected = sent["cost"] * sent["currency"].map({"GBP": 1, "EUR": 0.8})
    assert (table["cost_gbp"] - expected).abs().max() < 0.006
    assert table["booking_date"].between("2025-06-01", "2025-08-29").all()
    with project.ctx("bookings").store.read() as connection:
        types = {column["name"]: column["type"] for column in sa.inspect(connection).get_columns("data_bookings")}
    assert isinstance(types["booking_date"], sa.Date)
    assert not any("address" in name for name in types)
    bookings.write(project.home)
    assert take(project, "bookings").changed == 0


def test_an_unknown_currency_halts_and_a_late_client_is_filled_in(project):
    bookings.write(project.home)
    project.deliver(bookings.bookings(6).assign(currency="USD"), "data/bookings/hour-06.csv")
    assert "paid_in 'USD' is not one of GBP, EUR" in take(project, "bookings").halts[0]
    project.deliver(bookings.clients(41), "data/clients.csv")
    done = take(project, "bookings")
    assert (done.rows, done.changed, done.warnings) == (125, 1, [])
    assert published(project, "bookings")["client_name"].notna().all()
