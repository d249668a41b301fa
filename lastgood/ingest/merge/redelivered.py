"""Timed rows that are delivered more than once: which delivery gives the label, and which the model's inputs.

Other inputs may be a correction, or may show the case after its outcome. Unless `source.changed_features` says which,
the row's own label tells. If it came or changed too, the earlier inputs stand. If it was left out, which a later state
would not do, they are corrected. If it is as before, nothing tells, and the delivery halts.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import merging
from lastgood.store.packed import DAY, DELIVERY, HELD, LINE, POSITION, ROLE, UNDONE
from lastgood_core.arrays import Mask


def as_they_stood(standing: pa.Table, overruled: pa.Table, layout: Layout) -> tuple[pa.Table, Mask]:
    """Give each row to be published (`standing`) the features from before its outcome, out of its `overruled` versions,
    or as `source.changed_features` says. Return the rows and a mask of those that changed."""
    overruled = overruled.filter(overruled[POSITION].to_numpy() != UNDONE)
    if not len(overruled) or not layout.takes_labels:
        return standing, np.zeros(len(standing), bool)
    both = pa.concat_tables([standing, overruled])
    keys = pd.factorize(merging.groups(both, layout.key))[0]
    positions, labelled = both[POSITION].to_numpy(), np.asarray(both[layout.target].is_valid())
    merits = {
        "apply": [positions],
        "ignore": [-positions],
        None: [~labelled, np.where(labelled, -positions, positions)],
    }
    stands = np.arange(len(both)) < len(standing)
    rules = {"apply", *layout.inputs.values()}
    chosen = {rule: merging.winners(keys, *merits[rule], stands)[: len(standing)] for rule in rules}
    columns = {name: standing[name] for name in standing.column_names}
    for name in {*merging.values_of(both), DAY} - {layout.target}:
        columns[name] = both[name].take(chosen[layout.inputs.get(name, "apply")])
    rows = pa.table(columns, standing.schema)
    return rows, merging.differ(rows, standing, merging.values_of(rows))


def count_overwritten(published: pa.Table, overruled: pa.Table, layout: Layout) -> int:
    """Count the published rows that the source still holds, but only with other feature values than the published."""
    both = pa.concat_tables([published, overruled])
    is_held = np.asarray(both[HELD]) & np.asarray(both[ROLE].is_null())
    inputs = [name for name in layout.inputs if name in both.column_names]
    keys, contents = merging.groups(both, layout.key), merging.groups(both, [*layout.key, *inputs])
    is_overwritten = np.isin(keys, keys[is_held]) & ~np.isin(contents, contents[is_held])
    return int(is_overwritten[: len(published)].sum())


def changed_inputs(versions: pa.Table, layout: Layout, last_position: int) -> pd.DataFrame:
    """List the feature cells that staged rows change, where `source.changed_features` does not say what to do.

    `versions` has the stored and staged rows, of which those after `last_position` are new. The result has each cell's
    `column`, the row's delivery, `day` and `earlier_day`, and whether the change came `with_label`.
    """
    versions = versions.filter(np.asarray(versions[ROLE].is_null()) & (versions[POSITION].to_numpy() != UNDONE))
    keys, positions = merging.groups(versions, layout.key), versions[POSITION].to_numpy()
    is_new = np.asarray(versions[LINE].is_valid()) & (positions > last_position)
    order = np.lexsort((positions, keys))
    pairs = np.flatnonzero((np.diff(keys[order]) == 0) & is_new[order[1:]])
    now, before = versions.take(order[pairs + 1]), versions.take(order[pairs])
    relabelled = merging.differ(now, before, [str(layout.target)])
    with_label = relabelled & merging.has_target(now, layout)
    rows = pd.DataFrame({DELIVERY: now[DELIVERY], "day": now[DAY], "earlier_day": before[DAY]})
    found = []
    for name in (name for name, rule in layout.inputs.items() if rule is None):
        changed = merging.differ(now, before, [name])
        # A later delivery that repeats the new value must halt too, or it would bring it in.
        is_open = pd.Series(changed & ~relabelled).groupby(keys[order[pairs]]).cummax().to_numpy(bool)
        found.append(rows.assign(column=name, with_label=~is_open)[is_open | (changed & with_label)])
    return pd.concat(found)
