import json
import re

import pytest
from sqlalchemy import select

from innkeep.db.tables.identity import api_keys, subjects
from tests.identity.support import bearer, command
from tests.support import files_holding, refusal, said, status

USER = "x-ms-user-identity"


def test_a_key_is_made_listed_and_revoked_while_the_server_runs(inn):
    printed = command(inn, "keys", "create", "rotating", "--role", "invoke", "--role", "delegate").stdout
    assert re.fullmatch(r"ink_\w+\n", printed)
    key = printed.strip()
    made = bearer(inn, key).openai().conversations.create()

    listing = command(inn, "keys", "list", "--json").stdout
    [entry] = [each for each in json.loads(listing) if each["caller"] == "rotating"]
    assert (entry["roles"], entry["revoked_at"]) == (["delegate", "invoke"], None)
    assert key not in listing

    assert command(inn, "keys", "revoke", entry["id"]).returncode == 0
    assert status(lambda: bearer(inn, key).openai().conversations.retrieve(made.id)) == 401
    assert inn.caller("rotating").openai().conversations.retrieve(made.id).id == made.id


def test_only_a_digest_of_a_key_is_stored(start_inn):
    inn = start_inn()
    guest = inn.caller("hashed")
    assert guest.http.get("/agents").is_success
    secret = guest.key.rpartition("_")[2]
    with inn.database() as database:
        assert secret not in str(database.read_now(lambda db: db.execute(select(api_keys)).all()))
    assert not files_holding(inn, secret)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "two words", "--role", "invoke"], "letters, digits"),
        (["create", "app", "--role", "root"], "delegate"),
        (["revoke", "ink_000000000000"], "keys list"),
    ],
)
def test_a_wrong_keys_command_names_the_cause(inn, arguments, cause):
    done = command(inn, "keys", *arguments)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert cause in done.stderr


@pytest.mark.parametrize("form", ["", "Bearer", "Basic {key}", "{key}", "Bearer {key}0", "Bearer {id}", "Bearer é"])
def test_there_is_no_anonymous_mode(inn, form):
    credential = form.format(key=inn.admin.key, id=inn.admin.key[:16])
    answer = inn.admin.http.get("/agents", headers={"authorization": credential.encode()})
    assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    ("roles", "as_itself", "for_a_user", "manages"),
    [
        (["invoke"], 200, 403, False),
        (["delegate"], 400, 200, False),
        (["admin"], 200, 403, True),
        (["invoke", "delegate"], 200, 200, False),
        (["admin", "delegate"], 200, 200, True),
    ],
)
def test_what_each_role_may_do(inn, roles, as_itself, for_a_user, manages):
    http, call = inn.caller("-".join(roles), *roles).http, {"model": "m", "input": "hello"}
    inn.model.script = lambda _: "Hello."
    assert http.post("/openai/v1/responses", json=call).status_code == as_itself
    assert http.post("/openai/v1/responses", json=call, headers={USER: "ana"}).status_code == for_a_user
    assert http.delete("/agents/absent").status_code == (404 if manages else 403)
    assert http.delete("/agents/absent", headers={USER: "ana"}).status_code == 403


def test_the_old_isolation_key_is_refused_rather_than_ignored(inn):
    answer = inn.caller("old").http.post("/openai/v1/conversations", headers={"x-ms-user-isolation-key": "ana"})
    assert answer.status_code == 400 and USER in answer.json()["error"]["message"]


def test_a_middle_tier_that_forgets_the_user_is_stopped(inn, probe):
    code, error = refusal(lambda: inn.app.say(probe, "pass"))
    assert (code, error["code"]) == (400, "user_identity_required")


def test_an_admin_sees_everything_but_not_while_acting_for_a_user(inn, ana):
    made, both = ana.openai().conversations.create(), inn.caller("both", "admin", "delegate")
    assert both.openai().conversations.retrieve(made.id).id == made.id
    assert status(lambda: bearer(inn, both.key, ana.name).openai().conversations.retrieve(made.id)) == 404


@pytest.mark.parametrize("users", [[""], ["a b"], ["a,b"], ["../a"], ["é"], ["a" * 257], ["ana", "bo"], ["ana", "ana"]])
def test_a_malformed_user_header_is_refused(inn, users):
    answer = inn.app.http.post("/openai/v1/conversations", headers=[(USER, user.encode()) for user in users])
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, "invalid_user_identity")


def test_users_are_compared_exactly_and_within_their_caller(inn):
    name = "Cy.d_e:f-g@example.org".ljust(256, "x")
    made = inn.user(name).openai().conversations.create()
    for other in (inn.user(name.lower()), inn.user(name[:-1]), inn.user(name, of="other-app"), inn.app):
        assert other.http.get(f"/openai/v1/conversations/{made.id}").status_code == 404


def test_an_agent_sees_an_opaque_stable_id_that_no_client_can_choose(inn, probe, counter, ana, bo):
    user = said(ana.say(probe, "pass"))["user"]
    assert re.fullmatch(r"\w+", user) and ana.name not in user

    def told(guest):
        forged = {"x-agent-user-id": user, "x-agent-foundry-call-id": "mine"}
        return guest.http.post(f"/agents/{counter}/endpoint/protocols/invocations", headers=forged).json()["headers"]

    assert told(ana)["x-agent-user-id"] == user
    headers = told(bo)
    assert headers["x-agent-user-id"] != user and headers["x-agent-foundry-call-id"] != "mine"
    assert not {"authorization", USER} & set(headers)


def test_looking_leaves_no_trace_of_a_user(inn, ana):
    assert ana.http.get("/openai/v1/conversations/conv_absent").status_code == 404
    with inn.database() as database:
        assert ana.name not in database.read_now(lambda db: db.scalars(select(subjects.c.user_name)).all())


def test_a_users_very_first_request_may_be_a_get_that_starts_a_session(counter, ana):
    assert ana.http.get(f"/agents/{counter}/endpoint/protocols/invocations/docs/openapi.json").status_code == 200
