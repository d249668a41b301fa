"""Who may reach the server: anyone on this machine or, once there is a token, only those who send it."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Mapping

from lastgood.errors import LastgoodError, UsageError

TOKEN_VARIABLE = "LASTGOOD_SERVE_TOKEN"
SHORTEST_TOKEN = 16


class RequestError(LastgoodError):
    """A request that is answered with this HTTP status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def listen(host: str, port: int, token: str) -> socket.socket:
    if not is_loopback(host) and len(token) < SHORTEST_TOKEN:
        raise UsageError(
            f"Other machines could reach {host}, so it needs a token. Set {TOKEN_VARIABLE} to a secret of at least "
            f"{SHORTEST_TOKEN} characters, such as the output of `openssl rand -hex 16`."
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "it is not an address of this machine"
        raise LastgoodError(f"Cannot listen on {host}, port {port}: {reason}. Check --host and --port.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(headers: Mapping[str, str], token: str) -> RequestError | None:
    """The error to refuse a request with, or None. It needs the bearer token or, with none set, a loopback Host."""
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), token.encode()):
            return None
        return RequestError(401, f"Send the value of {TOKEN_VARIABLE} as a bearer token in the Authorization header.")
    # A page in the user's browser can reach loopback too: across origins, or by DNS rebinding.
    host = headers.get("host", "localhost")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if is_loopback(name) and headers.get("origin", f"http://{host}") == f"http://{host}":
        return None
    return RequestError(403, f"Without {TOKEN_VARIABLE}, this server answers only to its own loopback address.")
