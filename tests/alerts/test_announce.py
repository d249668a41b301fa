from tests.support.homes import rides
from tests.support.scored import march, recorded, scaled, score, trained, without


def test_an_incident_is_announced_once_and_closes_with_a_message(bike, webhook, mailbox, either_store):
    trained(bike, scaled(rides(), 0.3, 4, 6), notify=[webhook.url, mailbox.url])
    statuses = [score(bike, day)["status"] for day in (3, 4, 4, 5, 6, 7, 8, 8, 4)]
    assert [status == "incident" for status in statuses] == [0, 1, 1, 1, 1, 0, 0, 0, 1]
    titles = ["bike: incident since 2024-03-04, level shift", "bike: incident of 2024-03-04 closed, level shift"]
    assert webhook.titles == [mail["Subject"] for mail in mailbox.mails] == titles
    assert "below the forecast" in webhook.messages[0]["message"]
    assert "/#/models/bike/versions/1" in webhook.messages[0]["message"]


def test_a_range_sends_nothing_and_the_next_live_day_announces_what_is_still_open(bike, webhook):
    trained(bike, scaled(scaled(rides(), 3, 2), 0.3, 10, 12), notify=[webhook.url])
    score(bike, 1, 11)
    assert (len(recorded(bike)), webhook.messages) == (2, [])
    score(bike, 12)
    assert webhook.titles == ["bike: incident since 2024-03-10, level shift"]


def test_a_day_over_a_week_behind_is_recorded_and_sends_nothing(bike, webhook):
    trained(bike, scaled(rides(), 3, 4), notify=[webhook.url])
    score(bike, 12)
    assert score(bike, 4)["status"] == "incident"
    assert (len(recorded(bike)), webhook.messages) == (1, [])


def test_warnings_reach_only_the_channels_that_ask(bike, webhook, mailbox):
    trained(bike, factor=0.1, notify=[{"url": webhook.url, "warnings": True}, mailbox.url])
    assert [score(bike, 4)["status"] for _ in range(2)] == ["warning"] * 2
    assert (webhook.titles, mailbox.mails) == (["bike: warning for 2024-03-04"], [])


def test_missing_days_are_one_incident_and_the_heartbeat_goes_on(bike, webhook):
    frame = without(without(rides(), 4), 5, range(10))
    trained(bike, frame, notify=[webhook.url], heartbeat=f"http://{webhook.address}/beat")
    for day in (4, 5, 6):
        score(bike, day)
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]
    assert webhook.visits == ["/beat"] * 3


def test_with_no_channel_status_shows_the_incident_until_it_is_acknowledged(bike):
    def shown():
        return [line for line in bike.json("status", "bike")["needs_a_person"] if line.startswith("Incident")]

    trained(bike, scaled(rides(), 3, 4, 5))
    score(bike, 4)
    assert len(shown()) == 1
    assert len(bike.json("ack", "bike", "--reason", "a festival")["incidents"]) == 1
    score(bike, 5)
    [incident] = recorded(bike)
    assert (shown(), incident.acknowledged_reason, incident.last_day) == ([], "a festival", march(5))
