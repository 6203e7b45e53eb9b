"""A network between two brokers, on loopback: it has a round trip, and it can be cut."""

import queue
import socket
import threading
import time
from contextlib import suppress

HOST = "127.0.0.1"


class Wan:
    """Relays its own port to the one that `connect` names. It starts cut."""

    def __init__(self, round_trip: float = 0.0) -> None:
        self._delay = round_trip / 2
        self._listener = socket.create_server((HOST, 0))
        self._lock = threading.Lock()  # guards the next three
        self._target: int | None = None
        self._sockets: list[socket.socket] = []
        self._unaware: set[socket.socket] = set()
        self.port: int = self._listener.getsockname()[1]
        self.uri = f"stomp://{HOST}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def connect(self, port: int) -> None:
        with self._lock:
            self._target = port

    def cut(self, silently: bool = False) -> None:
        """Loses all that is on its way. If it is silent, only the side that dialled notices."""
        with self._lock:
            self._target = None
            self._unaware = set(self._sockets[1::2]) if silently else set()
            for each in set(self._sockets) - self._unaware:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                with self._lock:
                    self._join(near)

    def _join(self, near: socket.socket) -> None:
        far = socket.socket()
        if self._target is None or far.connect_ex((HOST, self._target)) != 0:
            near.close()
            far.close()
            return
        self._sockets += [near, far]
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pieces: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
            threading.Thread(target=self._read, args=(source, pieces), daemon=True).start()
            threading.Thread(target=self._write, args=(sink, pieces), daemon=True).start()

    def _read(self, source: socket.socket, pieces: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                pieces.put((time.monotonic() + self._delay, data))
        pieces.put((0, b""))

    def _write(self, sink: socket.socket, pieces: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while (piece := pieces.get())[1]:
                time.sleep(max(0, piece[0] - time.monotonic()))
                sink.sendall(piece[1])
            with self._lock:
                if sink not in self._unaware:
                    sink.shutdown(socket.SHUT_RDWR)
