"""Messages between the server and a sandbox: JSON with descriptors, over a packet socket.

The JSON travels in a memory file, so no message is too big for a packet and sending never waits for the reader.
"""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any

_MAX_BYTES = 16 * 1024 * 1024
_MAX_DESCRIPTORS = 16


def send(channel: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    with os.fdopen(os.memfd_create("message"), "wb") as body:
        body.write(json.dumps(message).encode())
        body.flush()
        socket.send_fds(channel, [b"m"], [body.fileno(), *fds])


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises EOFError once the other side has gone."""
    _, fds, _, _ = socket.recv_fds(channel, 1, _MAX_DESCRIPTORS)
    if not fds:
        raise EOFError
    try:
        return json.loads(os.pread(fds[0], min(os.fstat(fds[0]).st_size, _MAX_BYTES), 0)), fds[1:]
    finally:
        os.close(fds[0])
