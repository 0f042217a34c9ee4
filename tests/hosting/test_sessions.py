import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import SAMPLE_AGENTS, files_holding, refusal, said, status, until

WRITE = "(home / 'note').write_text('tea')"
READ = "result = (home / 'note').read_text()"
SHARED = {"x-innkeep-session-sharing": "shared"}


def chosen_id():
    return f"chosen-{uuid.uuid4().hex}"


def made_ahead(guest, agent, **options):
    return guest.project.agents.create_session(agent, {}, **options).agent_session_id


def test_a_session_stops_resumes_and_is_deleted_with_its_files(inn, probe, ana):
    agents, marker = ana.project.agents, uuid.uuid4().hex
    session = ana.say(probe, f"(home / 'note').write_text('{marker}'); print('{marker}')", store=False).agent_session_id
    assert agents.get_session(probe, session).status == "active"

    for _ in range(2):
        agents.stop_session(probe, session)
    stopped = agents.get_session(probe, session)
    assert (stopped.status, (stopped.expires_at - stopped.last_accessed_at).days) == ("idle", 30)
    assert said(ana.say(probe, READ, session=session, store=False))["result"] == marker
    assert files_holding(inn, marker)

    for _ in range(2):
        agents.delete_session(probe, session)
    assert files_holding(inn, marker) == []
    assert status(lambda: agents.get_session(probe, session)) == 404
    assert refusal(lambda: ana.say(probe, READ, session=session))[1]["code"] == "session_not_found"


def test_one_name_under_two_callers_or_in_two_cases_is_two_users(inn, probe, ana):
    first = ana.say(probe, "pass")
    for namesake in (inn.user(ana.name, of="other-app"), inn.user(ana.name.upper())):
        code, error = refusal(lambda guest=namesake: guest.say(probe, "pass", session=first.agent_session_id))
        assert (code, error["code"]) == (403, "session_not_accessible")
    assert ana.name not in said(first)["user"]


def test_an_admin_manages_any_session_but_takes_no_turn_in_it(inn, probe, ana):
    session = made_ahead(ana, probe)
    ana.project.agents.upload_session_file(probe, session, b"tea", path="note")
    assert b"".join(inn.admin.project.agents.download_session_file(probe, session, path="note")) == b"tea"
    assert status(lambda: inn.admin.say(probe, READ, session=session)) == 403

    both = inn.caller("admin-app", "admin", "delegate")
    assert status(lambda: both.project.agents.get_session(probe, session, headers=ana.headers)) == 403


def test_one_of_many_racing_users_claims_an_unclaimed_session(inn, probe):
    session = made_ahead(inn.app, probe)
    users = [inn.user(f"racer-{number}") for number in range(8)]

    def enter(user):
        body = {"input": "pass", "agent_session_id": session}
        return user.http.post(f"/agents/{probe}/endpoint/protocols/openai/responses", json=body).status_code

    with ThreadPoolExecutor(len(users)) as racers:
        assert sorted(racers.map(enter, users)) == [200] + [403] * 7


def test_after_a_claim_the_caller_may_only_stop_and_delete(inn, probe, ana):
    agents, session = inn.app.project.agents, made_ahead(inn.app, probe)
    agents.upload_session_file(probe, session, b"tea", path="note")
    assert status(lambda: ana.project.agents.download_session_file(probe, session, path="note")) == 403
    assert said(ana.say(probe, READ, session=session))["result"] == "tea"

    assert status(lambda: agents.get_session(probe, session)) == 403
    assert status(lambda: agents.download_session_file(probe, session, path="note")) == 403
    assert status(lambda: agents.upload_session_file(probe, session, b"x", path="other")) == 403
    assert session not in [listed.agent_session_id for listed in agents.list_sessions(probe)]
    agents.stop_session(probe, session)
    agents.delete_session(probe, session)
    assert list(ana.project.agents.list_sessions(probe)) == []


def test_a_users_upload_claims_so_that_the_next_user_cannot_inherit_it(inn, probe, ana, bo):
    session = made_ahead(inn.app, probe)
    ana.project.agents.upload_session_file(probe, session, b"passport", path="note")
    assert status(lambda: bo.say(probe, READ, session=session)) == 403


def test_a_refused_turn_claims_and_makes_nothing(inn, probe, ana, bo):
    session, unknown = made_ahead(inn.app, probe), f"caresp_{'0' * 50}"
    assert status(lambda: bo.say(probe, "pass", session=session, previous_response_id=unknown)) == 404
    assert status(lambda: bo.say(probe, "pass", previous_response_id=unknown)) == 404
    assert status(lambda: bo.say(probe, "pass", temperature="warm")) == 400
    assert list(bo.project.agents.list_sessions(probe)) == []
    assert ana.say(probe, "pass", session=session).status == "completed"


