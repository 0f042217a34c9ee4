"""`innkeep verify` against a sound deployment, and against one broken on purpose at each boundary."""

import json
import uuid

import httpx
import pytest

from innkeep.cli import app
from tests.support import said
from tests.verify.proxy import proxy

USER = "x-ms-user-identity"


@pytest.fixture
def verify(inn, tmp_path, capsys):
    """The exit status and the boundaries that did not pass, through a proxy that does this damage."""

    def sessions(agent):
        return {each.agent_session_id for each in inn.admin.project.agents.list_sessions(agent, limit=100)}

    def run(agent, damage=lambda _: None, key=None):
        before = sessions(agent)
        with proxy(inn, tmp_path, damage) as (endpoint, ca), pytest.raises(SystemExit) as ended:
            keys = ["--key", key or inn.app.key, "--plain-key", inn.caller("solo").key]
            app(["verify", endpoint, "--agent", agent, "--ca", str(ca), "--json", *keys])
        findings = json.loads(capsys.readouterr().out or "[]")
        assert sessions(agent) == before, "it deletes its own sessions, and only those"
        assert all(each["cure"] for each in findings if each["outcome"] == "failed")
        return ended.value.code, {each["boundary"]: each["outcome"] for each in findings if each["outcome"] != "passed"}

    return run


def bo_becomes_ana(where):
    def damage(request):
        if where(request) and request.headers.get(USER, "").endswith("-b"):
            request.headers[USER] = request.headers[USER].removesuffix("-b") + "-a"

    return damage


def is_turn(request):
    return request.method == "POST" and request.url.path.endswith(("/responses", "/invocations"))


@pytest.mark.parametrize("agent", ["probe", "counter", "pool"])
def test_a_sound_deployment_passes(verify, request, agent):
    assert verify(request.getfixturevalue(agent)) == (0, {})


@pytest.mark.parametrize(
    ("boundary", "where"),
    [
        ("listing", lambda request: request.url.path.endswith("/sessions")),
        ("files", lambda request: "/files" in request.url.path),
        ("history", lambda request: request.method == "GET" and "/responses/" in request.url.path),
        ("history", lambda request: request.method == "GET" and "/conversations/" in request.url.path),
        ("entry", lambda request: request.method == "GET" and request.url.path.split("/")[-2] == "sessions"),
    ],
)
def test_identities_merged_on_some_routes_fail_that_boundary_alone(verify, probe, boundary, where):
    assert verify(probe, bo_becomes_ana(where)) == (1, {boundary: "failed"})


def test_a_pool_that_shares_history_fails(verify, pool):
    damage = bo_becomes_ana(lambda request: request.method == "GET" and "/responses/" in request.url.path)
    assert verify(pool, damage) == (1, {"history": "failed", "pool": "failed"})


def test_everyone_merged_into_a_real_user_fails_and_costs_that_user_nothing(verify, probe, ana):
    turn = ana.say(probe, "pass")

    def damage(request):
        request.headers[USER] = ana.name

    assert verify(probe, damage) == (1, dict.fromkeys(["listing", "files", "history", "entry", "fallback"], "failed"))
    assert said(ana.openai(probe).responses.retrieve(turn.id))


def test_one_session_for_all_fails(verify, counter):
    session = uuid.uuid4().hex

    def damage(request):
        if is_turn(request) and USER in request.headers:
            request.url = request.url.copy_set_param("agent_session_id", session)

    status, outcomes = verify(counter, damage)
    assert (status, outcomes["sessions"]) == (1, "failed")


def test_a_dropped_header_fails(verify, counter):
    def damage(request):
        request.headers.pop(USER, None)

    status, outcomes = verify(counter, damage)
    assert (status, outcomes["sessions"], outcomes["permission"]) == (1, "failed", "failed")


def test_sharing_that_the_version_does_not_declare_fails(verify, counter):
    assert verify(counter, lambda request: request.headers.update({"x-innkeep-session-sharing": "shared"})) == (
        1,
        {"entry": "failed"},
    )


def test_a_gateway_that_lends_its_key_fails(inn, verify, counter):
    lent = {"authorization": f"Bearer {inn.app.key}"}
    assert verify(counter, lambda request: request.headers.update(lent)) == (1, {"permission": "failed"})


def test_a_key_that_falls_back_to_itself_fails(inn, verify, counter):
    assert verify(counter, key=inn.caller("both", "delegate", "invoke").key) == (1, {"fallback": "failed"})


def test_an_outage_or_the_wrong_key_is_no_pass(inn, verify, counter):
    def damage(request):
        return httpx.Response(503) if "/files" in request.url.path and request.headers[USER].endswith("-b") else None

    assert verify(counter, damage) == (2, {"files": "error"})
    assert verify(counter, key=inn.admin.key) == (2, {})
