"""A split model's two ends, and the engine that joins them."""

from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part, Split
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_engine
from edgekit.errors import InputError, LinkError, warn
from edgekit.files.schema import changed
from edgekit.llm.options import LoadOptions
from edgekit.split import wire

if TYPE_CHECKING:
    from edgekit.split.link import Link

DEVICE, SERVER = "device", "server"

#: After the link has failed, calls stay on the device for this long, so that none waits for it.
_REST_S = 10


class ServerPart:
    """The layers after the cut. It trusts nothing that it is sent."""

    def __init__(self, folder: Path, part: Part, split: Split, threads: int) -> None:
        self._engine, self._port = open_engine(folder, part, threads=threads), part.inputs[0]
        self.split, self.lock = split, ModelLock()

    def compute(self, message: wire.Message) -> dict[str, Array]:
        depths, shape = {str(n): depth for n, depth in self.split.depths.items()}, self._port.shape
        if message.identity != self.split.identity:
            raise InputError("The tensor is from another bundle. Both ends need the same split.")
        if message.shape != wire.spelled(shape):
            raise InputError(f"The tensor must have the shape {wire.spelled(shape)}.")
        if message.bits not in depths:
            raise InputError(f"The tensor must have {' or '.join(depths)} bits.")
        sizes = list(map(int, shape))
        tensor = wire.decode(message.body, sizes, int(message.bits), depths[message.bits])
        with self.lock:
            return self._engine.compute({self._port.name: tensor})


class SplitGraph:
    """Runs the device part, and has the server or this machine do the rest.

    The tensor is rounded in the same way for both, so they give the same outputs.
    """

    processor = "cpu"

    def __init__(
        self,
        folder: Path,
        parts: list[Part],
        split: Split,
        *,
        threads: int,
        link: "Link | None" = None,
    ) -> None:
        self._device, self._split = open_engine(folder, parts[0], threads=threads), split
        self._local = ServerPart(folder, parts[1], split, threads) if len(parts) > 1 else None
        self._link, self._resting_until_s = link, 0.0

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        [tensor], split = self._device.compute(inputs).values(), self._split
        body = wire.encode(tensor, split.bits, split.depths[split.bits])
        message = wire.Message(split.identity, wire.spelled(tensor.shape), str(split.bits), body)
        if self._link and monotonic() >= self._resting_until_s:
            try:
                reply = self._link.send(message, wire.reply_size(split.outputs))
                return wire.read_reply(reply, split.outputs)
            except LinkError as error:
                if self._local is None:
                    raise
                self._resting_until_s = monotonic() + _REST_S
                warn(f"{error} The whole model runs here for the next {_REST_S} s.")
        assert self._local is not None
        return self._local.compute(message)


def open_split(bundle: Bundle, threads: int, options: LoadOptions) -> SplitGraph:
    split, parts, link = bundle.manifest.split, bundle.manifest.parts, None
    assert split is not None
    if options.bits is not None and options.bits not in split.depths:
        verified = " or ".join(map(str, split.depths))
        raise InputError(f"`bits=` must be {verified}, the depths that passed this bundle's gate.")
    if options.server is not None:
        from edgekit.split.link import Link  # A board needs httpx only for this.

        link = Link(options.server, options.api_key)
    elif len(parts) == 1:
        raise InputError(f"{bundle.folder} has only the device part, so it needs `server=`.")
    chosen = changed(split, bits=options.bits or split.bits)
    return SplitGraph(bundle.folder, parts, chosen, threads=threads, link=link)


def open_server_part(bundle: Bundle, threads: int) -> ServerPart:
    split, parts = bundle.manifest.split, bundle.manifest.parts
    if split is None or len(parts) == 1:
        raise InputError(f"{bundle.folder} has no server part. Serve the bundle named whole.")
    part = ServerPart(bundle.folder, parts[1], split, threads)
    part.lock.watch(bundle)
    return part
