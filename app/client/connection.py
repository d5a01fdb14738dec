"""Finds the server, calls it, and turns its problems into errors."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic.alias_generators import to_camel

from app.base.documents import ResponseModel
from app.base.transfers import without_first
from app.errors import Fault, Invalid, RateLimited, Unavailable, Unreachable, error_for
from app.schemas.common import Page
from app.settings import LOOPBACK_HOSTS, ClientSettings

T = TypeVar("T", bound=ResponseModel)
# How long a long job outlives a server that does not answer.
OUTAGE_SECONDS = 120
_PROBLEM_KEYS = ("type", "title", "status", "code", "detail", "errors")


def _read_if_there(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


def _default_url() -> str:
    settings = ClientSettings.load()
    return settings.url or _read_if_there(settings.url_file) or settings.local_url


def _default_token(on_this_machine: bool) -> str | None:
    settings = ClientSettings.load()
    if settings.token:
        return settings.token.get_secret_value()
    # The admin token never leaves this machine unasked.
    if not on_this_machine:
        return None
    return settings.admin_token.get_secret_value() if settings.admin_token else _read_if_there(settings.token_file)


def camel(options: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(key): value for key, value in options.items() if value is not None}


def _is_repeatable(method: str, path: str, options: Mapping[str, Any]) -> bool:
    is_safe = method in ("GET", "PUT") or path == "/v1/imports" or "Idempotency-Key" in options.get("headers", ())
    # A body that is streamed can be read only once.
    return is_safe and isinstance(options.get("content", b""), bytes)


def segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")


class Connection:
    # Seconds before each new try.
    retry_pauses: tuple[float, ...] = (0.2, 1, 2)

    def __init__(
        self, url: str | None = None, token: str | None = None, transport: httpx.BaseTransport | None = None
    ) -> None:
        url = (url or _default_url()).strip().rstrip("/")
        self.url = url if "://" in url else f"http://{url}"
        try:
            on_this_machine = urlsplit(self.url).hostname in LOOPBACK_HOSTS
            token = token or _default_token(on_this_machine)
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token.strip()}"} if token else None,
                timeout=httpx.Timeout(660, connect=10),
                transport=transport,
                trust_env=not on_this_machine,
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise Invalid(f"MUSTER_URL or MUSTER_TOKEN cannot be used: {type(error).__name__}. Check both.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any route, with httpx's options. Raises for an error. A call that is safe to repeat rides out an outage."""
        pauses = self.retry_pauses if _is_repeatable(method, path, options) else ()
        for pause in pauses:
            try:
                return self._request_once(method, path, **options)
            except (Unreachable, Unavailable, RateLimited):
                time.sleep(pause)
        return self._request_once(method, path, **options)

    def _request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._network_errors():
            response = self._http.request(method, path, **options)
        self._raise_for_problem(response)
        return response

    def download(self, path: str, start: int = 0, **options: Any) -> Iterator[bytes]:
        """The answer to a GET from that byte on, a piece at a time."""
        if start:
            options["headers"] = {**options.get("headers", {}), "Range": f"bytes={start}-"}
        with self._network_errors(), self._http.stream("GET", path, **options) as response:
            self._raise_for_problem(response)
            yield from without_first(0 if response.status_code == 206 else start, response.iter_bytes())

    @contextlib.contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unreachable(
                f"No answer from {self.url} ({str(error) or type(error).__name__}). "
                "Start the server with `muster serve`, or set MUSTER_URL."
            ) from None

    def _raise_for_problem(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        response.read()
        if "problem+json" not in response.headers.get("content-type", ""):
            raise Unreachable(f"{self.url} answered {response.status_code}, but not as Muster does. Check MUSTER_URL.")
        problem = response.json()
        faults = [Fault(fault["pointer"], fault["code"], fault["detail"]) for fault in problem.get("errors", ())]
        extra = {key: value for key, value in problem.items() if key not in _PROBLEM_KEYS}
        raise error_for(problem["code"], problem["detail"], faults, **extra)

    def _call(self, answer: type[T], method: str, path: str, **options: Any) -> T:
        response = self.request(method, path, **options)
        if "json" not in response.headers.get("content-type", ""):
            raise Unreachable(f"{self.url} answered, but not as Muster does. Check MUSTER_URL.")
        return answer.from_server(response.content)

    def _all(self, item: type[T], path: str, **filters: Any) -> Iterator[T]:
        cursor = None
        while True:
            params = camel({**filters, "limit": 500, "cursor": cursor})
            page: Page[T] = self._call(Page[item], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if (cursor := page.next) is None:
                return
