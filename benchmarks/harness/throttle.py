"""A loopback link with a bandwidth and a delay."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread

_PACKET_BYTES = 4096


def _carry(source: socket.socket, sink: socket.socket, bytes_per_s: float, delay_s: float) -> None:
    """Each packet waits for the wire to be free, takes its time on it, and then travels."""
    travelling: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def deliver() -> None:
        with suppress(OSError), sink:
            for due_s, packet in iter(travelling.get, (0, b"")):
                time.sleep(max(due_s - time.perf_counter(), 0))
                sink.sendall(packet)

    Thread(target=deliver, daemon=True).start()
    free_s = 0.0
    with suppress(OSError):
        while packet := source.recv(_PACKET_BYTES):
            free_s = max(free_s, time.perf_counter()) + len(packet) / bytes_per_s
            travelling.put((free_s + delay_s, packet))
    travelling.put((0, b""))


@contextmanager
def throttled(port: int, bandwidth_mbit: float, round_trip_ms: float) -> Iterator[int]:
    """Gives a port that leads to this one, for one connection."""
    link = bandwidth_mbit * 1e6 / 8, round_trip_ms / 2000

    def connect() -> None:
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=_carry, args=(source, sink, *link), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=connect, daemon=True).start()
        yield listener.getsockname()[1]
