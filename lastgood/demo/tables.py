"""The two examples whose stories are about deliveries: hotel bookings, and roses."""

from lastgood.demo.stage import Stage
from lastgood.examples import bookings
from lastgood.examples.bundle import deliver


def tell_bookings(stage: Stage) -> None:
    stage.heading("Bookings are joined to clients and hotels, checked, and published as the table data_bookings")
    _ingest(stage, "first ingest")
    _ingest(stage, "rerun")

    stage.heading("A delivery in an unknown currency is held back until it is corrected")
    path, rows = "data/bookings/late.csv", bookings.bookings(bookings.HOURS, count=2)
    deliver(stage.home, path, rows.assign(currency="XTS"))
    _ingest(stage, "bad delivery")
    rows.to_csv(stage.home.root / path, index=False)
    _ingest(stage, "corrected")


def tell_roses(stage: Stage) -> None:
    stage.heading("Publishing rows sets off a retrain, and production names the roses that have no cultivar")
    ingest = stage.finish(stage.first_run("ingest"))
    stage.line("ingest", f"{ingest.result('publish')['rows']} rows passed the checks, and an asset event says so.")
    retrain = stage.finish(stage.first_run("train"))
    trained, fate = retrain.result("train"), "promoted" if retrain.ran("promote") else "not promoted"
    stage.line("train", f"version {trained['version']}, holdout weighted F1 {trained['holdout_f1']:.3f}, {fate}.")
    labelled = stage.finish(stage.start("score")).result("score")
    stage.line("score", f"version {labelled['version']} gave {labelled['rows']} roses a class and probabilities.")


def _ingest(stage: Stage, label: str) -> None:
    finished = stage.finish(stage.start("ingest"), may_fail_in="halted")
    published = finished.result("publish")
    event = "an asset event" if finished.ran("announce") else "no asset event"
    stage.line(label, f"{published['changed']} rows changed, {published['rows']} in the table, {event}.")
    for warning in (*published["warnings"], *finished.result("warning_checks")):
        stage.line("", f"WARNING. {warning}")
    for halt in published["halts"]:
        stage.line("", f"HALTED. {halt}")
