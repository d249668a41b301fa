"""A version that a release stored is explained from its own predictions."""

import pytest

import lastgood


@pytest.mark.slow
def test_what_a_release_issued_is_explained(released, subtests):
    for name in released.pipelines:
        with subtests.test(name=name):
            pipeline, last = lastgood.open_pipeline(name, released.root), released.export("forecasts", name)
            row, key = last.iloc[-1].fillna(""), released.ctx(name).settings.key
            if "series" in row:
                found = pipeline.explain(row["series"], row["time"])
            else:
                found = pipeline.explain(key="/".join(map(str, row[list(key)])) if key else len(last))
            assert found.value == pytest.approx(row[found.output])
            assert any(found.contributions.values()) and "unexplained" not in found.contributions, str(found)
