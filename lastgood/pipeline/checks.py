"""The `checks` section: what a delivery must satisfy."""

from lastgood.pipeline.section import Section


class Check(Section):
    pass
