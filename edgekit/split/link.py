"""The device's connection to a split model's server."""

import json
import os
import weakref
from contextlib import suppress

import httpx

from edgekit.errors import InputError, LinkError
from edgekit.split.wire import PATH, Message

TIMEOUT_S = 10

_LONGEST_REFUSAL_BYTES = 4096
#: With these, the server says that it cannot answer now. Any other refusal would last.
_PASSING = (408, 429, *range(500, 600))


class Link:
    def __init__(self, server: str, key: str | None) -> None:
        try:
            url = httpx.URL(server.rstrip("/").removesuffix("/v1") + PATH)
        except httpx.InvalidURL as error:
            raise InputError(f"`server=` is not a URL: {error}.") from error
        if url.scheme not in ("http", "https") or not url.host or url.userinfo:
            raise InputError("`server=` takes a URL such as http://192.168.1.5:8000, with no user.")
        key = (key or os.environ.get("EDGEKIT_API_KEY", "")).strip()
        headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
        self._url, self._client = url, httpx.Client(headers=headers, timeout=TIMEOUT_S)
        self._name = f"The server at {url.netloc.decode()}"
        weakref.finalize(self, self._client.close)

    def send(self, message: Message, reply_bytes: int) -> bytes:
        """Returns the reply's body.

        Raises ``LinkError`` if none comes, and ``InputError`` if the server refuses for good.
        """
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
            with suppress(ValueError, KeyError, TypeError):
                cause = json.loads(body)["error"]["message"]
            kind = LinkError if response.status_code in _PASSING else InputError
            raise kind(f"{self._name} answered {response.status_code}: {cause}")
        if len(body) != reply_bytes:
            raise LinkError(f"{self._name} did not answer with this model's outputs.")
        return bytes(body)
