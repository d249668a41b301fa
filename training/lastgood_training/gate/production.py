"""The candidate against production: on rows that neither has seen, and on the periods that both holdouts share."""

import pandas as pd

from lastgood_training.arrays import Floats, figure
from lastgood_training.calendar import day_number
from lastgood_training.dataset import is_text
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.gate.comparison import Comparison, NotCompared, continues, shared_leads
from lastgood_training.gate.significance import fit_noise, is_worse, loss_margin, overlap, paired_losses
from lastgood_training.grid import days_of, first_days, periods_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import METRICS, difference
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import TIME, Exclusion, Settings

_MARGIN = 0.05
# Two fits of one classifier differ by about this share of the metric, however many rows they are compared on.
_LEAST_GAIN = 0.02
_LIMIT_MARGIN = 0.1
_FEWEST_SHARED = {"day": 7, "week": 5, "month": 4, "quarter": 3}


def why_incomparable(given: GateInput) -> str | None:
    assert given.production is not None
    candidate, production, rows = given.metadata, given.production.metadata, given.rows
    ours, theirs = candidate.settings, production.settings
    if _quantity(candidate) != _quantity(production):
        return "which predicts something else"
    if not shared_leads(ours, theirs):
        return "which forecasts at none of its leads"
    newest = rows[days_of(rows, ours) == day_number(candidate.last_day)] if candidate.last_day else rows
    gone = [name for name in theirs.key if name not in rows]
    for feature in production.parts[0].features:
        column = (rows if feature.optional else newest).get(feature.name)
        retyped = column is not None and is_text(column) != (feature.categories is not None)
        if column is None or retyped or (feature.name not in ours.features and column.isna().all()):
            gone.append(feature.name)
    return f"whose columns are gone: {', '.join(gone)}" if gone else None


def _quantity(metadata: ModelMetadata) -> tuple[object, ...]:
    settings = metadata.settings
    return settings.problem, settings.predicts, metadata.step_minutes, settings.period, settings.anchor


def no_worse(given: GateInput) -> CheckResult | None:
    comparison = given.comparison
    if isinstance(comparison, NotCompared):
        return result("production", True, comparison.sentence)
    return judge_comparison(comparison, given.metadata.settings) if comparison else None


def judge_comparison(comparison: Comparison, settings: Settings) -> CheckResult:
    """The `production` check, on the pipeline's metric."""
    ours, theirs, name = comparison.ours, comparison.theirs, settings.metric_name
    metric = METRICS[name]
    value, rival = metric.compute(ours), metric.compute(theirs)
    if settings.task == "classification":
        beyond_margin = metric.higher_is_better or value > (1 + _MARGIN) * rival
        change = difference(ours, theirs, settings)
        worse = beyond_margin and change.clearly_worse
        better = change.clearly_better and abs(change.value) > _LEAST_GAIN * rival
        count, unit, both = len(ours), "row", f"{value:.3f} against {rival:.3f}"
    else:
        errors, rival_errors = paired_losses(ours, theirs, name, settings)
        margin = _MARGIN if settings.period == "day" else max(_MARGIN, fit_noise(ours["row"].nunique(), settings) / 2)
        worse = is_worse(errors, rival_errors, loss_margin(margin, name), overlap(settings))
        better = is_worse(rival_errors, errors, loss_margin(margin, name), overlap(settings))
        count, unit = len(errors), settings.period if TIME in ours else "row"
        both = f"{figure(value)} against {figure(rival)}"
    sentence = f"It is {_standing(worse, better)}: {metric.label} {both} on the {count} {unit}s {comparison.which}."
    return result("production", not worse, sentence, **{name: value, f"production_{name}": rival}, compared=count)


def _standing(worse: bool, better: bool) -> str:
    if worse or better:
        return f"{'worse' if worse else 'better'} than production"
    return "no worse than production, within noise"


