"""The modules that commands need and `--help` does not. Each is imported on first use, as `lazy.export`."""

# mypy: implicit-reexport
# ruff: noqa: F401

from typing import TYPE_CHECKING

from lastgood.deferred import module_importer

if TYPE_CHECKING:
    from lastgood import broken_files, context, export, protected_files, replay, status, validate
    from lastgood.airflow import dag_file
    from lastgood.alerts import announce, delivery
    from lastgood.console import report
    from lastgood.demo import run
    from lastgood.examples import bike
    from lastgood.init import propose, write
    from lastgood.outputs import relay
    from lastgood.pipeline import load, schema
    from lastgood.serve import access, server
    from lastgood.sources import s3
    from lastgood.stack import local
    from lastgood.team import airflow_checks, doctor, prune, prune_issues
else:
    __getattr__ = module_importer(
        "lastgood.airflow.dag_file",
        "lastgood.alerts.announce",
        "lastgood.alerts.delivery",
        "lastgood.broken_files",
        "lastgood.console.report",
        "lastgood.context",
        "lastgood.demo.run",
        "lastgood.examples.bike",
        "lastgood.export",
        "lastgood.init.propose",
        "lastgood.init.write",
        "lastgood.outputs.relay",
        "lastgood.pipeline.load",
        "lastgood.pipeline.schema",
        "lastgood.protected_files",
        "lastgood.replay",
        "lastgood.serve.access",
        "lastgood.serve.server",
        "lastgood.sources.s3",
        "lastgood.stack.local",
        "lastgood.status",
        "lastgood.team.airflow_checks",
        "lastgood.team.doctor",
        "lastgood.team.prune",
        "lastgood.team.prune_issues",
        "lastgood.validate",
    )
