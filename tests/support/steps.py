"""The steps as a DAG's task calls them: each resolves the alias or the version's number first."""

from lastgood.steps import forecast, gate, versions
from lastgood.steps import score as scoring
from lastgood.steps.aliases import resolve_production


def issue(site, day):
    return forecast.forecast(site, resolve_production(site), day)


def score(site, first, last, **options):
    return scoring.score(site, resolve_production(site), first, last, **options)


def promote(site, version):
    return gate.promote(site, versions.lookup(site, version))
