"""Divides the tests into the quick ones of `make test` and the slow ones that `make test-all` adds.

A test is slow if it has the marker `slow`, uses one of SLOW_FIXTURES, runs on Postgres, or is listed in SLOW.
So the quick ones need nothing that pip does not install.
"""

import os

import pytest

SLOW_FIXTURES = {"browser", "dags", "live", "postgres", "real_data"}
# Here and in QUICK, the starts of tests' ids under tests/.
SLOW = (
    # They start Airflow, MLflow's server or the team's stack.
    "dags/test_assets.py",
    "demo/test_demo.py::test_the_demo_tells",
    "demo/test_demo.py::test_the_other_examples",
    "registry/test_stock_mlflow.py::test_models_serve",
    "stack/test_start_and_stop.py",
    "team/test_compose.py",
    "team/test_existing_airflow.py",
    "team/test_stack.py",
    "team/test_upgrade.py",
    # They start many processes, or wait for time-outs.
    "cli/test_start_up.py",
    "ingest/test_checks.py::test_a_warning_is_told_wherever",
    "registry/test_outages.py::test_preloading",
    "registry/test_stock_mlflow.py::test_two_releases",
    "released/test_homes.py::test_loading_a_version",
    "serve/test_serve.py::test_moves_are_followed",
    "serve/test_serve.py::test_with_mlflow_down",
    "steps/test_crashes.py",
    "steps/test_rules_hold.py",
    # They work through many series or rows.
    "scoring/test_alarm.py::test_hundreds_of_healthy_series",
    "scoring/test_alarm.py::test_a_week_long_fault_in_one_series",
    "serve/test_given_rows.py::test_serve_agrees_with_the_daily_run",
    "training/test_table.py::test_the_gate_judges_a_large_table",
    # They train many versions.
    "console/test_views.py::test_a_challenger_with_a_higher_roc_auc",
    "outputs/test_outputs.py::test_challengers_replays_and_trials",
    "released/test_homes.py::test_a_copy_that_moves",
    "released/test_homes.py::test_the_loop_goes_on",
    "replay/test_run.py::test_a_replay_equals",
    "replay/test_run.py::test_cutting_the_file",
    "console/test_actions.py",
    "console/test_data_view.py",
    "console/test_state.py::test_a_rollback_offers",
    "console/test_views.py::test_every_link_leads",
    "examples/test_retail.py",
    "ingest/test_joins.py::test_the_holdout_and_replay",
    "replay/test_run.py::test_no_model_is_fitted_twice",
    "steps/test_approval.py",
    "steps/test_candidates.py",
    "steps/test_due_labels.py",
    "steps/test_edits.py",
    "steps/test_horizons.py",
    "steps/test_on_incident.py",
    "steps/test_shards.py",
    "steps/test_timed_rows.py",
    "team/test_prune.py",
    "team/test_prune_issues.py",
    "training/test_gate.py",
    "training/test_timed_gate.py",
    # They ingest many times.
    "ingest/test_events_simulated.py",
    "ingest/test_undo.py::test_redo_retraces",
    # They load other libraries' models, PyTorch's among them.
    "steps/test_own_code.py",
)
# In spite of their fixture: a retrain and a daily run under a real scheduler.
QUICK = ("dags/test_runs.py::test_shards_run_as_mapped_tasks", "dags/test_runs.py::test_a_typo_in_the_source_path")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`")
    config.addinivalue_line("markers", "upgrade: run by `make test-upgrade` alone")
    config.addinivalue_line("markers", "guides: run by `make test-all` alone")
    config.addinivalue_line("markers", "compat: run by `make test-compat` alone")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in filter(_is_slow, items):
        item.add_marker("slow")


def _is_slow(item):
    name = item.nodeid.removeprefix("tests/")
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    on_postgres = any(isinstance(value, str) and value in ("postgres", "postgresql") for value in parameters)
    is_slow = on_postgres or name.startswith(SLOW) or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
    return is_slow and not name.startswith(QUICK)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


def _fail_a_skip_in_ci(report):
    """CI installs all that the tests need, so a skip there would hide a fault of the set-up."""
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr[2]}"
    return report
