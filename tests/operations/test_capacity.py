"""On a server with room for three sandboxes, two for each user."""

import time
from unittest.mock import AsyncMock, Mock

import pytest

from innkeep.errors import Busy
from innkeep.sandbox.namespaces.cgroups import Place
from innkeep.sessions.capacity import Capacity
from innkeep.sessions.live import LiveSession
from innkeep.settings import Settings
from tests.operations import processes
from tests.operations.turns import (
    OPENAI,
    SESSIONS,
    WAIT_FOR_GO,
    download,
    ended,
    post,
    statuses,
    upload,
    wait_until_begun,
)
from tests.support import SAMPLE_AGENTS, said, until

MIB = 1 << 20


@pytest.fixture(scope="module")
def small_inn(new_inn):
    room = ["--max-sandboxes=3", "--subject-sandboxes=2", "--sandbox-wait=0.3", "--concurrent-starts=1"]
    stored = ["--subject-sessions=4", "--session-disk-mb=4", "--subject-disk-mb=6"]
    with new_inn(*room, *stored, "--sweep-interval=0.5", "--template-idle-timeout=3") as server:
        server.deploy(SAMPLE_AGENTS / "probe")
        yield server


@pytest.fixture
def inn(small_inn):
    yield small_inn
    for session in statuses(small_inn.admin):
        small_inn.admin.project.agents.delete_session("probe", session)


def keep_busy(user, session):
    turn = user.say("probe", WAIT_FOR_GO, session=session, background=True)
    wait_until_begun(user, session)
    return turn.id


def refused(answer):
    return answer.status_code, answer.json()["error"]["code"]


def test_the_least_recently_used_idle_sandbox_gives_way_and_keeps_its_files(inn, ana, bo):
    ana.say("probe", "pass", session="first")
    bo.say("probe", "(home / 'note').write_text('kept')", session="second")
    bo.say("probe", "pass", session="third")
    ana.say("probe", "pass", session="first")
    inn.user("cy").say("probe", "pass", session="fourth")
    assert statuses(inn.admin) == {"first": "active", "second": "idle", "third": "active", "fourth": "active"}
    assert "to make room" in inn.session_log("probe", "second")
    assert said(bo.say("probe", "result = (home / 'note').read_text()", session="second"))["result"] == "kept"


def test_busy_sandboxes_are_left_alone_and_a_refused_turn_leaves_nothing(inn, ana, bo):
    turns = [(ana, keep_busy(ana, "a1")), (ana, keep_busy(ana, "a2")), (bo, keep_busy(bo, "b1"))]
    conversation = bo.openai("probe").conversations.create().id
    for options in ({}, {"session": "chosen"}, {"conversation": conversation}, {"background": True}, {"stream": True}):
        answer = post(bo, "pass", **options)
        assert refused(answer) == (429, "session_quota_exceeded")
        assert int(answer.headers["retry-after"]) > 0 and "x-agent-session-id" not in answer.headers
    assert statuses(bo) == {"b1": "active"}
    assert post(bo, "pass", "b1").status_code == 200

    for user, session in ((ana, "a1"), (ana, "a2"), (bo, "b1")):
        upload(user, session, "go")
    assert [ended(user, turn)["status"] for user, turn in turns] == ["completed"] * 3
    answer = post(bo, "pass", conversation=conversation)
    assert answer.status_code == 200 and "x-innkeep-session-replaces" not in answer.headers


def test_one_user_makes_room_from_their_own_sandboxes_only(inn, ana, bo):
    bo.say("probe", "pass", session="oldest")
    for session in ("a1", "a2", "a3"):
        ana.say("probe", "pass", session=session)
    assert statuses(inn.admin) == {"oldest": "active", "a1": "idle", "a2": "active", "a3": "active"}
    keep_busy(ana, "a2"), keep_busy(ana, "a3")
    assert "--subject-sandboxes" in post(ana, "pass", "a1").json()["error"]["message"]
    assert statuses(inn.admin) == {"oldest": "active", "a1": "idle", "a2": "active", "a3": "active"}


def test_a_user_has_a_limited_number_of_sessions(inn, ana, bo):
    made = [ana.http.post(SESSIONS, json={}).json()["agent_session_id"] for _ in range(4)]
    assert refused(ana.http.post(SESSIONS, json={})) == refused(post(ana, "pass")) == (429, "session_quota_exceeded")
    assert bo.http.post(SESSIONS, json={}).status_code == 201
    ana.http.delete(f"{SESSIONS}/{made[0]}")
    assert ana.http.post(SESSIONS, json={}).status_code == 201


