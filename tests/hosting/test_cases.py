"""Faults that people have reported in similar products."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from azure.ai.projects import AIProjectClient

from innkeep.testing.guest import KeyCredential
from tests.support import refusal, said, status

WRITE = "(home / 'draft').write_text('dear Sam')"
READ = "result = (home / 'draft').read_text()"


def test_one_users_workflow_state_does_not_reach_the_next(inn, framework, ana, bo):
    both_at_the_model = Barrier(2, timeout=120)
    inn.model.script = lambda request: (both_at_the_model.wait(), "Noted.")[1]
    with ThreadPoolExecutor() as turns:
        anas = turns.submit(ana.say, framework, "My budget is 4,200.")
        bos = turns.submit(bo.say, framework, "What is my budget?")
    anas, bos = anas.result(), bos.result()
    assert anas.status == bos.status == "completed"
    assert anas.agent_session_id != bos.agent_session_id

    assert status(lambda: bo.say(framework, "And now?", previous_response_id=anas.id)) == 404
    assert status(lambda: bo.say(framework, "And now?", session=anas.agent_session_id)) == 403
    inn.model.say("I don't know.")
    bo.say(framework, "What is my budget, again?", session=bos.agent_session_id, previous_response_id=bos.id)
    shown_for_bo = [request.text for request in inn.model.requests if "What is my budget" in request.text]
    assert len(shown_for_bo) == 2
    assert not any("4,200" in text for text in shown_for_bo)


def test_a_follow_up_never_lands_in_a_new_sandbox_silently(probe, ana):
    client = ana.openai(probe)
    conversation = client.conversations.create().id
    first = ana.say(probe, WRITE, conversation=conversation)

    def follow_up(**how):
        raw = client.responses.with_raw_response.create(input=READ, **how)
        return said(raw.parse())["result"], raw.headers["x-innkeep-session"]

    assert follow_up(extra_body={"agent_session_id": first.agent_session_id}) == ("dear Sam", "existing")
    assert follow_up(conversation=conversation) == ("dear Sam", "existing")
    assert follow_up(previous_response_id=first.id) == ("raised FileNotFoundError", "new")


def test_a_failed_start_names_its_session_and_keeps_its_log(inn, ana, tmp_path):
    (tmp_path / "main.py").write_text("print('TRAVEL_API_URL is not set')\nraise SystemExit(2)\n")
    agent = inn.deploy(tmp_path, "misconfigured")
    code, error = refusal(lambda: ana.say(agent, "hello"))
    [session] = ana.project.agents.list_sessions(agent)
    assert (code, error["code"], session.status) == (424, "session_not_ready", "failed")
    assert session.agent_session_id in error["message"]
    assert "status 2" in error["message"]
    log = ana.project.agents.get_session_log_stream(agent, "1", session.agent_session_id)
    assert b"TRAVEL_API_URL is not set" in b"".join(log)


def test_the_stock_sdk_needs_only_an_endpoint_a_credential_and_a_ca(inn, probe, monkeypatch):
    for name, value in inn.trust.items():
        monkeypatch.setenv(name, value)
    with AIProjectClient(inn.url, KeyCredential(inn.app.key)) as project:
        responses = project.get_openai_client(agent_name=probe).responses
        anas = responses.create(input=WRITE, extra_headers={"x-ms-user-identity": "ana"})
        as_bo = {"x-ms-user-identity": "bo"}
        assert said(responses.create(input=READ, extra_headers=as_bo))["result"] == "raised FileNotFoundError"
        assert status(lambda: project.agents.get_session(probe, anas.agent_session_id, headers=as_bo)) == 403
