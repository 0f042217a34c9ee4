"""One fault at a time. Each turn ends, its client is told, and the session or its neighbours go on."""

import threading

import psutil
import pytest

from innkeep.conversations import responses
from innkeep.testing.model import RawReply
from tests.between.support import program, records
from tests.operations import processes
from tests.operations.turns import (
    OPENAI,
    UNTIL_CANCELLED,
    WAIT_FOR_GO,
    download,
    ended,
    last_event,
    post,
    statuses,
    stored,
    under_way,
    wait_until_begun,
)
from tests.support import SAMPLE_AGENTS, said, until

DEAF = under_way("await asyncio.sleep(600)")


@pytest.fixture(scope="module")
def own_inn(new_inn):
    with new_inn("--sweep-interval=1", "--session-log-mb=1") as server:
        server.deploy(SAMPLE_AGENTS / "probe")
        yield server


@pytest.fixture
def inn(own_inn):
    own_inn.model.reset()
    yield own_inn
    with own_inn.database() as database:
        until(lambda: not database.read_now(responses.unfinished))


@pytest.fixture
def stall(inn):
    """The model answers nothing until the test is over."""
    over = threading.Event()
    inn.model.script = lambda _: over.wait(300) and "too late"
    yield
    over.set()


@pytest.fixture
def restart_with(inn):
    yield lambda *flags: inn.restart("--sweep-interval=1", *flags)
    inn.restart("--sweep-interval=1", "--session-log-mb=1")


def failed_stream(user, answer):
    event = last_event(answer)
    assert (event["type"], stored(user, event["response"]["id"])["status"]) == ("response.failed", "failed")
    return event["response"]["error"]["message"]


@pytest.mark.parametrize("victims", [processes.of_sessions, processes.of_templates])
def test_an_agent_or_its_template_dies(inn, ana, threads, victims):
    session = victims.__name__
    background = ana.say("probe", DEAF, session=session, background=True)
    wait_until_begun(ana, session)
    with ana.http.stream(
        "POST", f"{OPENAI}/responses", json={"input": DEAF, "agent_session_id": session, "stream": True}
    ) as answer:
        running = processes.of_sessions(inn)
        processes.kill(victims(inn))
        answer.read()
    assert last_event(answer)["type"] == "response.failed"
    assert ended(ana, background.id)["status"] == "failed"
    until(lambda: not processes.alive(running))
    assert said(ana.say("probe", "result = os.listdir(home)", session=session))["result"] == ["began"]


def test_a_template_hangs(inn, ana):
    ana.say("probe", "pass")
    frozen = processes.of_templates(inn)
    for process in frozen:
        process.suspend()
    try:
        assert ana.say("probe", "pass").status == "completed"
    finally:
        processes.kill(frozen)


def test_an_agent_hangs(inn, ana, restart_with):
    restart_with("--turn-timeout=4")
    until(lambda: post(ana, "pass", "hung").status_code == 200)
    before = processes.of_sessions(inn)
    answer = post(ana, "await asyncio.sleep(0.1); import time; time.sleep(600)", "hung", stream=True)
    assert last_event(answer)["type"] == "response.failed" if answer.is_success else answer.status_code == 502
    assert "did not finish within 4 seconds" in answer.text
    until(lambda: statuses(ana) == {"hung": "idle"})
    assert not processes.alive(before) and "was killed" in inn.session_log("probe", "hung")
    until(lambda: post(ana, "pass", "hung").status_code == 200)


def test_an_agent_floods_its_log(inn, ana, bo):
    server = psutil.Process(inn.server.pid)
    bo.say("probe", "pass", session="quiet")
    before = server.memory_info().rss
    flood = under_way("for _ in range(1000): await asyncio.to_thread(os.write, 1, (b'x' * 99 + b'\\n') * 500)")
    turn = ana.say("probe", flood, session="loud", background=True)
    wait_until_begun(ana, "loud")
    assert bo.say("probe", "pass", session="quiet").status == "completed"
    assert ended(ana, turn.id)["status"] == "completed"
    until(lambda: "left out" in inn.session_log("probe", "loud"))
    assert len(inn.session_log("probe", "loud")) < 1.2 * 2**20
    assert server.memory_info().rss - before < 30 * 2**20  # it wrote 50 MB


def test_a_client_disconnects(inn, ana):
    with ana.say("probe", UNTIL_CANCELLED, session="left", stream=True) as events:
        response_id = next(events).response.id
        next(event for event in events if event.type == "response.output_text.delta")
    assert ended(ana, response_id)["status"] in ("cancelled", "failed")
    assert ana.say("probe", "pass", session="left").status == "completed"


