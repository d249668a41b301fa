"""Scoring for a table without a time: production predicts every row that has no target."""

from dataclasses import dataclass

from lastgood.site import Site
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.serving import no_production, serving
from lastgood.store import predictions


@dataclass(frozen=True)
class Labelled:
    version: int | None
    """None when there is no production version; `note` then says what to run."""
    rows: int
    note: str = ""


def label(site: Site) -> Labelled:
    from training.predict import predict

    with serving(site) as current:
        if current is None:
            return Labelled(None, 0, no_production(site))
        settings = current.loaded.model.description.settings
        rows = site.rows.read(columns=settings.columns)
        with naming_unusable_rows(site):
            outputs = predict(current.loaded.model, rows)
        inputs = rows.loc[outputs.index].drop(columns=settings.target, errors="ignore")
        predictions.replace(site.store, site.name, current.loaded.version, inputs, outputs, site.now())
    return Labelled(current.loaded.version, len(outputs), current.note)
