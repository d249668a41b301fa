"""Keeps fits on disk, so that the gate can judge the same versions again after one of its checks has changed."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lastgood_core.settings import Settings
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key


def caching_in(folder: Path) -> Fitter:
    """Return a fitter that knows a fit by its rows and settings, whatever code made it."""

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        defaults = vars(Settings(""))
        chosen = {name: value for name, value in vars(settings).items() if value != defaults[name]}
        content = pd.util.hash_pandas_object(rows[sorted(settings.columns)], index=False).sum()
        file = folder / hashlib.sha256(f"{sorted(chosen.items())} {content}".encode()).hexdigest()
        if not file.exists():
            file.write_bytes(fit(rows, settings).to_bytes())
        fitted = ShardFit.from_bytes(file.read_bytes(), settings)
        # The gate recognises production's fit by its key, which changes with the source code.
        return replace(fitted, profile=fitted.profile.model_copy(update={"key": fit_key(rows, settings)}))

    return fitter
