"""Issues a day's forecast, and looks at the features that went into it."""

from dataclasses import replace
from datetime import date

from lastgood.alerts.announce import announce
from lastgood.days import DAY
from lastgood.site import Site
from lastgood.steps import alias
from lastgood.steps.issue import Issued, issue
from lastgood.steps.score_context import read_window
from lastgood.store import incidents
from scoring.feature_faults import feature_findings
from scoring.window import HISTORY_DAYS


def forecast(site: Site, day: date, *, quiet: bool = False) -> Issued:
    """A fault in the features opens an incident now, a day before the errors would show it."""
    issued = issue(site, day)
    if issued.version is None or not site.pipeline.settings.features:
        return issued
    window = read_window(site, day, day)
    with alias.locked(site):
        stored = incidents.read_findings(site.store, site.name, day - HISTORY_DAYS * DAY)
        found = feature_findings(window, [day], [finding for finding in stored if finding.day < day])
        if found or any(finding.day == day and finding.watch == "features" for finding in stored):
            with site.store.write() as connection:
                incidents.replace_findings(connection, site.name, [day], ["features"], found)
            announce(site, [day], quiet=quiet)
    return replace(issued, note=" ".join([issued.note, *(finding.evidence for finding in found)]).strip())
