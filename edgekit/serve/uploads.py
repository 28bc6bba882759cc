"""Reading the bodies of requests, within limits."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

MAX_BODY_BYTES = 32 << 20

_SMALL_BODY_BYTES, _MOST_HELD_BYTES = 1 << 20, 4 * MAX_BODY_BYTES


class Uploads:
    """Bodies on their way in. They hold no place in the queue, so only their memory is limited."""

    def __init__(self) -> None:
        self._held_bytes = 0

    async def read(self, request: Request, content_type: str) -> bytes:
        # A web page can send another site a form, but not these types without leave.
        if request.headers.get("content-type", "").partition(";")[0].lower() != content_type:
            raise HTTPException(415, f"Send the header Content-Type: {content_type}.")
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                self._held_bytes += len(piece)
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"A request may have {MAX_BODY_BYTES >> 20} MiB.")
                if len(body) > _SMALL_BODY_BYTES and self._held_bytes > _MOST_HELD_BYTES:
                    raise busy("too many large requests are on their way in")
            return bytes(body)
        finally:
            self._held_bytes -= len(body)


def busy(cause: str) -> HTTPException:
    return HTTPException(429, f"The server is busy, and {cause}. Try again.", {"Retry-After": "1"})
