"""SSH, with the user's own config, keys, agent and known hosts."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit_agents.status import DeviceError
from edgekit_agents.transports import COMMAND_S, CONNECT_S, Completed

_Result = TypeVar("_Result")
_PIECE = 1 << 20


class SshTransport:
    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(f"ssh://{address}")
            port = url.port
        except ValueError as error:
            raise InputError(f"ssh://{address} is not ssh://[USER@]HOST[:PORT].") from error
        if not url.hostname or url.password or url.path.strip("/"):
            raise InputError("An SSH device is ssh://[USER@]HOST[:PORT], and logs in with a key.")
        # Aliases in the user's config keep their letter case.
        start = url.netloc.lower().rindex(url.hostname.lower())
        self._host = url.netloc[start : start + len(url.hostname)]
        given = {"port": port, "username": url.username and unquote(url.username)}
        self._given = {key: value for key, value in given.items() if value}
        self._ssh = need("asyncssh", "devices")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: Any = None

    async def _connected(self) -> Any:
        if self._connection is None:
            timeouts = {"connect_timeout": CONNECT_S, "keepalive_interval": CONNECT_S}
            self._connection = await self._ssh.connect(self._host, **self._given, **timeouts)
        return self._connection

    def _do(self, work: Callable[[Any], Awaitable[_Result]]) -> _Result:
        async def connected_work() -> _Result:
            return await work(await self._connected())

        self._loop = self._loop or asyncio.new_event_loop()
        try:
            return self._loop.run_until_complete(connected_work())
        except (self._ssh.Error, OSError, asyncio.TimeoutError) as error:
            self.close()
            if isinstance(error, self._ssh.HostKeyNotVerifiable):
                raise DeviceError(
                    "host-key",
                    f"The host key of {self._host} is unknown, or has changed. Connect once with "
                    "ssh to check it. edgekit never accepts a key by itself.",
                ) from error
            if isinstance(error, self._ssh.PermissionDenied):
                advice = "Add your key with ssh-copy-id, and unlock it with ssh-add."
                message = f"{self._host} refused the login. {advice}"
                raise DeviceError("unauthorized", message) from error
            cause = str(error) or "it timed out"
            raise DeviceError("offline", f"Cannot reach {self._host}: {cause}.") from error

    def _completed(self, done: Any) -> Completed:
        if done.exit_status is None or done.exit_status < 0:
            self.close()
            raise DeviceError("offline", f"The link to {self._host} dropped.")
        return Completed(done.exit_status, done.stdout.decode(errors="replace"))

    def shell(self, script: str) -> Completed:
        # The login shell may be fish or csh, so it only starts sh, which reads the script whole.
        text = f"{{\n{script}\n}} 2>&1 </dev/null\n".encode()
        done = self._do(lambda link: link.run("sh", input=text, encoding=None, timeout=COMMAND_S))
        return self._completed(done)

    def push(self, local: Path, remote: str) -> None:
        async def send(link: Any) -> Any:
            options = {"encoding": None, "stderr": self._ssh.STDOUT}
            process = await link.create_process(f"cat > {shlex.quote(remote)}", **options)
            with local.open("rb") as file, suppress(BrokenPipeError):
                while piece := file.read(_PIECE):
                    process.stdin.write(piece)
                    await process.stdin.drain()
                process.stdin.write_eof()
            return await process.wait()

        if (done := self._completed(self._do(send))).code:
            raise DeviceError.of_output(f"Cannot write {remote} on {self._host}", done.output)

    def close(self) -> None:
        if self._loop:
            if self._connection:
                self._connection.abort()
                self._loop.run_until_complete(self._connection.wait_closed())
            self._loop.close()
        self._loop = self._connection = None