def test_an_upload_honours_the_sessions_cap_and_counts_what_the_agent_wrote(inn, ana):
    ana.say("probe", f"(home / 'big').write_bytes(bytes({3 * MIB}))", session="full")
    assert refused(upload(ana, "full", "more", bytes(2 * MIB))) == (507, "disk_quota_exceeded")
    assert download(ana, "full", "more").status_code == 404
    ana.http.delete(f"{SESSIONS}/full/files", params={"path": "big"})
    assert [upload(ana, "full", "more", bytes(MIB)).status_code for _ in range(8)] == [201] * 8


def test_uploads_honour_the_users_cap_even_when_they_come_together(inn, ana, bo, threads):
    sessions = [ana.http.post(SESSIONS, json={}).json()["agent_session_id"] for _ in range(4)]
    answers = threads.map(lambda session: upload(ana, session, "file", bytes(5 * MIB // 2)), sessions)
    assert sum(answer.status_code == 201 for answer in answers) <= 2
    for session in sessions:
        ana.http.delete(f"{SESSIONS}/{session}/files", params={"path": "file"})
    assert [upload(ana, session, "file", bytes(5 * MIB // 2)).status_code for session in sessions] == [
        201,
        201,
        507,
        507,
    ]
    bo.http.post(SESSIONS, json={"agent_session_id": "other"})
    assert upload(bo, "other", "file", bytes(3 * MIB)).status_code == 201


def test_agents_that_outgrow_their_users_cap_are_stopped_until_files_are_deleted(inn, ana):
    for session in ("one", "two"):
        post(ana, f"(home / 'big').write_bytes(bytes({7 * MIB // 2}))", session)
    until(lambda: statuses(ana) == {"one": "idle", "two": "idle"})
    assert refused(post(ana, "pass", "one")) == refused(post(ana, "pass")) == (507, "disk_quota_exceeded")
    assert len(statuses(ana)) == 2
    ana.http.delete(f"{SESSIONS}/two/files", params={"path": "big"})
    assert post(ana, "pass", "one").status_code == 200


def test_an_idle_template_is_released_and_comes_back(inn, ana):
    ana.say("probe", "pass", session="only")
    assert processes.of_templates(inn)
    inn.make_idle("probe", "only")
    until(lambda: not processes.descendants(inn))
    assert ana.http.post(f"{OPENAI}/responses", json={"input": "pass"}).status_code == 200
    assert processes.of_templates(inn)


async def test_a_sandbox_that_was_spared_for_its_background_work_gives_way_once_that_ends(tmp_path):
    working = True

    async def has_work(_):
        return working

    async def make_room(seconds):
        deadline = time.monotonic() + seconds
        while not live.stopping.is_set():
            await capacity.make_room("bo", deadline)

    capacity = Capacity(Settings(data=tmp_path, max_sandboxes=1), has_work)
    live = LiveSession(Mock(owner_id="ana"), Mock(), None, Mock())
    live.gone.set()
    capacity.add(live)
    capacity.rest(live)
    with pytest.raises(Busy):
        await make_room(0)
    working = False
    await capacity.sweep()
    await make_room(30)
    assert live.stop_was_asked


async def test_idle_sandboxes_give_way_when_the_servers_cgroup_runs_short(tmp_path, monkeypatch):
    def use(mebibytes, *, cache):
        figures = {"hierarchical_memory_limit": 1000, "total_active_file": 0, "total_inactive_file": cache}
        (tmp_path / "memory.stat").write_text("".join(f"{name} {size * MIB}\n" for name, size in figures.items()))
        (tmp_path / "memory.usage_in_bytes").write_text(str(mebibytes * MIB))

    monkeypatch.setattr("innkeep.sessions.capacity.enclosing_memory_groups", lambda: [Place(1, tmp_path)])
    use(990, cache=500)
    capacity = Capacity(Settings(data=tmp_path), AsyncMock(return_value=False))
    busy, idle = (LiveSession(Mock(owner_id=owner), Mock(), None, Mock()) for owner in ("ana", "bo"))
    for live in (busy, idle):
        live.gone.set()
        capacity.add(live)
    capacity.rest(idle)
    await capacity.sweep()
    assert capacity.limit == 10 and capacity.has_room("cy") and not idle.stop_was_asked

    use(990, cache=20)
    await capacity.sweep()
    assert idle.stop_was_asked and not busy.stop_was_asked and not capacity.has_room("cy")
    with pytest.raises(Busy, match="short of memory"):
        await capacity.make_room("cy", time.monotonic())

    (tmp_path / "memory.kmem.usage_in_bytes").write_text(str(500 * MIB))
    assert capacity.has_room("cy")


async def test_a_sweep_does_not_spare_the_sandbox_that_is_giving_way(tmp_path):
    async def has_work(_):
        await capacity.sweep()
        return False

    capacity = Capacity(Settings(data=tmp_path, max_sandboxes=1), has_work)
    live = LiveSession(Mock(owner_id="ana"), Mock(), None, Mock())
    live.gone.set()
    capacity.add(live)
    capacity.rest(live)
    await capacity.make_room("bo", None)
    assert live.stop_was_asked
