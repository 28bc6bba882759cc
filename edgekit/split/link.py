"""The device's connection to a split model's server."""

import json
import os
import weakref
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread

import httpx

from edgekit.common.host import needs_no_proxy
from edgekit.errors import InputError, LinkError
from edgekit.split.wire import PATH, Message

#: The time for a whole exchange, from the look-up of the name to the reply's last byte.
DEADLINE_S = 10

_LONGEST_REFUSAL_BYTES = 4096
#: With these, the server refuses for good. Any other answer may be a passing one, or a hotel's
#: login page.
_LASTING = set(range(400, 500)) - {407, 408, 429}


class Link:
    def __init__(self, server: str, key: str | None) -> None:
        try:
            url = httpx.URL(server.rstrip("/").removesuffix("/v1") + PATH)
        except httpx.InvalidURL as error:
            raise InputError(f"`server=` is not a URL: {error}.") from error
        if url.scheme not in ("http", "https") or not url.host or url.userinfo:
            raise InputError("`server=` takes a URL such as http://192.168.1.5:8000, with no user.")
        key = (key or os.environ.get("EDGEKIT_API_KEY", "")).strip()
        self._headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
        self._url, self._name = url, f"The server at {url.netloc.decode()}"
        self._connect()

    def _connect(self) -> None:
        # A client that is given its transport takes no proxy, which would get the key.
        direct = httpx.HTTPTransport() if needs_no_proxy(self._url.host) else None
        self._client = httpx.Client(headers=self._headers, timeout=DEADLINE_S, transport=direct)
        self._close, self._process = weakref.finalize(self, self._client.close), os.getpid()

    def send(self, message: Message, reply_bytes: int) -> bytes:
        """Returns the reply's body.

        Raises ``LinkError`` if no whole reply comes in time, and ``InputError`` if the server
        refuses for good.
        """
        if self._process != os.getpid():  # On its parent's socket, a child could read its reply.
            self._connect()
        reply: Future[bytes] = Future()

        def exchange() -> None:
            try:
                reply.set_result(self._exchange(message, reply_bytes))
            except Exception as error:
                reply.set_exception(error)

        # The client's own timeouts start anew with every byte.
        Thread(target=exchange, name="edgekit-link", daemon=True).start()
        if wait([reply], DEADLINE_S).not_done:
            self._close()
            self._connect()
            raise LinkError(f"{self._name} gave no answer within {DEADLINE_S} s.")
        return reply.result()

    def _exchange(self, message: Message, reply_bytes: int) -> bytes:
        body = bytearray()
        headers = message.headers | {"accept-encoding": "identity"}
        try:
            with self._client.stream(
                "POST", self._url, headers=headers, content=message.body
            ) as response:
                for piece in response.iter_raw():
                    body += piece
                    if len(body) > max(reply_bytes, _LONGEST_REFUSAL_BYTES):
                        break
        except httpx.HTTPError as error:
            raise LinkError(
                f"{self._name} gave no answer: {str(error) or 'it timed out'}."
            ) from error
        if response.status_code != 200:
            cause = response.reason_phrase
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                cause = json.loads(body)["error"]["message"]
            kind = InputError if response.status_code in _LASTING else LinkError
            raise kind(f"{self._name} answered {response.status_code}: {cause}")
        if len(body) != reply_bytes:
            raise LinkError(f"{self._name} did not answer with this model's outputs.")
        return bytes(body)
