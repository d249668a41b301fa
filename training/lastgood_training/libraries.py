"""The installed distributions behind imported modules, for a version's requirements and for messages."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version

# Common modules that are installed under another name. Any other is found by a scan of all that is installed.
_DISTRIBUTIONS = {
    "chronos": ("chronos-forecasting",),
    "dateutil": ("python-dateutil",),
    "sklearn": ("scikit-learn",),
    "xgboost": ("xgboost", "xgboost-cpu"),
    "yaml": ("pyyaml",),
}


def installed_version(distribution: str) -> str | None:
    """The distribution's installed version, or None. A label such as `+cpu` is dropped, as no index has it."""
    try:
        return version(distribution).partition("+")[0]
    except PackageNotFoundError:
        return None


def distributions_of(modules: Iterable[str]) -> list[str]:
    """The names of the installed distributions that provide these modules. A module with none is left out."""
    return sorted({name for module in modules for name in _providers(module.partition(".")[0])})


@cache
def _providers(module: str) -> list[str]:
    named = [name for name in _DISTRIBUTIONS.get(module, (module,)) if installed_version(name)]
    return named or list(packages_distributions().get(module, []))


def install_hint(module: str) -> str:
    top = module.partition(".")[0]
    return f"Install it wherever Lastgood runs: pip install {_DISTRIBUTIONS.get(top, (top,))[0]}"
