"""The other end of ``contained``. Whatever a toolchain prints goes to standard error."""

import gc
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

from edgekit.common.progress import reporter
from edgekit.errors import InputError

_LONGEST_CAUSE = 300


def _refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    is_internet = event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)
    if is_internet or event == "socket.getaddrinfo":
        raise PermissionError("edgekit lets no toolchain use the network")


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    def send(kind: str, content: object = None) -> None:
        pickle.dump((kind, content), replies)
        replies.flush()

    reporter.set(lambda *progress: send("progress", progress))
    while True:
        try:
            function, arguments = pickle.load(requests)
        except EOFError:
            return
        try:
            work = function if callable(function) else pkgutil.resolve_name(function)
            result = work(*arguments)
            for item in result if isinstance(result, Iterator) else [result]:
                send("item", item)
            send("done")
        except InputError as error:
            send("refused", error)
        except Exception as error:
            traceback.print_exc()
            cause = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE] or repr(error)
            send("failed", f"{cause.rstrip('.')}.")
        arguments = result = item = None


def main() -> None:
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Without it, importing ExecuTorch's Qualcomm backend starts a download.
    os.environ.setdefault("QNN_SDK_ROOT", os.devnull)
    gc.set_threshold(50_000)  # Compilers hold millions of objects, and each collection visits them.
    sys.addaudithook(_refuse_network)
    modules, sys.argv[1:] = sys.argv[1:], []
    for module in modules:
        with suppress(Exception):  # The call that needs it fails in the same way, and says so.
            import_module(module)
    serve(sys.stdin.buffer, to_parent)
