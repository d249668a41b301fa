"""The console's web app on a test home, under a path prefix, for a visitor with the rights that a test gives."""

import json
import re
from dataclasses import dataclass, field
from html import unescape

from fastapi import FastAPI
from fastapi.testclient import TestClient

from lastgood.console.app import create_app
from lastgood.console.visit import visitor

ROOT = "/airflow/lastgood"
SAME_ORIGIN = {"Sec-Fetch-Site": "same-origin"}
CUT_OFF = (
    "[...document.querySelectorAll('td, canvas')].filter(one => one.getBoundingClientRect().right > innerWidth).length"
)


@dataclass
class Person:
    name: str = "ada"
    reads: str = ".*"
    edits: str = ".*"
    paused: set = field(default_factory=set)
    runs: dict = field(default_factory=dict)
    """By id, the state of each run that was started."""
    closed_forms: list = field(default_factory=list)

    def may_read(self, dag_id):
        return bool(re.fullmatch(self.reads, dag_id))

    def may_edit(self, dag_id):
        return bool(re.fullmatch(self.edits, dag_id))

    def paused_dags(self):
        return self.paused

    def trigger(self, dag_id, note):
        self.runs[run_id := f"manual__2024-03-01T00:00:{len(self.runs):02}+00:00"] = "queued"
        return run_id

    def newest_run(self, dag_id):
        return max(self.runs, default=None)

    def run_state(self, dag_id, run_id):
        return self.runs.get(run_id)

    def close_forms(self, dag_id):
        self.closed_forms.append(dag_id)


@dataclass
class Page:
    status: int
    html: str
    redirected_to: str = ""

    def part(self, id):
        return re.search(rf'<(\w+)[^>]* id="{id}".*?</\1>', self.html, re.DOTALL)[0]

    def text(self, id=None):
        return " ".join(unescape(re.sub(r"<[^>]*>", "", self.part(id) if id else self.html)).split())

    def chart(self, id=None):
        """The first chart, with its lines by label."""
        chart = json.loads(re.search("data-chart='(.*?)'", self.part(id) if id else self.html)[1])
        return chart | {line["label"]: line["values"] for line in chart["lines"]}

    @property
    def digest(self):
        return re.search(r'name="digest" value="(\w+)"', self.html)[1]


class Console:
    def __init__(self, project, monkeypatch, **rights):
        monkeypatch.setenv("LASTGOOD_HOME", str(project.root))
        self.app, server = create_app(), FastAPI()
        self.person = Person(**rights)
        self.app.dependency_overrides[visitor] = lambda: self.person
        server.mount(ROOT, self.app)
        self.client = TestClient(server)

    def get(self, path, status=200, **query):
        response = self.client.get(f"{ROOT}/{path}", params=query or None)
        page = Page(response.status_code, response.text)
        assert page.status == status, page.text()
        return page

    def post(self, path, headers=SAME_ORIGIN, **form):
        response = self.client.post(f"{ROOT}/{path}", data=form, headers=headers)
        target = response.history[-1].headers["location"].removeprefix(f"{ROOT}/") if response.history else ""
        return Page(response.status_code, response.text, target)

    def act(self, action, reason="because"):
        """Read the confirmation, and confirm. Gives what each of the two pages said."""
        form = self.get(f"bike/actions/{action}")
        done = self.post(f"bike/actions/{action}", reason=reason, digest=form.digest)
        assert (done.status, bool(done.redirected_to)) == (200, True), done.text()
        return form.text("changes"), done.text("outcome")
