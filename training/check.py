"""One verdict of the gate."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    sentence: str
    figures: dict[str, float] = field(default_factory=dict)


def verdict(name: str, passed: bool | np.bool_, sentence: str, **figures: float | np.number) -> Check:
    """A check made of plain values, fit for JSON."""
    return Check(name, bool(passed), sentence, {key: float(one) for key, one in figures.items() if np.isfinite(one)})


def figure(value: float | np.number) -> str:
    """
    >>> figure(1234.5), figure(47.835), figure(0.04321)
    ('1,234', '47.8', '0.0432')
    """
    return f"{value:,.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
