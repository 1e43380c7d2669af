"""The listening socket, and the URLs that reach it."""

import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

import ifaddr

from leafscope.core.errors import UsageError

MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class ServerSocket:
    """A bound socket, and the token that its clients need, if any."""

    socket: socket.socket
    token: str | None

    @classmethod
    def from_address(cls, host: str, port: int, token: str | None, is_proxied: bool) -> Self:
        """Bind the socket. Unless it is local, a token is generated if none is given."""
        if token and (len(token) < MIN_TOKEN_LENGTH or not re.fullmatch("[ -~]+", token)):
            raise UsageError(f"--token needs {MIN_TOKEN_LENGTH} or more printable ASCII characters")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            bound = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            cause = f"cannot listen on {host}, port {port}: {error.strerror}"
            raise UsageError(f"{cause}. --host and --port choose others.") from error
        # Otherwise a small response's body waits 40 ms for its headers to be acknowledged.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        is_local = bound.getsockname()[0] in ("127.0.0.1", "::1") and not is_proxied
        return cls(bound, token or (None if is_local else secrets.token_urlsafe(18)))

    def list_urls(self, public_url: str | None) -> list[str]:
        """Return URLs, the likeliest first. The token is in the fragment, which is never sent."""
        host, port = self.socket.getsockname()[:2]
        hosts = [host]
        if ipaddress.ip_address(host).is_unspecified:
            ips = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips]
            hosts = sorted((ip for ip in ips if isinstance(ip, str)), key=_rank_address) or hosts
        fragment = f"#token={quote(self.token, safe='')}" if self.token else ""
        urls = [f"http://{f'[{name}]' if ':' in name else name}:{port}" for name in hosts]
        return [f"{url.rstrip('/')}/{fragment}" for url in ([public_url] if public_url else urls)]


def _rank_address(address: str) -> int:
    """Return a sort key: home and office networks, then Docker's, and loopback last."""
    ranks = {"192.168.": 0, "10.": 1, "172.": 3, "169.254.": 4, "127.": 5}
    return next((rank for prefix, rank in ranks.items() if address.startswith(prefix)), 2)
