"""Timed rows that are delivered more than once: which delivery gives the label, and which the model's inputs.

A row that comes with its label may show the case after its outcome, so its inputs are those of the last delivery that
had no label. `source.changed_features` takes the first or the last delivery instead.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import merging
from lastgood.pipeline.file import Pipeline
from lastgood.store.packed import DAY, POSITION, ROLE, UNDONE
from lastgood_core.arrays import Mask


def as_they_stood(standing: pa.Table, overruled: pa.Table, layout: Layout) -> tuple[pa.Table, Mask]:
    """Each standing row put together from its deliveries, and which rows that has changed."""
    overruled = overruled.filter(overruled[POSITION].to_numpy() != UNDONE)
    if not len(overruled) or not layout.takes_labels:
        return standing, np.zeros(len(standing), bool)
    both = pa.concat_tables([standing, overruled])
    keys = pd.factorize(merging.groups(both, layout.key))[0]
    positions, labelled = both[POSITION].to_numpy(), np.asarray(both[layout.target].is_valid())
    merits = {"ignore": [-positions], "apply": [positions], None: [~labelled, positions]}[layout.changed_features]
    stands = np.arange(len(both)) < len(standing)
    newest = merging.winners(keys, positions, stands)[: len(standing)]
    known_then = merging.winners(keys, *merits, stands)[: len(standing)]
    columns = {name: standing[name] for name in standing.column_names}
    for name in {*merging.values_of(both), DAY} - {layout.target}:
        columns[name] = both[name].take(known_then if name in layout.inputs else newest)
    rows = pa.table(columns, standing.schema)
    return rows, merging.differ(rows, standing, merging.values_of(rows))


@dataclass
class FeatureChanges:
    """Counts by column the inputs that an ingest has changed in known rows, and the changes that it has left out."""

    layout: Layout
    last_position: int
    """Of the rows that earlier ingests brought."""
    applied: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)

    def note(self, old: pa.Table, new: pa.Table, overruled: pa.Table) -> None:
        if self.layout.target not in new.column_names:
            return
        came = np.asarray(overruled[ROLE].is_null()) & (overruled[POSITION].to_numpy() > self.last_position)
        came &= np.asarray(overruled[self.layout.target].is_valid())
        self.applied += self._differences(old, new)
        self.ignored += self._differences(overruled.filter(came), new)

    def warnings(self, pipeline: Pipeline) -> list[str]:
        readings = [
            (self.applied, "They were taken as corrections. If they were not known at the row's time", "ignore"),
            (self.ignored, "They came with a label, so the earlier values stand. If they are corrections", "apply"),
        ]
        return [
            f"{pipeline.name}: rows came again with other values of "
            f"{', '.join(f'{name} ({rows:,})' for name, rows in counts.most_common(5))}. "
            f"{reading}, set `source.changed_features: {setting}` in {pipeline.file}."
            for counts, reading, setting in readings
            if counts
        ]

    def _differences(self, rows: pa.Table, standing: pa.Table) -> Counter[str]:
        if not len(rows):
            return Counter()
        keys = merging.groups(pa.concat_tables([rows, standing]), self.layout.key)
        found = pd.Index(keys[len(rows) :]).get_indexer(pd.Index(keys[: len(rows)]))
        rows, standing = rows.filter(found >= 0), standing.take(found[found >= 0])
        return Counter({name: int(merging.differ(rows, standing, [name]).sum()) for name in sorted(self.layout.inputs)})
