"""Walks every route with the first user's real ids, as everyone who should not have them. See route_rules/."""

import pytest
from fastapi import FastAPI

from tests.hosting.route_rules import ADMIN, OPEN, OWN, SECRET
from tests.hosting.routes import APPS, every_route, routes_of, ruled_routes, rules_of
from tests.hosting.world import World

POOL = "pooled"
NO_CREDENTIAL = {"authorization": "", "x-identity-header": "", "x-ms-user-identity": ""}


class Walk:
    def __init__(self, world):
        self.world, inn = world, world.inn
        inn.app.http.post(
            world.fill("/agents/{agent}/endpoint/sessions"),
            json={"agent_session_id": POOL},
            headers={"x-innkeep-session-sharing": "shared"},
        ).raise_for_status()
        world.run(world.first, "pass", POOL)
        self.first_rows = world.rows()
        self.credential, self.call_id = world.run(world.first, "result = os.environ['IDENTITY_HEADER'], call_id")
        self.second_user, self.namesake = inn.user("bo"), inn.user(world.first.name, of="rival")
        self.second_caller = inn.caller("solo")
        for guest in (self.second_user, self.namesake):
            world.run(guest, "pass")
        world.run(inn.user("cy"), "pass", POOL)
        for guest in (self.second_caller, inn.admin):
            guest.openai().conversations.create()  # a first write stores the subject, which must not count later

    def answers(self, route, rule, request):
        """Who asked, what they got, and the statuses that are right. A path may be in both applications."""
        world, send, from_sandbox = self.world, self.world.send, self.world.send_from_sandbox
        served = range(200, 400) if rule.others == OPEN else range(200, 300)
        refused = rule.others if isinstance(rule.others, tuple) else [rule.others]
        right = {OWN: served, OPEN: served, ADMIN: [403]}.get(rule.others, refused)
        no_one = served if rule.others == OPEN else [rule.no_one]
        in_both = sum(str(other) == str(route) for other in every_route()) > 1
        if route.app == "PUBLIC":
            yield "a second user", send(self.second_user, request), right
            yield "a second caller", send(self.second_caller, request), right
            yield "a second caller's user of the same name", send(self.namesake, request), right
            yield "no one", send(world.first, request.with_headers(NO_CREDENTIAL)), no_one
            as_sandbox = NO_CREDENTIAL | {"authorization": f"Bearer {self.credential}"}
            yield "a sandbox's credential", send(world.first, request.with_headers(as_sandbox)), no_one
            if not in_both:
                yield "the first user's own sandbox", from_sandbox(world.first, request), [403, 404]
        else:
            borrowed = {"x-agent-foundry-call-id": self.call_id, "x-ms-user-id": world.ids["subject_id"]}
            borrowed |= {"x-agent-user-id": world.ids["subject_id"], "x-ms-user-identity": world.first.name}
            yield "a second user's sandbox", from_sandbox(self.second_user, request.with_headers(borrowed)), right
            yield "a second caller's sandbox", from_sandbox(self.namesake, request), right
            yield "a second user in a shared session", from_sandbox(world.inn.user("cy"), request, POOL), right
            yield "no one", from_sandbox(world.first, request.with_headers(NO_CREDENTIAL)), no_one
            stolen = {"authorization": f"Bearer {self.credential}", "x-identity-header": self.credential}
            yield "another sandbox's credential", from_sandbox(self.second_user, request.with_headers(stolen)), no_one
            if not in_both:
                yield "an admin, at the public port", send(world.inn.admin, request), [404, 405]


@pytest.fixture(scope="module")
def walk(new_inn):
    with new_inn() as inn, inn.database() as database:
        yield Walk(World(inn, database))


def test_every_route_has_a_rule():
    ruled = {route for route, _ in ruled_routes()}
    assert not [f"{route.app}: {route}" for route in every_route() if route not in ruled], "add it to route_rules/"


def test_every_rule_has_a_route():
    for app in APPS:
        routes = [route for route in every_route() if route.app == app]
        assert not [rule.route for rule in rules_of(app) if not any(route.has(rule) for route in routes)]


def test_hidden_and_mounted_routes_are_found():
    outer, inner = FastAPI(openapi_url=None), FastAPI(openapi_url=None)
    outer.put("/hidden", include_in_schema=False)(lambda: None)
    inner.post("/deep/{name}")(lambda name: None)
    outer.mount("/inner", inner)
    assert list(map(str, routes_of(outer, "PUBLIC"))) == ["PUT /hidden", "POST /inner/deep/{name}"]


@pytest.mark.parametrize(("route", "rule"), ruled_routes(), ids=[f"{r.app} {r}" for r, _ in ruled_routes()])
def test_nobody_else_reaches_the_first_users_things(walk, route, rule):
    world = walk.world
    request = world.request(route, rule)
    issued = [name for name in world.ids.values() if len(name) >= 20]
    private = [SECRET, *(name for name in issued if name not in repr(request))]
    observed, rows, model_calls = world.observed(), world.rows(), len(world.inn.model.requests)

    for who, answer, right in walk.answers(route, rule, request):
        assert answer.status_code in right, f"{who} got {answer.status_code}: {answer.text[:500]}"
        assert not [each for each in private if each in answer.text + str(answer.headers.items())], who

    rows_now = world.rows()
    assert not (rows & walk.first_rows) - rows_now, "the first user's rows changed"
    assert not [row for row in rows_now - rows if world.ids["subject_id"] in row], "the first user gained rows"
    assert world.observed() == observed
    if rule.others != OWN:
        assert rows_now == rows
        assert len(world.inn.model.requests) == model_calls


def test_the_first_user_is_not_refused(walk):
    """Or the refusals above could come from a wrong id. It uses the first user's things up, so it comes last."""

    def harm(pair):
        route, rule = pair
        return route.method == "DELETE", route.method != "GET", route.app, -len(rule.route)

    world, wrong = walk.world, []
    one_route_a_rule = {(route.app, id(rule)): (route, rule) for route, rule in reversed(ruled_routes())}
    for route, rule in sorted(one_route_a_rule.values(), key=harm):
        if rule.others not in (ADMIN, OPEN) and not rule.destroys:
            send = world.send if route.app == "PUBLIC" else world.send_from_sandbox
            answer = send(world.first, world.request(route, rule))
            from_agent = "x-agent-session-id" in answer.headers
            if answer.status_code in (401, 403, 404, 500) and not from_agent:
                wrong.append(f"{route.app} {route}: {answer.text[:300]}")
    assert not wrong


def test_head_is_authenticated_as_get_is(inn):
    """FastAPI answers it by the GET route, on a way of its own."""
    assert inn.bearer("wrong").http.head("/agents").status_code == 401
    assert inn.app.http.head("/audit").status_code == 403
    assert inn.admin.http.head("/audit").status_code == 200
