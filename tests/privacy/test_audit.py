import json

from sqlalchemy import func, select

from innkeep.db.tables.privacy import audit_events
from tests.support import said, status, until


def events(inn, **filters):
    return inn.admin.http.get("/audit", params={"limit": 100, **filters}).raise_for_status().json()["data"]


def test_delegation_says_who_acted_for_whom_and_repeats_are_counted(inn, probe, ana):
    first = said(ana.say(probe, "pass"))
    for _ in range(4):
        ana.say(probe, "pass", session=first["session"])
    found = events(inn, user_id=first["user"], kind="delegation")
    assert sum(event["count"] for event in found) == 5 and len(found) <= 2
    expected = {"caller": "app", "key_id": ana.key[:16], "action": "create_response", "agent": probe}
    assert found[0].items() >= (expected | {"resource": first["session"], "status": 200}).items()
    assert "delegate role" in found[0]["reason"]


def test_a_refusal_has_the_reason_that_the_asker_was_not_told(inn, probe, ana, bo):
    turn, bos = ana.say(probe, "pass"), said(bo.say(probe, "pass"))["user"]
    assert status(lambda: bo.say(probe, "pass", session=said(turn)["session"])) == 403
    assert status(lambda: bo.openai(probe).responses.retrieve(turn.id)) == 404
    response, session = events(inn, user_id=said(turn)["user"], kind="refusal")
    assert (session["user_id"], session["owner_id"], session["status"]) == (bos, said(turn)["user"], 403)
    assert session["reason"] == "session_not_accessible: the session belongs to someone else"
    assert response["reason"] == "not_found: the response belongs to someone else"


def test_a_header_without_its_role_and_a_sandbox_out_of_bounds_are_recorded(inn, probe, ana, word):
    assert inn.caller(word).http.get("/agents", headers=ana.headers).status_code == 403
    assert [event["reason"] for event in events(inn, caller=word, kind="refusal")] == ["delegation_not_permitted"]
    turn = said(ana.say(probe, "result = (await platform('GET', '/users'))[0]"))
    (event,) = events(inn, user_id=turn["user"], kind="refusal")
    assert (event["source"], event["agent"], event["status"]) == ("sandbox", probe, 403)


def test_an_admins_look_is_on_disk_before_the_answer(inn, probe, ana):
    turn = said(ana.say(probe, "(home / 'note').write_text('x')"))
    assert b"".join(inn.admin.project.agents.download_session_file(probe, turn["session"], path="note")) == b"x"
    query = select(audit_events.c.action).filter_by(kind="admin_access", user_id=turn["user"])
    with inn.database() as database:
        assert database.read_now(lambda db: db.scalars(query).all()) == ["download_file"]
    list(inn.admin.project.agents.list_sessions(probe))
    assert events(inn, kind="admin_access", action="list_sessions")


def test_sharing_deploys_and_keys_are_recorded(inn, pool, ana, word):
    user = said(ana.say(pool, "pass", session=word))["user"]
    assert [event["reason"] for event in events(inn, kind="sharing", user_id=user)] == [
        "the version declares the session shared"
    ]
    assert "the version declares session_sharing" in [event["reason"] for event in events(inn, agent=pool, order="asc")]
    assert events(inn, kind="deploy", agent=pool)[-1]["resource"]
    key = inn.caller(word, "invoke", "delegate").key
    (event,) = events(inn, kind="key", caller=word)
    assert (event["resource"], event["reason"]) == (key[:16], "an operator gave the roles delegate,invoke")


def test_nothing_that_a_client_chose_reaches_the_trail(inn, probe, bo, word):
    user = inn.user(word)
    user.say(probe, f"'{word}'", session=word)
    for guest in (user, bo, inn.admin, inn.app):
        for path in (
            f"/agents/{probe}/endpoint/sessions/{word}/files/content?path={word}",
            f"/agents/{probe}/endpoint/sessions/{word}",
            f"/agents/{word}/endpoint/protocols/openai/responses/{word}",
            f"/users/{word}/{word}",
            f"/users?search={word}",
            f"/{word}",
        ):
            guest.http.get(path)
        guest.http.post(f"/memory_stores/{word}:search_memories", json={"scope": word})
        guest.http.post(f"/agents/{word}/endpoint/protocols/openai/conversations")
    user.http.get("/agents", headers={"authorization": f"Bearer ink_{word}"})
    assert events(inn)
    with inn.database() as database:
        assert word not in str(database.read_now(lambda db: db.execute(select(audit_events)).all()))


def test_strangers_cannot_grow_the_trail(inn, word):
    def anonymous():
        return [event for event in events(inn, action="authenticate") if event["source"] == "anonymous"]

    before = sum(event["count"] for event in anonymous())
    for number in range(50):
        inn.app.http.get(f"/agents/{word}{number}", headers={"authorization": f"Bearer ink_{number}"})
    assert sum(event["count"] for event in anonymous()) == before + 50 and len(anonymous()) <= 4


def test_the_command_searches_by_name(probe, ana, innkeep):
    user = said(ana.say(probe, "pass"))["user"]
    assert {event["user_id"] for event in json.loads(innkeep("audit", "--user", ana.name, "--json").stdout)} == {user}
    table = innkeep("audit", "--kind", "delegation", "--since", "2020-01-01").stdout
    assert user in table and ana.name not in table


def test_events_survive_a_shutdown_and_end_with_their_retention(start_inn):
    inn = start_inn()
    inn.user("ana").http.post("/openai/v1/conversations").raise_for_status()
    inn.restart()
    assert events(inn, kind="delegation")
    inn.restart("--audit-retention-days", "0.000001", "--sweep-interval", "0.1")
    with inn.database() as database:
        until(lambda: not database.read_now(lambda db: db.scalar(select(func.count()).select_from(audit_events))))
