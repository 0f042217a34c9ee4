import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai

from tests.support import said, until

MOST_TURNS = 500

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


def eventually(call):
    """As a client that repeats a request after a 503."""

    def attempt():
        try:
            return [call()]
        except openai.APIStatusError as error:
            assert error.status_code == 503, error

    return until(attempt)[0]


def has_file(guest, agent, session, name):
    return name in [entry.name for entry in guest.project.agents.list_session_files(agent, session)]


def taken_over(guest, session, code, old):
    # Until it is expelled, a holder that cannot store a response may fail the turn.
    with suppress(openai.APIStatusError):
        mark = run(guest, session, code, store=False)
        return mark != old and mark


def kill_under_load(pair, victim, name):
    """Every session must answer through the other, with all that was acknowledged. The victim is started again."""
    dead, survivor = pair[victim], pair[1 - victim]
    sessions = [f"{name}-{number}" for number in range(4)]
    for number, session in enumerate(sessions):
        run(pair[number % 2].user(name), session, ONLY_SANDBOX)
    acknowledged, over = [], threading.Event()

    def load(number):
        guest, session = pair[number // 2].user(name), sessions[number]
        for turn in range(MOST_TURNS):
            with suppress(openai.APIError):
                response = guest.say("probe", f"(home / 't{turn}').touch()", session=session)
                acknowledged.append((session, f"t{turn}", response))
            if over.wait(0.01):
                return

    with ThreadPoolExecutor(4) as threads:
        loads = [threads.submit(load, number) for number in range(4)]
        try:
            until(lambda: len(acknowledged) >= 20)
            dead.server.kill()
            guest = survivor.user(name)
            assert {eventually(lambda each=each: run(guest, each, ONLY_SANDBOX)) for each in sessions} == {"alone"}
        finally:
            over.set()
    dead.start()
    assert [each.result() for each in loads] == [None] * 4
    kept = {each: run(guest, each, "result = os.listdir(home)") for each in sessions}
    for session, file, response in acknowledged:
        assert file in kept[session]
        assert guest.openai().responses.retrieve(response.id).output_text == response.output_text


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
        with suppress(OSError):  # after a reset too, or the other end would wait for ever
            sink.shutdown(socket.SHUT_WR)
