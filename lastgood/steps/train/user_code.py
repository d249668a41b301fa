"""Reads the user's Python files into the settings for a retrain. Nothing else in Lastgood reads those files."""

import tokenize
from dataclasses import replace
from pathlib import PurePosixPath

from lastgood.context import PipelineContext
from lastgood_core.settings import Settings
from lastgood_training import user_code
from lastgood_training.user_code import UserCodeError


def with_code(ctx: PipelineContext, settings: Settings) -> Settings:
    """The settings with the text of the files that they name, and of the user's files that those import.

    It runs none of them. A file that is missing or is not Python raises UserCodeError, an UnusableRowsError.
    """
    code: dict[str, str] = {}
    waiting = user_code.named_files(settings)
    while waiting:
        path = waiting.pop()
        if path not in code:
            code[path], imported = _read(ctx, path)
            waiting += [other for other in imported if (ctx.home.pipelines / other).is_file()]
    # Fits that come back from other processes refer to these modules.
    user_code.register(code)
    return _with_folders(ctx, replace(settings, code=dict(sorted(code.items()))))


def _read(ctx: PipelineContext, path: str) -> tuple[str, list[str]]:
    """The file's text, and the paths at which the modules that it imports would lie."""
    if PurePosixPath(path).is_absolute() or "." in path.removesuffix(".py"):
        raise UserCodeError(f"{path} must lie in pipelines/ or below it, with no dot in its path but that of `.py`.")
    try:
        with tokenize.open(ctx.home.pipelines / path) as file:
            text = file.read()
        return text, [other for _, paths in user_code.imports_of(path, text) for other in paths]
    except OSError as error:
        raise UserCodeError(f"{ctx.pipeline.file} needs pipelines/{path}: {error.strerror}.") from None
    except SyntaxError as error:
        raise UserCodeError(f"{path}, line {error.lineno or 1}: SyntaxError: {error.msg}.") from None
    except ValueError as error:
        raise UserCodeError(f"{path} cannot be read as Python: {error}. Save it as UTF-8.") from None


def _with_folders(ctx: PipelineContext, settings: Settings) -> Settings:
    """Resolve the folders among the recipe's params against the home, since tasks do not run in it."""
    if settings.members:
        located = {name: _with_folders(ctx, own).params for name, own in settings.by_member.items()}
        return replace(settings, members=tuple(replace(one, params=located[one.name]) for one in settings.members))
    given = {name: settings.params.get(name) for name in settings.recipe_spec.folder_params}
    paths = {name: ctx.home.root / path for name, path in given.items() if isinstance(path, str)}
    return replace(
        settings, params=settings.params | {name: str(path) for name, path in paths.items() if path.is_dir()}
    )
