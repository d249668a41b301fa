"""The steps as a DAG's task calls them: each resolves the alias or the version's number first."""

from lastgood import steps
from lastgood.steps import pipeline_state
from lastgood.store.versions.ledger import Ledger


def issue(ctx, day):
    job = steps.daily.job.DailyJob(ctx, origin=day)
    job.reissue()
    job.issue()
    return job.issued


def validate(ctx, day):
    return steps.daily.runs.run_of(ctx).validate(day)


def score(ctx, first, last, **options):
    periods = steps.daily.runs.run_of(ctx).periods(first, last)
    return steps.daily.score.score(ctx, steps.release.aliases.resolve_production(ctx), periods, **options)


def promote(ctx, version):
    return steps.train.gate.promote(ctx, steps.versions.lookup(ctx, version))


def standing(ctx):
    """The texts of the recorded notices and stuck messages that need a person."""
    state = pipeline_state.read(ctx, steps.release.alias_state.ServingState(Ledger(()), None), faults=None)
    return [need.text for need in state.needs if need.kind != "no_production"]
