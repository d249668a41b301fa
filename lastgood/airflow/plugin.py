"""Puts the console into Airflow's navigation. Every Airflow process imports this, so it imports little."""

import os
from typing import Any
from urllib.parse import urlsplit

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import conf

from lastgood.airflow.annotations import RunLink, RunNotes, VersionLink
from lastgood.airflow.preload import preload_tasks

PREFIX = "/lastgood"
_ROOT = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


async def _console(scope: Any, receive: Any, send: Any) -> None:
    from lastgood.airflow.console import app

    await app({**scope, "airflow": scope["app"]}, receive, send)


class LastgoodPlugin(AirflowPlugin):
    name = "lastgood"
    listeners = [RunNotes()]
    operator_extra_links = [VersionLink(), RunLink()]
    fastapi_apps = [{"name": "Lastgood console", "app": _console, "url_prefix": PREFIX}]
    external_views = [
        {
            "name": "Lastgood",
            "href": f"{_ROOT}{PREFIX}/",
            "destination": "nav",
            "url_route": "lastgood",
            "nav_top_level": True,
        }
    ]

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        if os.environ.get("LASTGOOD_PRELOAD") == "true":
            preload_tasks()
