"""Access control: host, origin and token checks, and limits on request size and concurrency."""

import asyncio
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from leafscope.inference.workers import count_workers

MAX_JSON_BYTES = 5_000_000
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class RequestLimits:
    """The limits of /api. `requests` counts those being received, queued or processed."""

    upload_bytes: int = 50_000_000
    upload_seconds: float = 120
    requests: int = 8 * count_workers()


class AccessMiddleware:
    """Checks requests to /api. The page and /health hold no user data, so only Host is checked."""

    def __init__(self, app: ASGIApp, token: str | None, limits: RequestLimits) -> None:
        self._app, self._token, self._limits = app, token, limits
        self._active_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject the request or pass it on, and add the security headers to the response."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        headers, is_api = Headers(scope=scope), scope["path"].startswith("/api")
        try:
            self._check_host(headers)
            if is_api:
                self._check_caller(headers)
                receive = self._limit_body(receive, headers)
                self._check_capacity()
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send_with_headers)
        self._active_count += is_api
        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._active_count -= is_api

    def _check_host(self, headers: Headers) -> None:
        """Prevent DNS rebinding, where another site's name resolves to this computer."""
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not self._token and name not in _LOOPBACK_NAMES:
            raise HTTPException(403, "without a token, the server answers only as localhost")

    def _check_caller(self, headers: Headers) -> None:
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        is_same_origin = origin is None or origin.partition("://")[2] == headers.get("host")
        # Sec-Fetch-Site takes precedence over Origin, since a proxy may rewrite Host.
        if not (site in ("same-origin", "none") if site else is_same_origin):
            raise HTTPException(403, "other sites may not use this server")
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(credentials.encode(), self._token.encode())
        ):
            cause = "the token is missing or wrong; open the link that the server printed"
            raise HTTPException(401, cause, {"www-authenticate": "Bearer"})

    def _check_capacity(self) -> None:
        if self._active_count >= self._limits.requests:
            raise HTTPException(503, "the server is busy; try again", {"retry-after": "1"})

    def _limit_body(self, receive: Receive, headers: Headers) -> Receive:
        """Limit size and time. Uploads are spooled to disk; other bodies are held in memory."""
        is_upload = headers.get("content-type", "").lower().startswith("multipart/form-data")
        max_bytes = self._limits.upload_bytes if is_upload else MAX_JSON_BYTES
        size_error = HTTPException(413, f"the request exceeds the limit of {max_bytes / 1e6:g} MB")
        if int(headers.get("content-length", 0)) > max_bytes:
            raise size_error
        deadline, size = asyncio.get_running_loop().time() + self._limits.upload_seconds, 0

        async def receive_within_limits() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the upload timed out") from None
            if (size := size + len(message.get("body", b""))) > max_bytes:
                raise size_error
            return message

        return receive_within_limits
