import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support import said

# Leaves a mark in the process, and so tells one sandbox from the next.
WHICH_SANDBOX = "import sys, uuid; result = sys.__dict__.setdefault('mark', uuid.uuid4().hex)"
# Holds a lock in the session's files for as long as the sandbox lives. It fails if another sandbox still does.
ONLY_SANDBOX = """
import fcntl, sys
if not hasattr(sys, 'only'):
    held = open(home / 'only', 'w')
    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    sys.only = held
result = 'alone'
"""
UNTIL_CANCELLED = """
async def talk():
    try:
        yield 'a'
        await cancelled.wait()
    finally:
        (home / 'left').touch()
pieces = talk()
"""


def run(guest, session, code, agent="probe", **options):
    return said(guest.say(agent, code, session=session, **options))["result"]


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call(), calls))


class Link:
    """A loopback relay to a port, which can be cut as a network would be."""

    def __init__(self, port):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), port
        self.port = self._listener.getsockname()[1]
        self._open, self.is_cut = [], False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._open.append(self._listener)
        self.cut()
        for end in self._open:
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.socket()
                self._open += [near, far]
                if self.is_cut or far.connect_ex(("127.0.0.1", self._target)):
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
