"""HTTP with a key, retries, and errors that name the cause."""

import json
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from optserve_client import local
from optserve_client.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    RateLimited,
    Refused,
    Unauthorized,
    Unreachable,
)

Json = dict[str, Any]

# Beyond any wait that was asked for. Streams of events have a heartbeat that is well within it.
ANSWER_SECONDS = 60.0
CONNECT_SECONDS = 5.0
# A server that has never answered is more likely a wrong address than one that is restarting.
FIRST_CONTACT_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 4.0

_PASSING = (429, 502, 503, 504)
_ERRORS = {
    400: InvalidInput,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: InvalidInput,
    422: InvalidInput,
    429: RateLimited,
}


@dataclass(frozen=True)
class Event:
    """`name` is job, metric, end or deleted."""

    id: str
    name: str
    data: Json


class _Pauses:
    """The sleeps between the tries of one request, for as long as there is patience from the first one on."""

    def __init__(self, patience: Callable[[], float]) -> None:
        self._patience = patience
        self._started: float | None = None
        self._pause = 0.1

    def take(self, at_least: float = 0.0) -> bool:
        """Sleep, unless it is time to give up."""
        self._started = self._started or time.monotonic()
        if time.monotonic() - self._started >= self._patience() or at_least > self._patience():
            return False
        time.sleep(at_least + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        return True


class Connection:
    def __init__(
        self, url: str | None, key: str | None, home: str | os.PathLike[str] | None, retry_seconds: float
    ) -> None:
        self.url, key, is_local = _locate(url, key, local.home(home))
        self._home = local.home(home) if is_local else None
        self._retry_seconds = retry_seconds
        self._has_answered = False
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key}"},
            # A proxy would be sent the key. Plain HTTP needs no certificates, which are slow to load.
            trust_env=not is_local and httpx.URL(self.url).host not in ("127.0.0.1", "::1", "localhost"),
            verify=self.url.startswith("https"),
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, **options: Any) -> Json:
        reply = self.send(method, path, **options)
        try:
            document: Json = reply.json() if reply.content else {}
        except ValueError:
            raise Unreachable(f"{self.url} does not answer as optserve does; check the address") from None
        return document

    def send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        content: Callable[[], Iterable[bytes]] | None = None,
        headers: Mapping[str, str] | None = None,
        wait: float = 0.0,
        idempotency_key: str | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """Any request may be repeated: a POST keeps one idempotency key through all of its tries."""
        sent = dict(headers or {})
        if method == "POST":
            sent["Idempotency-Key"] = idempotency_key or uuid.uuid4().hex
        if wait:
            sent["Prefer"] = f"wait={wait:.3f}"
        if body is not None:
            sent["Content-Type"] = "application/json"
        text = None if body is None else json.dumps(body, default=_plain)
        pauses, is_repeat = _Pauses(self._patience), False
        while True:
            request = self._http.build_request(
                method,
                path,
                params={name: value for name, value in (query or {}).items() if value is not None},
                content=content() if content else text,
                headers={name: value.encode() for name, value in sent.items()},  # type: ignore[arg-type]
                timeout=httpx.Timeout(ANSWER_SECONDS + wait, connect=CONNECT_SECONDS),
            )
            try:
                reply = self._try(request, stream)
            except httpx.TransportError as error:
                if not pauses.take():
                    raise self._unreachable(error) from error
                is_repeat = True
            else:
                # The answer to a DELETE that went through may have been lost.
                if reply.is_success or (is_repeat and method == "DELETE" and reply.status_code == 404):
                    return reply
                if reply.status_code not in _PASSING or not pauses.take(_retry_after(reply)):
                    raise _refusal(reply)
                is_repeat |= reply.status_code != 429

    def _try(self, request: httpx.Request, stream: bool) -> httpx.Response:
        if self._home is not None and local.address(self._home) != self.url:
            raise httpx.ConnectError("the server has stopped")
        reply = self._http.send(request, stream=stream)
        self._has_answered = True
        if not reply.is_success:
            reply.read()
        return reply

    def _patience(self) -> float:
        return self._retry_seconds if self._has_answered else min(self._retry_seconds, FIRST_CONTACT_SECONDS)

    def _unreachable(self, error: Exception) -> Unreachable:
        cause = str(error) or type(error).__name__
        return Unreachable(f"no answer from {self.url} ({cause}); check that optserve is running there")

    def events(self, path: str, last: str | None) -> Iterator[Event]:
        """Server-sent events up to the last one, taken up again wherever the stream breaks."""
        pauses = _Pauses(self._patience)
        while True:
            broken: Exception = EOFError("the stream of events was cut short")
            with closing(self.send("GET", path, headers={"Last-Event-ID": last or ""}, stream=True)) as reply:
                if reply.status_code == 204:
                    return
                try:
                    for event in _parse(reply.iter_bytes()):
                        last, pauses = event.id, _Pauses(self._patience)
                        yield event
                        if event.name in ("end", "deleted"):
                            return
                except httpx.TransportError as error:
                    broken = error
                if reply.num_bytes_downloaded:  # If only a heartbeat.
                    pauses = _Pauses(self._patience)
            if not pauses.take():
                raise self._unreachable(broken)

    def download(self, path: str, to: str | os.PathLike[str], **query: Any) -> Path:
        """The file appears whole or not at all."""
        target, pauses = Path(to).expanduser(), _Pauses(self._patience)
        partial = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            while True:
                try:
                    reply = self.send("GET", path, query=query, stream=True)
                    with closing(reply), partial.open("wb") as file:
                        file.writelines(reply.iter_bytes())
                    return partial.replace(target)
                except httpx.TransportError as error:
                    if not pauses.take():
                        raise self._unreachable(error) from error
        except OSError as error:
            raise InvalidInput(f"cannot write {target}: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)


def _locate(url: str | None, key: str | None, home: Path) -> tuple[str, str, bool]:
    """The address, its key, and whether it is that of the server in `home`, the only one to get its key."""
    url, key = url or os.environ.get("OPTSERVE_URL"), key or os.environ.get("OPTSERVE_API_KEY")
    ours = local.address(home)
    if not (url := url or ours):
        raise Unreachable(
            f"no `optserve serve` is running in {home}; start it, set OPTSERVE_HOME to its --home, "
            "or set OPTSERVE_URL and OPTSERVE_API_KEY"
        )
    url = url.rstrip("/")
    if not re.fullmatch(r"https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:[0-9]{1,5})?(/[^?#\s]*)?", url):
        raise InvalidInput(
            "the server's address (OPTSERVE_URL) must look like https://host or http://host:8000"
        )
    if is_local := ours in (url, url.replace("//localhost:", "//127.0.0.1:")):
        url, key = str(ours), key or local.key(home)
    if not key:
        raise Unauthorized(f"there is no key for {url}; set OPTSERVE_API_KEY")
    if not re.fullmatch("[ -~]+", key := key.strip()):
        raise Unauthorized("the key holds characters that no key has; check OPTSERVE_API_KEY")
    return url, key, is_local


def _plain(value: Any) -> Any:
    """JSON for NumPy's arrays and numbers, and for pandas' series."""
    if not hasattr(value, "tolist"):
        raise InvalidInput(f"a {type(value).__name__} cannot be sent as JSON; give numbers, text and lists")
    return value.tolist()


def _retry_after(reply: httpx.Response) -> float:
    seconds = reply.headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else 0.0


def _refusal(reply: httpx.Response) -> Refused:
    status = reply.status_code
    if reply.headers.get("content-type") == "application/problem+json":
        problem = reply.json()
        return _ERRORS.get(status, Refused)(problem["detail"], status, problem.get("field"))
    address = reply.url.copy_with(query=None)
    return Refused(f"{address} answered {status} {reply.reason_phrase}, and not as optserve does", status)


def _parse(chunks: Iterable[bytes]) -> Iterator[Event]:
    # Not httpx's iter_lines, which also breaks at characters that users' text may hold, such as U+2028.
    rest = b""
    for chunk in chunks:
        *blocks, rest = (rest + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(": ")[::2] for line in block.decode().split("\n"))
            if "data" in fields:
                yield Event(fields["id"], fields["event"], json.loads(fields["data"]))
