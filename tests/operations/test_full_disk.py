"""The disk fills. The scenario runs in a mount namespace of its own, with the data folder on a small file system."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from innkeep.conversations import responses
from innkeep.testing.inn import Inn
from tests.operations import processes
from tests.operations.turns import (
    SESSIONS,
    WAIT_FOR_GO,
    download,
    ended,
    last_event,
    post,
    stored,
    upload,
    wait_until_begun,
)
from tests.support import SAMPLE_AGENTS, until

DISK_BYTES = 300 << 20


def test_a_full_disk_loses_nothing_and_the_server_recovers_by_itself(tmp_path, innkeep_build_cache):
    small_disk = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--die-with-parent",
        "--size",
        DISK_BYTES,
        "--tmpfs",
        tmp_path / "data",
    ]
    scenario = [sys.executable, "-m", "tests.operations.test_full_disk", tmp_path, innkeep_build_cache]
    subprocess.run([*map(str, small_disk), *scenario], cwd=Path(__file__).parents[2], check=True)


def fill(file):
    with pytest.raises(OSError) as failure, file.open("ab", buffering=0) as filler:
        for _ in range(DISK_BYTES >> 16):
            filler.write(bytes(1 << 16))
    assert failure.value.errno == errno.ENOSPC


def scenario(inn):
    inn.deploy(SAMPLE_AGENTS / "probe")
    ana, filler = inn.user("ana"), inn.data / "filler"
    acknowledged = [ana.say("probe", "pass", session="main").id]
    ana.http.post(SESSIONS, json={"agent_session_id": "spare"})
    for session in ("main", "spare"):
        assert upload(ana, session, "kept", b"kept" * 2**20).status_code == 201
    doomed = ana.say("probe", WAIT_FOR_GO, session="doomed", background=True)
    wait_until_begun(ana, "doomed")
    (bo := inn.user("bo")).http.post(SESSIONS, json={}).raise_for_status()

    fill(filler)
    assert upload(ana, "main", "kept", bytes(20 << 20)).status_code == 507
    assert ana.http.delete(f"{SESSIONS}/spare").status_code == 204, "a deletion draws on the space held back for it"
    fill(filler)
    bo.http.post("/users:erase")  # its last step, which empties the database's log, may have to wait for room
    assert inn.admin.http.get("/users", params={"user": bo.name}).json()["data"] == []

    def is_refused():
        fill(filler)
        answer = post(ana, f"result = 'x' * {1 << 18}", "main", stream=True)
        if answer.status_code == 507:
            return True
        event = last_event(answer)
        assert event["type"] in ("response.completed", "response.failed", "error"), event
        acknowledged.extend([event["response"]["id"]] * (event["type"] == "response.completed"))
        return event["type"] != "response.completed"

    until(is_refused)
    fill(filler)
    processes.kill(processes.descendants(inn))
    assert ended(ana, doomed.id)["status"] == "failed"
    assert stored(ana, acknowledged[0])["status"] == "completed"
    assert download(ana, "main", "kept").content == b"kept" * 2**20

    filler.unlink()
    assert ana.say("probe", "pass", session="main").status == "completed"

    assert {stored(ana, response_id)["status"] for response_id in acknowledged} == {"completed"}
    with inn.database() as database:
        until(lambda: not database.read_now(responses.unfinished))
        assert database.read_now(lambda db: db.exec_driver_sql("PRAGMA integrity_check").scalar()) == "ok"
    assert '"status":500' not in inn.log.read_text()


if __name__ == "__main__":
    with Inn(Path(sys.argv[1]), "--sweep-interval=0.5", build_cache=Path(sys.argv[2])) as server:
        scenario(server)
