import pytest
from hypothesis import given
from hypothesis import strategies as st

from innkeep.wire import event_frame, event_frames, events_in
from tests.support import refusal, said, status, until

COUNT = """
async def count():
    for number in range(3):
        yield f"{number} "
pieces = count()
"""
WAIT = """
async def wait():
    yield "waiting"
    while not (home / "go").exists() and not cancelled.is_set():
        await asyncio.sleep(0.02)
    (home / ("cancelled" if cancelled.is_set() else "finished")).touch()
    yield ", done"
pieces = wait()
"""
DIE = """
async def die():
    yield "last words"
    await asyncio.sleep(0.3)
    os._exit(1)
pieces = die()
"""


@pytest.fixture
def session(ana, probe):
    return ana.project.agents.create_session(probe, {}).agent_session_id


@pytest.fixture
def say(ana, probe, session):
    return lambda text, **options: ana.say(probe, text, session=session, **options)


@pytest.fixture
def responses(ana, probe):
    return ana.openai(probe).responses


def texts(items):
    return [item["content"][0]["text"] for item in items]


def files(ana, probe, session):
    return [entry.name for entry in ana.project.agents.list_session_files(probe, session)]


def test_every_base_path_reaches_the_same_responses(ana, probe, session):
    reference = {
        "agent_reference": {"type": "agent_reference", "name": probe, "version": "@latest"},
        "agent_session_id": session,
    }
    made = ana.openai().responses.create(input="result = 7", extra_body=reference)
    assert (said(made)["result"], made.agent_reference["version"]) == (7, "1")
    assert ana.openai(probe).responses.retrieve(made.id).output == made.output
    assert ana.http.get(f"/agents/{probe}/endpoint/protocols/openai/v1/responses/{made.id}").json()["id"] == made.id


def test_a_stream_arrives_in_order_and_is_stored(say, responses):
    events = list(say(COUNT, stream=True))
    assert [event.delta for event in events if event.type == "response.output_text.delta"] == ["0 ", "1 ", "2 "]
    assert events[-1].type == "response.completed"
    assert responses.retrieve(events[-1].response.id).output_text == "0 1 2 "


def test_a_client_cannot_pose_as_the_platform(say):
    honest = said(say("pass"))["user"]
    chosen = f"caresp_{'1' * 50}"
    headers = {"x-agent-user-id": "someone", "x-agent-response-id": chosen, "x-client-locale": "nl"}
    posing = say("result = context.client_headers", extra_headers=headers, extra_body={"response_id": chosen})
    assert (said(posing)["user"], said(posing)["result"]) == (honest, {"x-client-locale": "nl"})
    assert posing.id != chosen


def test_a_chain_forks_and_loses_only_what_is_deleted(say, responses):
    first = say("# one")
    second = say("# two", previous_response_id=first.id)
    third = say("# three", previous_response_id=second.id)
    assert texts(said(say("pass", previous_response_id=first.id))["history"])[::2] == ["# one"]
    listed = [item.to_dict() for item in responses.input_items.list(third.id, limit=2, order="asc")]
    assert texts(listed)[::2] == ["# one", "# two", "# three"]

    responses.delete(second.id)
    assert status(lambda: responses.retrieve(second.id)) == 404
    assert status(lambda: say("pass", previous_response_id=second.id)) == 404
    assert texts(said(say("pass", previous_response_id=third.id))["history"])[::2] == ["# one", "# three"]


def test_an_unstored_response_is_not_kept(say, responses):
    assert status(lambda: responses.retrieve(say("pass", store=False).id)) == 404
    assert status(lambda: say("pass", store=False, background=True)) == 400


def test_a_background_turn_is_polled_and_replayed(ana, probe, session, say, responses):
    with say(WAIT, background=True, stream=True) as stream:
        heard = next(event for event in stream if event.type == "response.created")
    response_id = heard.response.id
    assert responses.retrieve(response_id).status in ("queued", "in_progress")
    assert status(lambda: responses.delete(response_id)) == 400

    ana.project.agents.upload_session_file(probe, session, b"", path="go")
    rest = list(responses.retrieve(response_id, stream=True, starting_after=heard.sequence_number))
    assert [event.sequence_number for event in rest] == list(range(1, len(rest) + 1))
    assert rest[-1].response.output_text == "waiting, done"
    assert until(lambda: responses.retrieve(response_id).status == "completed")
    assert "completed already" in refusal(lambda: responses.cancel(response_id))[1]["message"]


def test_only_a_background_turn_is_cancelled(ana, probe, session, say, responses):
    running = say(WAIT, background=True)
    assert responses.cancel(running.id).status == responses.cancel(running.id).status == "cancelled"
    assert responses.retrieve(running.id).status == "cancelled"
    assert files(ana, probe, session) == ["cancelled"]
    assert status(lambda: responses.cancel(say("pass").id)) == 400


def test_hanging_up_cancels_a_foreground_turn(say, responses):
    with say(WAIT, stream=True) as stream:
        response_id = next(iter(stream)).response.id
    assert until(lambda: responses.retrieve(response_id).status == "cancelled")


def test_an_agent_that_dies_fails_its_turn_and_comes_back(say, responses):
    events = list(say(DIE, stream=True))
    assert events[-1].type == "response.failed"
    assert events[-1].sequence_number == events[-2].sequence_number + 1
    assert responses.retrieve(events[-1].response.id).status == "failed"

    with pytest.raises(Exception, match="stopped before it finished") as failure:
        say("os._exit(1)")
    assert (failure.value.status_code, failure.value.response.headers["x-should-retry"]) == (502, "false")

    background = say(DIE, background=True)
    assert until(lambda: responses.retrieve(background.id).status == "failed")
    assert said(say("result = 'back'"))["result"] == "back"


@given(st.lists(st.dictionaries(st.text(), st.text())), st.data())
async def test_events_survive_any_cutting_of_their_stream(events, data):
    stream = b"".join(event_frame("name", event) for event in events) + b"data: {torn"
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))

    async def chunks():
        for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
            yield stream[start:end]

    assert [event async for frames in event_frames(chunks()) for event in events_in(frames)] == events