def test_a_shared_session_shares_files_with_the_callers_users_only(inn, pool, ana, bo):
    session = chosen_id()
    first = ana.say(pool, WRITE, session=session)
    second = said(bo.say(pool, READ, session=session))
    assert second["result"] == "tea"
    assert second["user"] != said(first)["user"]
    assert status(lambda: bo.openai(pool).responses.retrieve(first.id)) == 404
    assert status(lambda: inn.user(bo.name, of="other-app").say(pool, READ, session=session)) == 403

    for guest in (ana, inn.app):
        assert status(lambda guest=guest: guest.project.agents.get_session_log_stream(pool, "1", session)) == 403
    assert "POST /responses" in inn.session_log(pool, session)
    assert status(lambda: bo.project.agents.delete_session(pool, session)) == 403
    inn.app.project.agents.delete_session(pool, session)


def test_sharing_is_declared_at_creation_and_never_for_a_session_on_demand(probe, pool, ana, bo):
    declared = made_ahead(ana, probe, headers=SHARED)
    assert bo.project.agents.get_session(probe, declared)["access"] == "shared"

    private = made_ahead(ana, probe)
    assert status(lambda: bo.say(probe, "pass", session=private, extra_headers=SHARED)) == 403
    on_demand = ana.say(pool, "pass", extra_headers=SHARED).agent_session_id
    assert status(lambda: bo.say(pool, "pass", session=on_demand)) == 403


def test_a_chosen_id_can_be_used_again_and_brings_nothing_back(probe, ana, bo):
    session = chosen_id()
    ana.say(probe, WRITE, session=session)
    assert status(lambda: ana.project.agents.create_session(probe, {"agent_session_id": session})) == 409
    ana.project.agents.delete_session(probe, session)
    assert said(bo.say(probe, READ, session=session))["result"] == "raised FileNotFoundError"


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_a_listing_survives_the_deletion_of_what_it_has_listed(probe, ana, order):
    made, listed = [made_ahead(ana, probe) for _ in range(7)], []
    for session in ana.project.agents.list_sessions(probe, limit=2, order=order):
        listed.append(session.agent_session_id)
        ana.project.agents.delete_session(probe, session.agent_session_id)
    assert listed == (made if order == "asc" else made[::-1])


def test_a_log_is_followed_while_the_sandbox_runs(inn, probe, ana):
    session = ana.say(probe, "print('before')").agent_session_id
    log = ana.project.agents.get_session_log_stream(probe, "1", session)
    ana.say(probe, "import sys; print('<b>during</b>', file=sys.stderr)", session=session)
    inn.make_idle(probe, session)
    frames = b"".join(log).decode()
    assert frames.startswith("event: log\ndata: {")
    assert '"stream":"stdout","message":"before"' in frames
    assert '"stream":"stderr","message":"<b>during</b>"' in frames


def test_the_idle_timeout_waits_for_a_background_turn_and_keeps_the_files(inn, ana):
    agent = inn.deploy(SAMPLE_AGENTS / "probe", "sleepy", session_configuration={"idle_timeout_seconds": 1})
    slow = f"await asyncio.sleep(3); {WRITE}; result = cancelled.is_set()"
    started = ana.say(agent, slow, background=True)
    until(lambda: ana.project.agents.get_session(agent, started.agent_session_id).status == "idle")
    assert said(ana.openai(agent).responses.retrieve(started.id))["result"] is False
    assert said(ana.say(agent, READ, session=started.agent_session_id))["result"] == "tea"


def test_sessions_and_history_expire(start_inn):
    inn = start_inn("--sweep-interval=0.2")
    agent, ana = inn.deploy(SAMPLE_AGENTS / "probe"), inn.user("ana")
    client = ana.openai(agent)
    conversation = client.conversations.create().id
    first = ana.say(agent, "(home / 'note').write_text('quince' + 'jelly')", conversation=conversation)
    alone = ana.say(agent, "# marmalade", session=first.agent_session_id)

    inn.restart("--sweep-interval=0.2", "--session-retention-days=0.000001")
    until(lambda: not files_holding(inn, "quincejelly"))
    assert status(lambda: ana.say(agent, "pass", session=first.agent_session_id)) == 404

    inn.restart("--sweep-interval=0.2")
    later = client.responses.with_raw_response.create(input=READ, conversation=conversation)
    assert later.headers["x-innkeep-session-replaces"] == first.agent_session_id
    assert len(said(later.parse())["history"]) == 2

    inn.restart("--sweep-interval=0.2", "--history-retention-days=0.000001")
    until(lambda: not files_holding(inn, "marmalade") and not files_holding(inn, "quince"))
    assert status(lambda: client.responses.retrieve(alone.id)) == 404
    assert status(lambda: client.conversations.retrieve(conversation)) == 404
