"""Messages between the parent and a worker. Large arrays go from their own memory into the socket, uncopied."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

_HEADER = struct.Struct("<QQ")  # the size of the pickle, and the number of buffers after it
_OWN_BUFFER_BYTES = 1 << 15


def send(connection: socket.socket, message: Any) -> None:
    buffers: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) >= _OWN_BUFFER_BYTES:
            buffers.append(raw)
        return len(raw) < _OWN_BUFFER_BYTES

    body = pickle.dumps(message, 5, buffer_callback=stays_inside)
    head = _HEADER.pack(len(body), len(buffers)) + struct.pack(f"<{len(buffers)}Q", *map(len, buffers))
    connection.sendall(head + body)
    for buffer in buffers:
        connection.sendall(buffer)


def receive(connection: socket.socket) -> Any:
    """Raises `ConnectionError` if the other side has gone, even halfway through a message."""
    size, count = _HEADER.unpack(_read(connection, _HEADER.size))
    body = memoryview(_read(connection, 8 * count + size))
    buffers = [_read(connection, length) for length in struct.unpack_from(f"<{count}Q", body)]
    return pickle.loads(body[8 * count :], buffers=buffers)


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += more
    return data
