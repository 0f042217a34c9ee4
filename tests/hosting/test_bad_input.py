"""Spoils each route's valid request from route_rules/, as the user whose ids it holds."""

import json
import random
import re
from dataclasses import replace
from urllib.parse import quote

import pytest

from innkeep.settings import PROJECT_PATH
from innkeep.wire import MAX_BODY_BYTES
from tests.hosting.route_rules import ADMIN, OPEN
from tests.hosting.routes import ruled_routes
from tests.hosting.world import Request, World

TRIES_PER_RULE = 8
TEXTS = ["", " ", "\0", "é🐝", "a" * 3000, "../..", "%", "'\"\\", "\r\n", "-1", "1e999", "9" * 30, "{x}", "\u2028"]
VALUES = [*TEXTS, None, True, -1, 2**70, 1e308, float("nan"), [], [None], [[]], [{}], {}, {"id": {}}, {"type": []}]
BODIES = [
    b"{",
    b'{"a": NaN}',
    b"[]",
    b"null",
    b'"text"',
    b"\xff\xfe{\0}\0",
    b'{"a": "\\ud800"}',
    b"[" * 5000,
    b'{"a":' + b"9" * 5000 + b"}",
]
PARAMETERS = ["limit", "order", "after", "before", "path", "stream", "starting_after", "agent_session_id", "force"]
HEADERS = ["content-type", "if-match", "x-innkeep-session-sharing", "x-memory-user-id", "x-client-note", "accept"]

# One base path, and one application, is enough for each rule. What deletes comes last.
ROUTES = list({repr(rule): (route, rule) for route, rule in reversed(ruled_routes()) if rule.others != OPEN}.values())
ROUTES.sort(key=lambda pair: (pair[0].method == "DELETE", pair[1].others == ADMIN, -len(pair[1].route)))


@pytest.fixture(scope="module")
def world(new_inn):
    with new_inn() as inn, inn.database() as database:
        inn.admin.openai().conversations.create()  # a first write stores the subject, which must not count later
        yield World(inn, database)


def with_one_value_spoilt(value, chance):
    if isinstance(value, dict) and value and chance.random() < 0.9:
        name = chance.choice(sorted(value))
        return value | {name: with_one_value_spoilt(value[name], chance)}
    if isinstance(value, list) and value and chance.random() < 0.7:
        return [with_one_value_spoilt(value[0], chance), *value[1:]]
    return chance.choice(VALUES)


def spoilt(world, route, rule, chance):
    request, text = world.request(route, rule), chance.choice(TEXTS)
    names = re.findall(r"\{(\w+)\}", route.path)
    part = chance.choice(["query", "header", *["path"] * bool(names), *["value"] * 4 * (rule.json is not None)])
    if part == "path":
        segment = quote(text, safe="").replace(".", "%2E")
        return world.request(route, replace(rule, ids=rule.ids | {chance.choice(names): segment}))
    if part == "query":
        return replace(request, target=f"{request.target}&{chance.choice([*rule.query, *PARAMETERS])}={quote(text)}")
    if part == "header":
        return request.with_headers({chance.choice(HEADERS): quote(text) or "?"})
    return replace(request, body=json.dumps(with_one_value_spoilt(json.loads(request.body), chance)).encode())


def sender(world, route, rule):
    if route.app == "PLATFORM":
        return lambda request: world.send_from_sandbox(world.first, request)
    return lambda request: world.send(world.inn.admin if rule.others == ADMIN else world.first, request)


def check_refusal(answer, request):
    context = f"{answer.status_code} {answer.text[:300]} for {str(request)[:600]}"
    assert answer.status_code < 500 or answer.status_code == 501, context
    if "content-security-policy" not in answer.headers:  # otherwise it is the agent's own answer
        error = answer.json()["error"]
        assert error["code"] and error["message"], context
        assert answer.headers["x-should-retry"] == "false", context


@pytest.mark.parametrize(("route", "rule"), ROUTES, ids=[f"{route.app} {route}" for route, _ in ROUTES])
def test_bad_input_is_refused_in_foundrys_shape_and_changes_nothing(world, route, rule):
    send, chance = sender(world, route, rule), random.Random(str(route))
    requests = [spoilt(world, route, rule, chance) for _ in range(TRIES_PER_RULE)]
    if rule.json is not None:
        requests += [replace(world.request(route, rule), body=body) for body in chance.sample(BODIES, 3)]
    if rule.destroys or route.method == "DELETE" or route.path.endswith(":disable"):
        valid = world.request(route, rule).target.partition("?")[0]
        requests = [request for request in requests if not request.target.startswith(valid + "?")]

    world.run(world.first, "pass")  # an earlier request may have stopped the session
    rows = world.rows()
    for request in requests:
        answer = send(request)
        if answer.is_error:
            check_refusal(answer, request)
        if answer.is_error and "x-agent-session-id" not in answer.headers:
            assert world.rows() == rows, str(request)[:600]
        elif route.method != "GET" or "x-agent-session-id" in answer.headers:
            rows = world.rows()


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_a_body_that_is_no_json_object_is_refused(world, body):
    request = Request("POST", f"{PROJECT_PATH}/openai/v1/responses", {"content-type": "application/json"}, body)
    answer = world.send(world.first, request)
    assert answer.status_code == 400
    check_refusal(answer, request)


def test_a_body_over_the_limit_is_refused_even_if_its_length_is_not_declared(world):
    pieces = (b" " * 2**20 for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    answer = world.first.http.post("/openai/v1/conversations", content=pieces)
    assert answer.status_code == 413 and "32 MiB" in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=b", b"not a part"),
        ("multipart/form-data; boundary=b", b"--b\r\n\r\nno name\r\n--b--"),
        ("multipart/form-data; boundary=b", b'--b\r\ncontent-disposition: form-data; name="metadata"\r\n\r\n{'),
        ("multipart/mixed; boundary=b", b"--b--"),
        ("application/json", b"{}"),
    ],
)
def test_a_broken_upload_is_refused(world, kind, body):
    request = Request("POST", f"{PROJECT_PATH}/agents/broken/versions", {"content-type": kind}, body)
    answer = world.send(world.inn.admin, request)
    assert answer.status_code == 400
    check_refusal(answer, request)


def test_json_as_editors_save_it_is_read(world):
    saved = json.dumps({"metadata": {"topic": "café"}}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert world.first.http.post("/openai/v1/conversations", content=saved).json()["metadata"] == {"topic": "café"}


def test_a_header_that_is_not_ascii_harms_no_turn(world):
    path = world.fill("/agents/{agent}/endpoint/protocols/openai/responses")
    answer = world.first.http.post(path, json={"input": "pass"}, headers={"x-client-note": b"caf\xe9"})
    assert answer.json()["status"] == "completed"
