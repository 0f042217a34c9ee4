"""Sessions come and go, and the server ends each round as it began it. For a longer run, set SOAK_ROUNDS."""

import os

import psutil

from tests.operations import processes
from tests.operations.turns import OPENAI, SESSIONS, UNTIL_CANCELLED, download, ended, post, upload
from tests.support import SAMPLE_AGENTS, until

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 6))
WARM_UP_ROUNDS = 2
# Pools and the allocator grow by about 60 MiB in the first 40 rounds, so only a long run shows a small leak.
MEMORY_CEILING = 96 << 20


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


def test_descriptors_memory_and_processes_stay_flat(start_inn, threads):
    inn = start_inn()
    inn.deploy(SAMPLE_AGENTS / "probe")
    server, users = psutil.Process(inn.server.pid), [inn.user(name) for name in ("ana", "bo", "cy")]

    def descriptors():
        """Besides those of pools, which fill by chance: the clients' connections and the database's."""
        files = sum("innkeep.db" in file.path for file in server.open_files())
        return server.num_fds() - files - len(server.net_connections("tcp"))

    def run(rounds):
        for _ in range(rounds):
            list(threads.map(live_a_life, users))
            print(server.memory_info().rss >> 20, end=" ", flush=True)
        until(lambda: not processes.of_sessions(inn))

    run(WARM_UP_ROUNDS)
    before, memory, helpers = descriptors(), server.memory_info().rss, len(processes.descendants(inn))
    run(ROUNDS)
    until(lambda: descriptors() <= before and len(processes.descendants(inn)) <= helpers, 30)
    growth = server.memory_info().rss - memory
    print(f"descriptors: {before} then {descriptors()}; memory: {memory >> 20} MiB, then {growth >> 20} more")
    assert growth < MEMORY_CEILING
    assert len(server.net_connections("tcp")) < 20
    assert list(inn.data.glob("volumes/*")) == list(inn.data.glob("logs/*")) == []
