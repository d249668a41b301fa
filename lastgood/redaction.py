"""Removes passwords, tokens and users' values from text that people or logs will see.

Secrets are removed where text leaves the program: error messages, the command line's output, Airflow's task logs,
notices and messages to channels. Exported data never passes through it.

A secret is recognised by its place, such as before the @ of a URL, or by its value. Values matter because a driver
that misreads a URL quotes pieces of the password as if they were a host or a port.
"""

import os
import re
from functools import lru_cache
from typing import Any, TextIO, cast
from urllib.parse import unquote

MASK = "***"
SHORTEST_SECRET = 6
SHORTEST_PIECE = 4

# pathlib leaves one slash of a URL's two.
_URL = re.compile(r"(?<![\w+])([A-Za-z][\w+]+)(://?)(\S+)")
# These name a place. In any other scheme, such as Apprise's slack://, the address itself is the token.
_PLACE_SCHEME = re.compile(r"(?i)(https?|s3a?|gs|s?ftp|file|sqlite|postgres(ql)?|mysql|mssql|redis|lastgood)(\+\w+)?")
_WEBHOOK = re.compile(r"(?i)(hooks\.[^/]+/|[^/]*webhook[^/]*/|[^/]+/api/webhooks/|hc-ping\.com/)[^'\"`]+")
_SETTING = re.compile(r"(?<![\w-])([\w-]+)=")
_SETTING_VALUE = re.compile(r"""'[^'\n]*'|"[^"\n]*"|[^&\s]+""")
_SECRET_SETTING = re.compile(r"(?i)passw(or)?d|secret|token|signature|credential|api[_-]?key|^(pwd|pass|sig)$")
_SECRET_VARIABLE = re.compile(r"(?i)(password|passwd|secret|token|(secret|api|fernet|secret_access)_key)$")
_SECRET_NAME = re.compile(r"(?i)(^|_)(passw(or)?d|pwd|pass|secret|token|credentials?|(api|access|private)_?key)($|_)")
_PASSWORD_IN_URL = re.compile(r"[\w+]+://[^:/]*:(.+)@", re.DOTALL)
_NAME_OR_CELL = re.compile(r"""(`[^`]*`)|(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_PUNCTUATION = ",.;'\"`)"

_remembered: set[str] = set()


def without_secrets(text: str) -> str:
    text = _without_secret_settings(_URL.sub(_without_login, text))
    known = _pattern_for(_passwords())
    return known.sub(MASK, text) if known else text


def without_values(text: str) -> str:
    """Mask the quoted data values in a message, for a file that people pass on. Names between backticks stay.

    >>> without_values("The day's `buyer` is 'Ann Lee' in every row.")
    "The day's `buyer` is *** in every row."
    """
    return _NAME_OR_CELL.sub(lambda found: found[1] or MASK, text)


def remember(text: str, *, whole: bool = False) -> None:
    """Mask a secret from now on: the password if `text` is a URL with one, or else, with `whole`, all of `text`.

    Secrets in environment variables are masked without this.
    """
    if found := _PASSWORD_IN_URL.match(text):
        _remembered.add(found[1])
    elif whole:
        _remembered.add(text)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or setting holds a secret, by its name or by the look of its value."""
    # A key with no digit is more likely a column, such as customer_id.
    is_key = name.lower().endswith("_key") and any(map(str.isdigit, value))
    is_named_so = (is_key or bool(_SECRET_NAME.search(name))) and len(value) >= SHORTEST_SECRET
    return is_named_so or _without_secret_settings(_URL.sub(_without_login, value)) != value


def known_secrets() -> list[str]:
    """The passwords and tokens, from the environment or registered since, that are masked wherever they appear."""
    return sorted(filter(_is_distinctive, _passwords()))


def redacted(stream: TextIO) -> TextIO:
    """The stream, with secrets masked in each write."""
    return cast(TextIO, _RedactedStream(stream))


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(without_secrets(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # Click would write to it directly.
            raise AttributeError(name)
        return getattr(self._stream, name)


def _without_login(url: re.Match[str]) -> str:
    scheme, slashes, rest = url.groups()
    if slashes == "://" and not _PLACE_SCHEME.fullmatch(scheme) and rest[0] not in _PUNCTUATION:
        return f"{scheme}://{MASK}{rest[len(rest.rstrip(_PUNCTUATION)) :]}"
    # A password may hold / and @, so it runs to the last @. Without a colon, an @ after a / is part of the path.
    login, at, place = rest.rpartition("@")
    if at and (":" in login.partition("/")[0] or "://" in login or (slashes == "://" and "/" not in login)):
        return f"{scheme}{slashes}{MASK}@{place}"
    if webhook := _WEBHOOK.match(rest):
        return f"{scheme}{slashes}{webhook[1]}{MASK}{rest[webhook.end() :]}"
    return url[0]


def _without_secret_settings(text: str) -> str:
    """Masks the value in `password=...` and its like, in a query string or a connection string."""
    kept, done = [], 0
    for setting in _SETTING.finditer(text):
        is_secret = setting.start() >= done and _SECRET_SETTING.search(setting[1])
        if is_secret and (value := _SETTING_VALUE.match(text, setting.end())):
            kept += [text[done : value.start()], MASK]
            done = value.end()
    return "".join([*kept, text[done:]])


def _passwords() -> frozenset[str]:
    found = set(_remembered)
    for name, value in os.environ.items():
        if in_url := _PASSWORD_IN_URL.match(value):
            found.add(in_url[1])
        elif _SECRET_VARIABLE.search(name):
            found.add(value)
    return frozenset(found | set(map(unquote, found)))


def _is_distinctive(password: str) -> bool:
    """Whether a password is unusual enough to mask everywhere. Masking `postgres` would garble text, and reveal it."""
    is_word = password.isalpha() and password.islower() and len(password) <= 12
    return len(password) >= SHORTEST_SECRET and not is_word


@lru_cache(maxsize=1)
def _pattern_for(passwords: frozenset[str]) -> re.Pattern[str] | None:
    whole = sorted(filter(_is_distinctive, passwords), key=len, reverse=True)
    patterns = [rf"(?<![^\W_]){re.escape(password)}(?![^\W_])" for password in whole]
    for password in passwords:
        # URL parsers cut a password at these characters, and lower the case of what they take for a host.
        pieces = re.split(r"[@/:?#\s]", password)
        for piece in sorted(filter(None, pieces), key=len, reverse=True) if len(pieces) > 1 else ():
            after = r"(?!\w)" if len(piece) >= SHORTEST_PIECE else r"(?=[@'\"])"
            patterns.append(rf"(?<!\w)(?i:{re.escape(piece)}){after}")
    return re.compile("|".join(patterns)) if patterns else None
