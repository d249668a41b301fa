import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version

import pytest
import requests
from packaging.version import Version

from lastgood.alerts import delivery, notices
from lastgood.alerts.channels import Channel
from lastgood.context import Caller
from lastgood.steps.daily import health
from lastgood.store.monitoring.messages import Message
from tests.support.databases import free_port
from tests.support.homes import RIDES_SOURCE
from tests.support.steps import standing


def first_lines(webhook):
    """Links follow them."""
    return [message["message"].splitlines()[0] for message in webhook.messages]


def site_with(project, **alerts):
    project.pipeline(source=RIDES_SOURCE, alerts=alerts)
    return project.ctx()


def test_a_notice_is_told_once_while_it_stands_and_again_after_it_ended(project, webhook, either_store):
    ctx = site_with(project, notify=[webhook.url])
    with delivery.delivering(ctx):
        for _ in range(2):
            notices.tell(ctx, "halt", "a", "First.")
        notices.tell(ctx, "halt", "b", "Second.")
        notices.clear(ctx, "halt", keep=["b"])
        assert standing(ctx) == ["Second."]
        notices.tell(ctx, "halt", "a", "First again.")
        assert webhook.messages == []
    assert first_lines(webhook) == ["First.", "Second.", "First again."]


def test_eight_workers_that_find_the_same_thing_send_one_message(project, webhook, either_store):
    def work(ctx):
        with delivery.delivering(ctx):
            notices.tell(ctx, "registry", "unreachable", "MLflow is down.")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [site_with(project, notify=[webhook.url]) for _ in range(8)]))
    assert len(webhook.messages) == 1


def test_a_channel_that_is_down_loses_nothing_and_the_others_hear_once(project, webhook, mailbox, either_store):
    ctx = site_with(project, notify=[webhook.url, mailbox.url])
    webhook.status = 503
    for key in "ab":
        with delivery.delivering(ctx):
            notices.tell(ctx, "halt", key, key)
    assert "2 messages wait for channel 1" in standing(ctx)[-1]
    assert project.run("notify", "bike").code == 1
    webhook.status = 200
    assert project.run("notify", "bike").code == 0
    assert first_lines(webhook) == ["a", "b"]
    assert [mail["Subject"] for mail in mailbox.mails] == ["bike: ingest halted"] * 2
    assert standing(ctx) == ["a", "b"]


def test_messages_go_out_after_an_error_and_link_to_the_run(project, webhook):
    ctx = replace(site_with(project, notify=webhook.url), caller=Caller("bike_score", "http://127.0.0.1:8080/run"))
    with pytest.raises(ZeroDivisionError), delivery.delivering(ctx):
        notices.tell(ctx, "run_failed", "1", "It failed.")
        raise ZeroDivisionError
    assert "Airflow run: http://127.0.0.1:8080/run" in webhook.messages[0]["message"]


def test_an_unset_variable_keeps_the_message_until_it_is_set(project, webhook, monkeypatch):
    ctx = site_with(project, notify=["${HOOK_URL}"])
    with delivery.delivering(ctx):
        notices.tell(ctx, "halt", "a", "Halted.")
    assert "${HOOK_URL}, which is not set" in standing(ctx)[-1]
    monkeypatch.setenv("HOOK_URL", webhook.url)
    delivery.deliver(ctx)
    assert len(webhook.messages) == 1


def test_a_first_channel_hears_only_of_what_still_stands(project, webhook):
    ctx = site_with(project)
    for key in ("over", "stands"):
        notices.tell(ctx, "halt", key, key)
    notices.clear(ctx, "halt", keep=["stands"])
    delivery.deliver(site_with(project, notify=[webhook.url]))
    assert first_lines(webhook) == ["stands"]


def test_urls_reach_no_log_output_or_table(project, webhook, caplog):
    closed = f"127.0.0.1:{free_port()}"
    urls = [webhook.url, f"json://me:s3cr3t@{closed}/s3cr3t", "nonsense://s3cr3t", "s3cr3t"]
    ctx = site_with(project, notify=urls, heartbeat=f"http://{closed}/s3cr3t")
    webhook.status = 500
    with caplog.at_level(logging.INFO), delivery.delivering(ctx):
        notices.tell(ctx, "halt", "a", "Halted.")
        health.heartbeat(ctx)
    test = project.run("notify", "bike", "--test")
    assert (test.code, len(standing(ctx))) == (1, 5)
    tables = "".join(sqlite3.connect(project.home.state / "store.db").iterdump())
    assert "s3cr3t" not in caplog.text + test.text + tables + "".join(standing(ctx))


def test_a_test_message_reaches_every_channel(project, webhook, mailbox):
    assert "alerts.notify" in (site_with(project) and project.run("notify", "bike", "--test").text)
    site_with(project, notify=[webhook.url, {"url": mailbox.url, "warnings": True}])
    assert [channel["sent"] for channel in project.json("notify", "bike", "--test")["channels"]] == [True, True]
    assert webhook.titles == [mailbox.mails[0]["Subject"]] == ["bike: test message"]


def test_markup_in_a_name_stays_text_in_a_mail(mailbox):
    assert Channel("", mailbox.url, False).send("bike", Message("t", "notice", "title", "<img src=x>")) is None
    body = mailbox.mails[0].get_body()
    assert "img src" in body.get_content().replace("&nbsp;", " ")
    assert body.get_content_type() == "text/plain" or "<img" not in body.get_content()


@pytest.fixture
def hosted_service(webhook, monkeypatch):
    """Apprise has Slack's and PagerDuty's addresses built in, so its posts are turned to the receiver."""
    send = requests.Session.send

    def to_the_receiver(session, request, **options):
        request.url = f"http://{webhook.address}/"
        return send(session, request, **{**options, "proxies": {}})

    monkeypatch.setattr(requests.Session, "send", to_the_receiver)
    return webhook


def test_a_name_cannot_ping_a_slack_channel(hosted_service):
    Channel("", "slack://T0/B0/abc", False).send("bike", Message("t", "notice", "title", "for <!channel>"))
    assert "channel" in str(hosted_service.messages[0])
    assert "<!channel" not in str(hosted_service.messages[0])


def test_a_closing_resolves_the_pagerduty_page_that_its_incident_raised(hosted_service):
    for level in ("incident", "closed"):
        Channel("", "pagerduty://abc@def", False).send("bike", Message("incident:1", level, level, "text"))
    if Version(version("apprise")) < Version("2"):
        assert [message["event_action"] for message in hosted_service.messages] == ["trigger"]
        return
    opened, closed = hosted_service.messages
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]