def test_a_streamed_turn_is_stored_by_the_time_that_its_client_sees_the_end(inn, ana):
    """The SDK would store it only afterwards, which this agent never lives to do."""
    source = """
from azure.ai.agentserver.responses.store._foundry_provider import FoundryStorageProvider
FoundryStorageProvider.update_response = lambda *_, **__: asyncio.sleep(600)
result = "acknowledged"
"""
    *_, last = ana.say("probe", source, stream=True)
    inn.server.kill()
    inn.start()
    assert said(ana.openai("probe").responses.retrieve(last.response.id))["result"] == "acknowledged"


def test_a_stopped_turn_is_not_passed_off_as_completed(inn, ana, threads):
    background = ana.say("probe", WAIT_FOR_GO, session="stopped", background=True)
    wait_until_begun(ana, "stopped")
    turns = {}
    for name, stream in (("plain", False), ("streamed", True)):
        turns[name] = threads.submit(post, ana, WAIT_FOR_GO.replace("began", name), "stopped", stream=stream)
        until(lambda name=name: download(ana, "stopped", name).is_success)
    inn.make_idle("probe", "stopped")
    assert stored(ana, background.id)["status"] == "failed"
    assert turns["plain"].result().status_code == 502
    assert "stopped" in failed_stream(ana, turns["streamed"].result())


def test_the_upstream_fails_or_stalls(inn, ana, restart_with, stall):
    restart_with("--model-timeout=0.3")
    agent = inn.deploy(SAMPLE_AGENTS / "framework")
    for queued in ([RawReply(500, {"error": {"message": "overloaded"}})] * 3, []):
        inn.model.say(*queued)
        *_, last = ana.say(agent, "Plan a trip.", stream=True)
        assert (last.type, stored(ana, last.response.id)["status"]) == ("response.failed", "failed")
    answer = ana.http.post("/openai/v1/responses", json={"model": "any", "input": "Hello"})
    assert (answer.status_code, answer.json()["error"]["code"]) == (502, "upstream_timeout")


def test_sigterm_lets_turns_finish(inn, ana, threads, restart_with):
    restart_with("--drain-timeout=100")
    slow = under_way("await asyncio.sleep({}); yield 'cut short, ' * context.shutdown.is_set()")
    background = ana.say("probe", slow.format(4), session="behind", background=True)
    streamed = threads.submit(post, ana, slow.format(2), "ahead", stream=True)
    wait_until_begun(ana, "ahead")
    inn.restart()
    assert last_event(streamed.result())["type"] == "response.completed"
    assert ana.openai("probe").responses.retrieve(background.id).output_text == "done"


def test_sigterm_ends_what_outlasts_the_drain_and_tells_every_client(inn, ana, bo, threads, restart_with, stall):
    restart_with("--drain-timeout=1")
    background = ana.say("probe", WAIT_FOR_GO, session="polite", background=True)
    streams = {"heeding": WAIT_FOR_GO, "deaf": DEAF}
    streams = {name: threads.submit(post, bo, source, name, stream=True) for name, source in streams.items()}
    model = threads.submit(ana.http.post, "/openai/v1/responses", json={"model": "any", "input": "Hello"})
    until(lambda: inn.model.requests)
    for user, session in ((ana, "polite"), (bo, "heeding"), (bo, "deaf")):
        wait_until_begun(user, session)
    with ana.http.stream("GET", "/agents/probe/sessions/polite:logstream") as log:
        running = processes.descendants(inn)
        inn.restart()
        assert b"The agent was stopped" in log.read()
    assert not processes.alive(running)
    assert stored(ana, background.id)["status"] == "failed"
    assert [last_event(stream.result())["type"] for stream in streams.values()] == ["response.failed"] * 2
    assert model.result().json()["error"]["code"] == "shutting_down"


def test_a_call_that_a_killed_server_was_running_is_interrupted_as_soon_as_it_is_back(inn, ana, threads):
    inn.deploy(SAMPLE_AGENTS / "probe", "caller", metadata={"calls": "probe"})
    code = program("await call('probe')", "await call('probe', 'await asyncio.sleep(600)')")
    turn = threads.submit(ana.http.post, "/agents/caller/endpoint/protocols/openai/responses", json={"input": code})
    until(lambda: [record["status"] for record in records(ana)] == ["completed", "in_progress"])
    inn.server.kill()
    assert turn.exception()
    inn.start()
    assert [record["status"] for record in records(ana) if record["ended_at"]] == ["completed", "interrupted"]
