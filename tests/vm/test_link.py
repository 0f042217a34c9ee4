import os
import socket
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from innkeep.sandbox.vm.guest.link import DATA, HEADER, NOTE, OPEN, RESET, STDOUT, WINDOW_BYTES, BrokenLink, Link


@given(st.binary(min_size=1, max_size=64), st.integers(0, 3 * WINDOW_BYTES))
def test_a_stream_arrives_whole_and_then_ends(pattern, length):
    content = (pattern * (length // len(pattern) + 1))[:length]
    with ExitStack() as stack:
        wire = [stack.enter_context(end) for end in socket.socketpair()]
        source, sink = (stack.enter_context(os.fdopen(os.memfd_create("end"), "r+b", 0)) for _ in range(2))
        os.pwrite(source.fileno(), content, 0)
        host, guest = Link(wire[0].fileno(), is_host=True), Link(wire[1].fileno(), is_host=False)
        guest.carry(STDOUT, source.fileno(), outwards=True)
        host.carry(STDOUT, sink.fileno(), outwards=False)
        while guest.reading or not guest.flushed:
            guest.step(0)
            host.step(0)
        host.step(0)
        assert os.pread(sink.fileno(), length + 1, 0) == content


@pytest.mark.parametrize(
    "frame", [HEADER.pack(99, 0, 0), HEADER.pack(DATA, 1, 1 << 40), HEADER.pack(NOTE, 0, 1) + b"7"]
)
def test_a_malformed_frame_ends_the_link(frame):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(frame)
        with pytest.raises(BrokenLink, match="malformed"):
            Link(ours.fileno(), is_host=True).step(0)


def test_a_port_that_was_not_offered_is_refused():
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.create_server(("127.0.0.1", 0)) as server:
        theirs.sendall(HEADER.pack(OPEN, 4, server.getsockname()[1]))
        Link(ours.fileno(), is_host=True).step(0)
        assert theirs.recv(99) == HEADER.pack(RESET, 4, 0)
