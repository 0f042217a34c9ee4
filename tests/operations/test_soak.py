"""Sessions come and go, and the server ends each round as it began it. For a longer run, set SOAK_ROUNDS."""

import json
import os
import signal
from collections import Counter
from functools import reduce
from itertools import pairwise
from operator import and_
from pathlib import Path

import psutil

from tests.operations import processes
from tests.operations.turns import OPENAI, SESSIONS, UNTIL_CANCELLED, download, ended, post, upload
from tests.support import SAMPLE_AGENTS, until

# A cache may fill in any one stretch, and a leak shows in all of them.
STRETCHES = 3
ROUNDS = int(os.environ.get("SOAK_ROUNDS", 9)) // STRETCHES
WARM_UP_ROUNDS = 3
# SQLite's page cache takes about 7 KiB a session until it is full.
HEAP_BYTES_PER_SESSION = 32 << 10
RESIDENT_CEILING = 24 << 20


def live_a_life(user):
    session = post(user, "pass").json()["agent_session_id"]
    for stream in (False, True) * 3:
        assert post(user, "result = 'x' * 50_000", session, stream=stream).status_code == 200
    assert ended(user, post(user, "pass", session, background=True).json()["id"])["status"] == "completed"
    upload(user, session, "file", bytes(1 << 20))
    assert len(download(user, session, "file").content) == 1 << 20
    with user.http.stream("GET", f"{SESSIONS}/{session}:logstream"):
        assert post(user, "os._exit(1)", session).status_code == 502
    abandoned = {"input": UNTIL_CANCELLED, "agent_session_id": session, "stream": True}
    with user.http.stream("POST", f"{OPENAI}/responses", json=abandoned) as answer:
        next(answer.iter_bytes())
    assert user.http.delete(f"{SESSIONS}/{session}").status_code == 204


def test_descriptors_memory_and_processes_stay_flat(start_inn, threads, tmp_path):
    file = tmp_path / "census.json"
    inn = start_inn(environment={"PYTHONPATH": str(Path(__file__).with_name("census")), "CENSUS_FILE": str(file)})
    inn.deploy(SAMPLE_AGENTS / "probe")
    server, users = psutil.Process(inn.server.pid), [inn.user(name) for name in ("ana", "bo", "cy")]

    def descriptors():
        """Besides those of pools, which fill by chance: the clients' connections and the database's."""
        files = sum("innkeep.db" in file.path for file in server.open_files())
        return server.num_fds() - files - len(server.net_connections("tcp"))

    def census_at_rest():
        file.unlink(missing_ok=True)
        server.send_signal(signal.SIGUSR1)
        until(file.exists)
        census = json.loads(file.read_text())
        return None if census["counts"].keys() & {"LiveSession", "Turn"} else census

    def run(rounds):
        for _ in range(rounds):
            list(threads.map(live_a_life, users))
        until(lambda: not processes.of_sessions(inn))
        return until(census_at_rest, 60)

    run(0)
    censuses = [run(WARM_UP_ROUNDS)]
    before, resident, helpers = descriptors(), server.memory_info().rss, len(processes.descendants(inn))
    censuses += [run(ROUNDS) for _ in range(STRETCHES)]
    until(lambda: descriptors() <= before and len(processes.descendants(inn)) <= helpers, 30)

    sessions, growth = ROUNDS * len(users), server.memory_info().rss - resident
    heap = [late["heap_bytes"] - early["heap_bytes"] for early, late in pairwise(censuses)]
    grown = reduce(and_, (Counter(late["counts"]) - Counter(early["counts"]) for early, late in pairwise(censuses)))
    print(f"descriptors: {before} then {descriptors()}; resident: {resident >> 20} MiB, then {growth >> 20} more")
    print(f"in each {sessions} sessions the heap grew by {heap} bytes, and at least these: {grown.most_common(5)}")
    assert {name: count for name, count in grown.items() if count >= sessions} == {}
    assert min(heap) < HEAP_BYTES_PER_SESSION * sessions
    assert "Call" not in censuses[-1]["found_in_cycles"], "requests, and their TLS buffers, wait for the collector"
    assert growth < RESIDENT_CEILING
    assert len(server.net_connections("tcp")) < 20
    assert list(inn.data.glob("volumes/*")) == list(inn.data.glob("logs/*")) == []
