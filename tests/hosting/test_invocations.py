import pytest


@pytest.fixture
def route(counter):
    return f"/agents/{counter}/endpoint/protocols/invocations"


def test_only_the_query_chooses_the_session(route, ana, bo):
    session = ana.http.post(route).headers["x-agent-session-id"]
    assert ana.http.post(route, params={"agent_session_id": session}).json()["count"] == 2
    elsewhere = ana.http.post(route, json={"agent_session_id": session}, headers={"x-agent-session-id": session})
    assert (elsewhere.json()["count"], elsewhere.headers["x-innkeep-session"]) == (1, "new")
    assert bo.http.post(route, params={"agent_session_id": session}).status_code == 403


def test_any_body_goes_in_and_no_credential_does(route, ana):
    sent = {"content-type": "image/png", "cookie": "a=b", "x-agent-invocation-id": "mine", "x-client-app": "kiosk"}
    answer = ana.http.post(route, content=b"\x89\xff\x00", headers=sent)
    seen = answer.json()["headers"]
    assert (answer.json()["body"], seen["content-type"], seen["x-client-app"]) == ("89ff00", "image/png", "kiosk")
    assert not {"authorization", "cookie", "x-ms-user-identity"} & set(seen)
    assert seen["x-agent-invocation-id"] == answer.headers["x-agent-invocation-id"] != "mine"


def test_any_answer_comes_out_and_cannot_act_on_the_servers_origin(route, ana):
    page = ana.http.post(route, params={"as": "page"})
    assert (page.status_code, page.text, page.headers["x-own"]) == (418, "<script>1</script>", "kept")
    assert "set-cookie" not in page.headers
    assert page.headers["content-security-policy"].startswith("sandbox")

    session = {"agent_session_id": page.headers["x-agent-session-id"]}
    assert ana.http.post(route, params={"as": "events", **session}).text == "data: one\n\ndata: two\n\n"
    assert "event: error" in ana.http.post(route, params={"as": "broken-events", **session}).text


def test_a_follow_up_finds_its_session_for_its_user_only(route, ana, bo):
    first = ana.http.post(route).headers
    invocation = first["x-agent-invocation-id"]
    followed = ana.http.get(f"{route}/{invocation}")
    assert (followed.json(), followed.headers["x-agent-session-id"]) == (
        {"id": invocation},
        first["x-agent-session-id"],
    )
    assert bo.http.get(f"{route}/{invocation}").status_code == 404
    described = ana.http.get(f"{route}/docs/openapi.json", params={"agent_session_id": first["x-agent-session-id"]})
    assert described.json()["info"]["title"] == "counter"


def test_a_protocol_that_the_version_does_not_declare_is_refused(probe, ana):
    refused = ana.http.post(f"/agents/{probe}/endpoint/protocols/invocations")
    assert (refused.status_code, "does not declare" in refused.text) == (400, True)
    assert list(ana.project.agents.list_sessions(probe)) == []
