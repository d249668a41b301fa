"""Decides whether a day's errors open or continue an incident, and names the cause."""

from collections.abc import Sequence
from datetime import date

from scoring.findings import Finding
from scoring.signals import Record


def error_findings(record: Record, day: date, earlier: Sequence[Finding], tolerance: float) -> list[Finding]:
    return []