def keeps_limit(given: GateInput) -> CheckResult | None:
    """More error on the periods that both holdouts share means a worse model, and a looser alert limit."""
    if given.production is None:
        return None
    shared = shared_holdout_errors(given)
    if shared is None:
        return result("limit", True, "Its holdout and production's are too unlike to be set side by side.")
    (errors, rival_errors), settings = shared, given.metadata.settings
    worse = has_more_error(given, errors, rival_errors)
    # If the served fit is production's with newer rows, only chance sets the two holdout fits apart.
    by_chance = worse and recipe_of(settings).refits and continues(settings, given.production.metadata, given.table)
    verb = "has production's settings and rows, so chance alone moves" if by_chance else "would loosen"
    sentence = (
        f"It {verb if worse else 'does not loosen'} the alert limit: on the {len(errors)} {settings.period}s that both "
        f"holdouts share, its MAE is {figure(errors.mean())} and production's was {figure(rival_errors.mean())}."
    )
    figures = {"mae": errors.mean(), "production_mae": rival_errors.mean(), "days": len(errors)}
    return result("limit", by_chance or not worse, sentence, **figures)


def has_more_error(given: GateInput, errors: Floats, rival_errors: Floats) -> bool:
    """Whether the first of `shared_holdout_errors` is clearly the higher."""
    settings, holdout = given.metadata.settings, given.candidate.holdout
    rows = len(errors) * len(holdout.drop_duplicates([TIME, "series"])) / len(given.metadata.holdout_by_day())
    return is_worse(errors, rival_errors, max(_LIMIT_MARGIN, fit_noise(rows, settings)), overlap(settings))


def shared_holdout_errors(given: GateInput) -> tuple[Floats, Floats] | None:
    """Each holdout's MAE by period, on the periods and leads that both have. None if they are too unlike."""
    assert given.production is not None
    candidate, production = given.metadata, given.production.metadata
    if _quantity(candidate) != _quantity(production) or not shared_leads(candidate.settings, production.settings):
        return None
    ours, theirs = _at_shared_leads(given, production), production.holdout_by_day()
    shared = ours.index.intersection(theirs.index)
    if len(shared) < _FEWEST_SHARED[candidate.settings.period] or not theirs.loc[shared, "level"].any():
        return None
    # A longer holdout has a staler fit, which is worse for that reason alone.
    if candidate.holdout_by_day().index[0] < theirs.index[0]:
        return None
    ours, theirs = ours.loc[shared], theirs.loc[shared]
    # Other series have errors of another size. Targets restated in another unit get no such allowance.
    scale = (ours["level"] / theirs["level"]).median() if _series_mix(candidate) != _series_mix(production) else 1.0
    return ours["mae"].to_numpy(), theirs["mae"].to_numpy() * scale * _lead_factor(production, candidate.settings)


def _at_shared_leads(given: GateInput, production: ModelMetadata) -> pd.DataFrame:
    settings, holdout = given.metadata.settings, given.candidate.holdout
    leads = shared_leads(settings, production.settings)
    if len(leads) == settings.horizon:
        return given.metadata.holdout_by_day()
    holdout = holdout[holdout["lead"].isin(leads)]
    sizes = pd.DataFrame({"mae": holdout["prediction"] - holdout["actual"], "level": holdout["actual"]}).abs()
    return sizes.groupby(first_days(periods_of(holdout, settings), settings.calendar)).mean()


def _lead_factor(production: ModelMetadata, settings: Settings) -> float:
    """Production's MAE at the shared leads, as a share of its MAE over its whole horizon."""
    leads, by_lead = shared_leads(production.settings, settings), production.lead_mae[: production.settings.horizon]
    return sum(by_lead[lead - 1] for lead in leads) / len(leads) / (sum(by_lead) / len(by_lead)) if any(by_lead) else 1


def _series_mix(metadata: ModelMetadata) -> tuple[set[str], list[Exclusion]]:
    return metadata.live_series, [outage for outage in metadata.settings.exclude if outage.series]
